"""The experiments, runs and slice positions that a comparison's query string selects."""

import math
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from string import ascii_uppercase

from django.http import QueryDict

from apps.experiments.models import Experiment
from apps.figures.heatmaps import PlotCoordinate
from apps.gallery.contents import load_result_contents
from apps.gallery.contents.artifacts import ComparedRun, GridField, RunOption
from apps.gallery.contents.result_contents import ResultContents
from apps.gallery.filters import parse_experiment_ids

MAX_COMPARED_EXPERIMENTS = 8


@dataclass
class ComparedExperiment:
    index: int
    experiment: Experiment
    contents: ResultContents | None
    run_options: list[RunOption] = field(default_factory=list)
    run_index: int = 0
    run: ComparedRun = field(default_factory=ComparedRun)

    @property
    def letter_label(self) -> str:
        return ascii_uppercase[self.index]

    @property
    def name(self) -> str:
        return f"{self.letter_label} · {self.experiment.title}"

    @property
    def method(self) -> str:
        """The selected run's method; empty if nothing was trained."""
        return self.run_options[self.run_index].method if self.run_options else ""


class ComparisonSelection:
    """A missing or invalid parameter of `query` takes its default."""

    def __init__(self, query: QueryDict) -> None:
        self.query = query
        all_ids = parse_experiment_ids(query)
        ids, self.excess_ids = all_ids[:MAX_COMPARED_EXPERIMENTS], all_ids[MAX_COMPARED_EXPERIMENTS:]
        rows = Experiment.objects.select_related("outcome", "owner").in_bulk(ids)
        self.missing_ids = [pk for pk in ids if pk not in rows]
        self.experiments = [
            ComparedExperiment(index, rows[pk], load_result_contents(rows[pk]))
            for index, pk in enumerate(pk for pk in ids if pk in rows)
        ]
        all_contents = [compared.contents for compared in self.experiments if compared.contents]
        labels = [label for contents in all_contents for label in contents.material_labels]
        self.materials = sorted(dict.fromkeys(labels), key=labels.count, reverse=True)
        self.material = self._resolve_option("material", self.materials)
        self.plane_titles = dict(item for contents in all_contents for item in contents.plane_titles.items())
        self.plane = self._resolve_option("plane", list(self.plane_titles))
        for compared in self.experiments:
            if compared.contents:
                self._select_run(compared, compared.contents)

    def _resolve_option(self, name: str, options: list[str]) -> str:
        value = self.query.get(name, "")
        return value if value in options else next(iter(options), "")

    def _select_run(self, compared: ComparedExperiment, contents: ResultContents) -> None:
        """The default is the first run of the result's default method."""
        options = compared.run_options = contents.list_run_options()
        if options:
            default_method = contents.result.default_method.method
            indices = sorted(range(len(options)), key=lambda index: options[index].method != default_method)
            value = self._resolve_option(f"run-{compared.experiment.pk}", list(map(str, indices)))
            compared.run_index = int(value)
        compared.run = contents.build_compared_run(compared.run_index, self.material, self.plane)

    @property
    def fields(self) -> list[tuple[ComparedExperiment, GridField]]:
        return [(compared, compared.run.field) for compared in self.experiments if compared.run.field]

    @cached_property
    def axes(self) -> dict[str, tuple[PlotCoordinate, float]]:
        """By name, each free axis of the first field that has it, and its slice position."""
        axes: dict[str, tuple[PlotCoordinate, float]] = {}
        for _, grid_field in self.fields:
            for axis in grid_field.free_axes:
                position = self._parse_position(axis.name, grid_field.get_default_position(axis))
                axes.setdefault(axis.name, (axis, position))
        return axes

    def _parse_position(self, axis_name: str, default: float) -> float:
        with suppress(ValueError):
            position = float(self.query.get(f"at-{axis_name}", ""))
            if math.isfinite(position):
                return position
        return default

    def get_slice_positions(self, grid_field: GridField) -> dict[str, float]:
        """Omit the axes of `grid_field` whose unit differs from the slider's."""
        units = {axis.name: axis.unit for axis in grid_field.coordinates}
        return {
            name: position for name, (axis, position) in self.axes.items() if units.get(name) == axis.unit
        }

    @property
    def profile_axis(self) -> str:
        return self._resolve_option("along", list(self.axes))

    def build_query(self) -> QueryDict:
        """Return the canonical query of the selected runs, without the slice positions."""
        query = QueryDict(mutable=True)
        for compared in self.experiments:
            query.appendlist("id", str(compared.experiment.pk))
            if len(compared.run_options) > 1:
                query[f"run-{compared.experiment.pk}"] = str(compared.run_index)
        if self.materials:
            query.update({"material": self.material, "plane": self.plane})
        return query
