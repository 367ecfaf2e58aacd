"""The contents of any result. Fields and loss curves come from the files `field-TAG` and `curves-TAG`."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import zip_longest
from typing import Any, ClassVar

import numpy as np

from apps.engine.execution.records import ArrayRecord
from apps.engine.studies.equations.result_files import PROBE_REFERENCES_KEY
from apps.engine.studies.formatting import format_count_with_noun
from apps.engine.studies.reports import AccuracyMetrics, ModelReport
from apps.engine.studies.result import ExperimentResult
from apps.experiments.models import Outcome
from apps.figures.heatmaps import FloatingArray, PlotCoordinate
from apps.figures.slices import FIELD_LAYER_NAMES
from apps.gallery.contents.artifacts import (
    ComparedRun,
    ExportTable,
    GridField,
    LazyArtifact,
    RunOption,
    TableCellValue,
    TableRecord,
)
from apps.gallery.contents.result_tables import RecordIterator, list_table_sources

PROBE_LABEL_KEYS = ("task", "method", "seed", "material", "base", "alpha")


class ResultContents:
    """`list_tables`, `list_networks` and `list_fields` return artifacts by filename stem."""

    plane_titles: ClassVar[Mapping[str, str]] = {}
    """The planes that a comparison offers. Without any, it shows the first two axes."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome
        self.result = outcome.brief_result

    @property
    def material_labels(self) -> list[str]:
        return []

    def list_tables(self) -> dict[str, LazyArtifact[ExportTable]]:
        tables = {
            stem: self.create_table(*source) for stem, source in list_table_sources(self.result).items()
        }
        for run in self.result.runs:
            if f"curves-{run.tag}" in self.outcome.files:
                build_table = partial(self._build_loss_table, run.tag)
                tables[f"loss-seed-{run.seed}"] = LazyArtifact(f"Loss curve, seed {run.seed}", build_table)
        if self.outcome.experiment.keys["probes"]:
            tables["probes"] = self.create_table("Values at the probes", self._iterate_probe_records)
        return tables

    def create_table(self, title: str, iterate_records: RecordIterator) -> LazyArtifact[ExportTable]:
        return LazyArtifact(title, lambda: ExportTable.from_records(iterate_records(self.outcome.result)))

    def list_networks(self) -> dict[str, LazyArtifact[ArrayRecord]]:
        return {
            f"weights-{self.format_model_stem(model)}": LazyArtifact(
                model.label, partial(self.outcome.read_record, model.file)
            )
            for model in self.result.models
        }

    def format_model_stem(self, model: ModelReport) -> str:
        return f"seed-{model.seed}" if len(self.result.methods) == 1 else model.file.removeprefix("model-")

    def list_fields(self) -> dict[str, LazyArtifact[GridField]]:
        runs = self.result.runs
        sources = [(f"field-seed-{run.seed}", f"Solution, seed {run.seed}", run.tag) for run in runs]
        return {
            stem: LazyArtifact(title, partial(self._load_grid_field, tag))
            for stem, title, tag in sources or [("field", "Reference solution", "0")]
            if f"field-{tag}" in self.outcome.files
        }

    def load_probe_references(self) -> list[Sequence[TableCellValue]]:
        """Return the reference at each probe, for each entry of `outcome.runs` that has one stored."""
        names = (f"field-{run.tag}" for run in self.result.runs)
        records = (self.outcome.read_record(name) for name in names if name in self.outcome.files)
        return [record.arrays.get(PROBE_REFERENCES_KEY, np.empty(0)).tolist() for record in records]

    def list_run_options(self) -> list[RunOption]:
        """A comparison that stores no runs offers its methods."""
        options = [RunOption(f"Seed {run.seed}", run.method) for run in self.result.runs]
        return options or [RunOption(method.title, method.method) for method in self.result.methods]

    def build_compared_run(self, index: int, material: str, plane: str) -> ComparedRun:
        """`index` is into `list_run_options()`."""
        if not self.result.methods:
            return ComparedRun("Reference solution", field=self._find_grid_field("0"))
        if not self.result.runs:
            return self._summarize_method(index)
        run = self.result.runs[index]
        curves = self._load_curves(run.tag)
        loss_curve = (curves["step"], curves["loss"]) if "step" in curves else None
        if run.diverged:
            return ComparedRun(f"Failed: {run.label}", loss_curve=loss_curve)
        return ComparedRun(run.label, run.accuracy, loss_curve, self._find_grid_field(run.tag))

    def _summarize_method(self, index: int) -> ComparedRun:
        method = self.result.methods[index]
        statistics = method.errors.get("final")
        if not any(method.by_task.values()):
            return ComparedRun("Failed in every run")
        if statistics is None or self.result.measure == "residual":
            return ComparedRun("No error measured")
        label = f"Mean over {format_count_with_noun(statistics.count, 'run')}"
        return ComparedRun(label, AccuracyMetrics(error=statistics.mean))

    def _find_grid_field(self, tag: str) -> GridField | None:
        return self._load_grid_field(tag) if f"field-{tag}" in self.outcome.files else None

    def _load_grid_field(self, tag: str) -> GridField:
        arrays, task = self.outcome.read_record(f"field-{tag}").arrays, self.result.task
        coordinates = tuple(
            PlotCoordinate(axis.name, arrays[f"axis/{axis.name}"], axis.unit, axis.logarithmic)
            for axis in task.axes
        )
        layers = {name: arrays[name] for name in FIELD_LAYER_NAMES if name in arrays}
        return GridField(coordinates, layers, "u", task.unit)

    def _load_curves(self, tag: str) -> dict[str, FloatingArray]:
        if f"curves-{tag}" not in self.outcome.files:
            return {}
        arrays = self.outcome.read_record(f"curves-{tag}").arrays
        prefix = "selected/"
        return {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}

    def _build_loss_table(self, tag: str) -> ExportTable:
        curves = self._load_curves(tag)
        names = sorted(curves, key=lambda name: (name != "step", name != "loss", name))
        columns = [curves[name].astype(int if name == "step" else float).tolist() for name in names]
        return ExportTable(names, list(zip(*columns, strict=True)))

    def _iterate_probe_records(self, _: ExperimentResult[Any]) -> Iterator[TableRecord]:
        probes = self.outcome.experiment.keys["probes"]
        for entry, references in zip_longest(self.outcome.runs, self.load_probe_references()):
            labels = {key: entry[key] for key in PROBE_LABEL_KEYS if key in entry}
            for index, (probe, value) in enumerate(zip(probes, entry["probes"], strict=False)):
                reference = {"reference": references[index]} if references else {}
                yield {**labels, **probe, "value": value, **reference}
