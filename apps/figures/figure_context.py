"""The input of every result figure, and the entry that describes one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from apps.engine.execution.records import ArrayRecord
from apps.engine.inference.predictor import Predictor
from apps.engine.studies.reports import SearchRunReport, TrainingRunReport
from apps.engine.studies.result import ExperimentResult
from apps.experiments.models import Experiment
from apps.figures.plotly_builders import PlotlyJson

PageSection = Literal["comparison", "search", "task"]


@dataclass(frozen=True)
class FigureContext:
    experiment: Experiment
    query: Mapping[str, str]
    """A parameter that is missing or invalid takes its default."""
    read_record: Callable[[str], ArrayRecord]
    load_predictor: Callable[[str], Predictor]

    @property
    def result(self) -> ExperimentResult[Any]:
        return self.experiment.outcome.result

    @cached_property
    def run(self) -> TrainingRunReport | None:
        """The run of the default method and the query's `seed`. None if the result stores no run."""
        if not self.result.runs:
            return None
        method = self.result.default_method.method
        runs = {str(run.seed): run for run in self.result.runs if run.method == method}
        return runs[self.select_option("seed", list(runs))]

    @property
    def search(self) -> SearchRunReport | None:
        return self.run if isinstance(self.run, SearchRunReport) else None

    def find_run_file(self, prefix: str) -> str | None:
        """Return the file name `prefix-TAG` of `run`, if that file exists. Without a run, TAG is 0."""
        name = f"{prefix}-{self.run.tag if self.run else 0}"
        return name if name in self.experiment.outcome.files else None

    def load_run_record(self, prefix: str) -> ArrayRecord:
        """Return an empty record if `find_run_file` finds none."""
        name = self.find_run_file(prefix)
        return self.read_record(name) if name else ArrayRecord()

    def select_option[Option: str](self, parameter: str, options: Sequence[Option]) -> Option:
        """Return the value of `parameter` in the query if it is in `options`, else the first option."""
        return next((option for option in options if option == self.query.get(parameter)), options[0])


def parse_index(text: str | None, count: int, default: int) -> int:
    """Return `default` unless `text` is an integer in `range(count)`."""
    return next((index for index in range(count) if str(index) == text), default)


@dataclass(frozen=True)
class RadioGroup:
    parameter: str
    legend: str
    options: Mapping[str, str]
    """Labels by value. The first is the default, and a group of one is not shown."""


@dataclass(frozen=True)
class ResultFigure:
    build: Callable[[FigureContext], PlotlyJson]
    title: str
    predicate: Callable[[FigureContext], object] = lambda context: True
    """Returns a true value if the figure applies to the result."""
    family: str | None = None
    """The kind of task that the figure is limited to, if any."""
    section: PageSection = "task"
    """The figure applies only to a result whose page has this section."""
    parameters: str = ""
    """The space-separated name prefixes of the page controls whose changes reload the figure."""
    list_controls: Callable[[FigureContext], list[RadioGroup]] = lambda context: []
    style: str = ""
    """CSS classes: `wide`, `short`, `thirds`, `planes`, `heatmaps`."""
    has_shared_legend: bool = False
    is_animated: bool = False

    def is_applicable(self, context: FigureContext) -> bool:
        has_section = {"comparison": context.result.is_comparison, "search": context.search, "task": True}
        is_of_family = self.family in (None, context.result.family)
        return bool(has_section[self.section] and is_of_family and self.predicate(context))
