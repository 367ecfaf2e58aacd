"""Running experiments on the engine, without Django or the queue."""

import argparse
import asyncio
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from apps.engine.compute.inline_executor import InlineExecutor
from apps.engine.execution.executors import ProcessPool
from apps.engine.execution.records import DirectoryStore, JsonObject
from apps.engine.execution.study_context import StudyContext
from apps.engine.problems.experiment_validation import validate_experiment
from apps.engine.studies.comparison.analysis import summarize_error_values
from apps.engine.studies.result import RunEntry, StudyOutput
from apps.engine.studies.study import run_study

PROGRESS_INTERVAL_SECONDS = 30
WARM_UP_SPEC = {"kind": "train", "task": "heat", "training": {"steps": 9, "finish": False}}


def build_engine_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", default="cpu", help="cpu, or a GPU such as cuda:0")
    parser.add_argument("--processes", type=int, help="the process count (default: as in `pinnweb run`)")
    parser.add_argument("--store", type=Path, help="cache work units here; cache hits invalidate timings")
    return parser


@dataclass(frozen=True)
class EngineRunner:
    """All experiments share the pool's store, so they reuse each other's work units."""

    pool: ProcessPool
    async_runner: asyncio.Runner

    def time_experiment(self, spec_data: JsonObject) -> tuple[StudyOutput, float]:
        (output,), seconds = self.time_experiments([spec_data])
        return output, seconds

    def time_experiments(self, specs: Iterable[JsonObject]) -> tuple[list[StudyOutput], float]:
        """Run `specs` concurrently. Return their outputs and the wall time in seconds."""
        start = time.perf_counter()
        outputs = self.async_runner.run(self._run_studies(specs))
        return outputs, time.perf_counter() - start

    async def _run_studies(self, specs: Iterable[JsonObject]) -> list[StudyOutput]:
        context = StudyContext(self.pool, self.pool.store)
        studies = asyncio.gather(*(run_study(spec, context) for spec in map(validate_experiment, specs)))
        while not (await asyncio.wait([studies], timeout=PROGRESS_INTERVAL_SECONDS))[0]:
            print(f"{context.progress.fraction:.0%}, {context.progress.activity}", file=sys.stderr)
        return studies.result()


@contextmanager
def open_store(directory: Path | None = None) -> Iterator[DirectoryStore]:
    """Yield a store in `directory`, or by default in a temporary directory."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = directory or Path(temporary_directory)
        directory.mkdir(parents=True, exist_ok=True)
        yield DirectoryStore(directory)


def create_inline_context(store: DirectoryStore) -> StudyContext:
    return StudyContext(InlineExecutor(store), store)


@contextmanager
def start_engine(
    device: str = "cpu", process_count: int | None = None, store_directory: Path | None = None
) -> Iterator[EngineRunner]:
    """Yield a runner whose processes are warmed up by `WARM_UP_SPEC`."""
    with open_store(store_directory) as store, asyncio.Runner() as async_runner:
        pool = ProcessPool(store, device, process_count)
        async_runner.run(pool.__aenter__())
        try:
            engine = EngineRunner(pool, async_runner)
            engine.time_experiment({**WARM_UP_SPEC, "seeds": list(range(len(pool.processes)))})
            yield engine
        finally:
            async_runner.run(pool.__aexit__())


def compute_mean_error(runs: Iterable[RunEntry]) -> float:
    """Return the mean relative L2 error of `runs`, or NaN if one diverged."""
    errors = []
    for run in runs:
        if run["error"] is None:
            return float("nan")
        errors.append(run["error"])
    return summarize_error_values(errors).mean
