"""The scaling limit of one search: its study is replayed on simulated workers with measured unit times.

The study's serial CPU time is measured during each replay. The queue is modelled by two constant delays;
database and storage contention are not modelled.
"""

import asyncio
import heapq
import time
from contextlib import closing

from apps.engine.execution.compute_process import ComputeProcess
from apps.engine.execution.devices import count_usable_cores
from apps.engine.execution.records import JsonObject, KeyValueStore
from apps.engine.execution.study_context import StudyContext
from apps.engine.execution.work_units import WorkUnit, build_state_key
from apps.engine.problems.experiment_validation import validate_experiment
from apps.engine.studies.result import StudyOutput
from apps.engine.studies.study import run_study
from benchmarks.engine_runner import open_store
from benchmarks.experiment_specs import PAPER_SEARCH_SPEC
from benchmarks.timing_table import TimingRow, print_timing_table

MEAN_POLL_DELAY_SECONDS = 0.05
"""Half the dispatcher's usual polling interval: the mean delay before another worker sees a row change."""
CLAIM_DELAY_SECONDS = 0.01
WORKER_COUNTS = (1, 2, 4, 8, 16, 32, 64, 128, 256)


class TimingExecutor:
    """Executes work units, one per core, and records their durations by key."""

    def __init__(self, store: KeyValueStore) -> None:
        self.store = store
        self.seconds: dict[str, float] = {}
        self.idle_processes: asyncio.Queue[ComputeProcess] = asyncio.Queue()
        for process in [ComputeProcess("cpu") for _ in range(count_usable_cores())]:
            process.execute_units([], store)  # Blocks until the process has imported torch.
            self.idle_processes.put_nowait(process)

    async def execute_unit(self, unit: WorkUnit) -> None:
        process = await self.idle_processes.get()
        await asyncio.to_thread(self._time_work_unit, process, unit)
        self.idle_processes.put_nowait(process)

    def _time_work_unit(self, process: ComputeProcess, unit: WorkUnit) -> None:
        start = time.perf_counter()
        process.execute_units([unit.to_serialized_unit()], self.store)
        self.seconds[unit.key] = time.perf_counter() - start

    def close(self) -> None:
        while not self.idle_processes.empty():
            self.idle_processes.get_nowait().close()


class SimulatedExecutor:
    """An executor on a simulated clock, and a store that hides each result until its unit completes."""

    def __init__(self, results: KeyValueStore, seconds: dict[str, float], worker_count: int) -> None:
        self.results, self.seconds = results, seconds
        self.completed_keys: set[str] = set()
        self.worker_idle_times = [0.0] * worker_count
        self.completion_events: list[tuple[float, str, asyncio.Future[None]]] = []
        self.waited_seconds, self.study_seconds = 0.0, 0.0
        self._start = time.process_time()

    @property
    def simulated_seconds(self) -> float:
        self.study_seconds = time.process_time() - self._start
        return self.waited_seconds + self.study_seconds

    def read_object(self, key: str) -> bytes | None:
        return self.results.read_object(key) if key in self.completed_keys else None

    def write_object(self, key: str, data: bytes) -> None:
        raise NotImplementedError(f"Cannot write {key!r}: the simulated store is read-only.")

    def delete_object(self, key: str) -> None:
        raise NotImplementedError(f"Cannot delete {key!r}: the simulated store is read-only.")

    async def execute_unit(self, unit: WorkUnit) -> None:
        claim_time = max(self.simulated_seconds + MEAN_POLL_DELAY_SECONDS, self.worker_idle_times[0])
        end_time = claim_time + CLAIM_DELAY_SECONDS + self.seconds[unit.key]
        heapq.heapreplace(self.worker_idle_times, end_time)
        future = asyncio.get_running_loop().create_future()
        heapq.heappush(self.completion_events, (end_time + MEAN_POLL_DELAY_SECONDS, unit.key, future))
        await future

    async def simulate_study(self, study: asyncio.Future[StudyOutput]) -> None:
        while not study.done():
            for _ in range(30):  # Enough iterations for every runnable coroutine to request its next unit.
                await asyncio.sleep(0)
            if self.completion_events:
                end_time, key, future = heapq.heappop(self.completion_events)
                self.waited_seconds += max(end_time - self.simulated_seconds, 0)
                self.completed_keys |= {key, build_state_key(key)}
                future.set_result(None)
        study.result()


async def _measure_scaling(store: KeyValueStore, spec_data: JsonObject) -> list[TimingRow]:
    spec = validate_experiment(spec_data)
    with closing(TimingExecutor(store)) as timing_executor:
        await run_study(spec, StudyContext(timing_executor, store))
    unit_seconds = timing_executor.seconds

    rows = [TimingRow(f"The search's {len(unit_seconds)} units, measured", sum(unit_seconds.values()), "")]
    for worker_count in WORKER_COUNTS:
        simulation = SimulatedExecutor(store, unit_seconds, worker_count)
        study = asyncio.ensure_future(run_study(spec, StudyContext(simulation, simulation)))
        await simulation.simulate_study(study)
        wall_seconds = simulation.simulated_seconds
        speedup = (rows[1].seconds if worker_count > 1 else wall_seconds) / wall_seconds
        note = f"{speedup:.1f} times as fast as one; {simulation.study_seconds:.1f} s in the study itself"
        rows.append(TimingRow(f"Simulated on {worker_count} one-core worker(s)", wall_seconds, note))
    return rows


def run_benchmark() -> list[TimingRow]:
    with open_store() as store:
        return asyncio.run(_measure_scaling(store, PAPER_SEARCH_SPEC))


if __name__ == "__main__":
    print_timing_table(run_benchmark())
