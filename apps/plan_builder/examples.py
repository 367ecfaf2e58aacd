"""The example experiments in `examples/`."""

import tomllib
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from pathlib import Path

from django.conf import settings

from apps.engine.problems.experiment_validation import parse_experiment_toml
from apps.engine.spec.experiment_base import ExperimentSpec


@dataclass(frozen=True)
class ExampleExperiment:
    stem: str
    title: str
    summary: str
    """The file's opening comment."""
    path: Path

    def parse_spec(self) -> ExperimentSpec:
        return parse_experiment_toml(self.path.read_bytes())


def _read_example(path: Path) -> ExampleExperiment:
    text = path.read_text(encoding="utf-8")
    comment = takewhile(lambda line: line.startswith("#"), text.splitlines())
    title = tomllib.loads(text).get("name") or path.stem.replace("-", " ").capitalize()
    return ExampleExperiment(path.stem, title, " ".join(line.lstrip("# ") for line in comment), path)


@cache
def load_examples() -> dict[str, ExampleExperiment]:
    paths = sorted((settings.ASSETS_DIRECTORY / "examples").glob("*.toml"))
    return {path.stem: _read_example(path) for path in paths}
