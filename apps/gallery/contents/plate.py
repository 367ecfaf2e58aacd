"""The laser plate's fields, and its tables by material."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import cast

import numpy as np
from django.utils.text import slugify

from apps.engine.array_types import FloatArray
from apps.engine.laser.plate_model import PlateModel
from apps.engine.laser.report import (
    FieldMetrics,
    MaterialReport,
    PlateReport,
    PlateTrainingReport,
    PlateVariant,
)
from apps.engine.spec.plate_experiment import PlateExperiment
from apps.engine.spec.plate_task import PARAMETER_UNITS
from apps.engine.studies.comparison.analysis import summarize_error_values
from apps.engine.studies.reports import AccuracyMetrics, ModelReport
from apps.engine.studies.result import ExperimentResult
from apps.figures.heatmaps import PlotCoordinate
from apps.gallery.contents.artifacts import (
    ComparedRun,
    ExportTable,
    GridField,
    LazyArtifact,
    RunOption,
    TableCellValue,
    TableRecord,
    format_column_heading,
)
from apps.gallery.contents.result_contents import ResultContents

AXIS_UNITS = {"x": "mm", "y": "mm", "z": "mm", "t": "s"}
FIXED_AXES_BY_VIEW = {"top": "z", "section": "y", "volume": "t"}
ERROR_HEADINGS = {"error": "error", "rise_error": "rise error", "worst": "worst (K)"}


class PlateContents(ResultContents):
    plane_titles = {"top": "Top face", "section": "Section along the track"}
    result: ExperimentResult[PlateReport]

    @property
    def material_labels(self) -> list[str]:
        return [material.label for material in self.result.details.materials]

    @cached_property
    def _variant_seeds(self) -> list[tuple[PlateVariant, int]]:
        """Each identifies one network, or N-PINN's networks for all materials."""
        trainings = self.result.details.trainings
        return list(dict.fromkeys((training.variant, training.seed) for training in trainings))

    def list_tables(self) -> dict[str, LazyArtifact[ExportTable]]:
        tables = super().list_tables()
        if self.result.runs:
            tables["seeds"] = tables.pop("runs")
            tables["errors"] = self.create_table("Errors by material", _iterate_error_records)
            tables["runs"] = self.create_table("Every run, with its melt pool", _iterate_run_records)
        if self.result.searches:
            tables["mixtures"] = self.create_table("Mixtures screened", _iterate_mixture_records)
        tables["materials"] = self.create_table("Materials and their references", _iterate_material_records)
        return tables

    def format_model_stem(self, model: ModelReport) -> str:
        training = next(entry for entry in self.result.details.trainings if entry.model_file == model.file)
        suffix = "" if training.material is None else f"-{training.material + 1}"
        return f"{training.variant.key}-seed-{training.seed}{suffix}"

    def list_fields(self) -> dict[str, LazyArtifact[GridField]]:
        report = self.result.details
        sources: list[tuple[PlateTrainingReport | None, int]]
        sources = [(report.trainings[run.trained], run.material) for run in report.runs if run.errors]
        views = {**self.plane_titles, "volume": "Whole plate at mid-scan"} if sources else self.plane_titles
        fields = {}
        for training, index in sources or [(None, index) for index in range(len(report.materials))]:
            material, source_stem, source_label = report.materials[index], "reference", "reference"
            if training:
                source_stem = f"{training.variant.key}-seed-{training.seed}"
                source_label = f"{training.variant.label}, seed {training.seed}"
            for view, title in views.items():
                fields[f"{view}-{index + 1}-{slugify(material.label)[:40]}-{source_stem}"] = LazyArtifact(
                    f"{material.label}: {title.lower()} ({source_label})",
                    partial(self._load_view, material, view, training.model_file if training else None),
                )
        return fields

    def load_probe_references(self) -> list[Sequence[TableCellValue]]:
        materials = self.result.details.materials
        return [materials[index % len(materials)].probes for index in range(len(self.outcome.runs))]

    def list_run_options(self) -> list[RunOption]:
        """A mixture search is one method, whose runs are each selection and its baseline."""
        methods = {method.title: method.method for method in self.result.methods}
        return [
            RunOption(f"{variant.label}, seed {seed}", methods.get(variant.label, self.result.baseline))
            for variant, seed in self._variant_seeds
        ]

    def build_compared_run(self, index: int, material: str, plane: str) -> ComparedRun:
        """An experiment without `material` shows its first one."""
        report, labels = self.result.details, self.material_labels
        material_index = labels.index(material) if material in labels else 0
        label = labels[material_index]
        load_view = partial(self._load_view, report.materials[material_index], plane)
        if not report.trainings:
            return ComparedRun(f"{label}, reference solution", field=load_view(None), material=label)
        variant, seed = self._variant_seeds[index]
        runs = report.select_variant_runs(variant, material_index)
        run = next(run for run in runs if report.trainings[run.trained].seed == seed)
        training = report.trainings[run.trained]
        dynamics = self.outcome.read_record(training.dynamics_file).arrays
        loss_curve = dynamics["step"], dynamics["loss"]
        if run.errors is None:
            return ComparedRun(f"Failed: {label}", loss_curve=loss_curve)
        accuracy = AccuracyMetrics(**dict(run.errors))
        return ComparedRun(label, accuracy, loss_curve, load_view(training.model_file), label)

    def _load_view(self, material: MaterialReport, view: str, model_file: str | None) -> GridField:
        task = cast(PlateExperiment, self.outcome.experiment.spec).task
        arrays, fixed_axis = self.outcome.read_record(material.file).arrays, FIXED_AXES_BY_VIEW[view]
        positions = {"y": task.track_y, "z": task.thickness, "t": task.duration / 2}
        nodes = {name: arrays[name] for name in "xyzt"} | {fixed_axis: np.array([positions[fixed_axis]])}
        coordinates = tuple(PlotCoordinate(name, nodes[name], unit) for name, unit in AXIS_UNITS.items())
        layers = {}
        if view in self.plane_titles:
            layers["reference"] = np.expand_dims(np.moveaxis(arrays[view], 0, -1), "xyzt".index(fixed_axis))
        predict = partial(self._predict_temperature, model_file, material) if model_file else None
        return GridField(coordinates, layers, "T", "K", predict, positions)

    def _predict_temperature(self, file: str, material: MaterialReport, points: FloatArray) -> FloatArray:
        return PlateModel(self.outcome.read_record(file)).predict_temperature(points, material.parameters)


def _iterate_error_records(result: ExperimentResult[PlateReport]) -> Iterator[TableRecord]:
    report = result.details
    for variant in report.variants:
        for index, material in enumerate(report.materials):
            errors = [run.errors for run in report.select_variant_runs(variant, index) if run.errors]
            record: TableRecord = {"method": variant.label, "material": material.label, "seeds": len(errors)}
            for name, heading in ERROR_HEADINGS.items():
                values = [getattr(entry, name) for entry in errors]
                statistics = summarize_error_values(values) if values else None
                record[heading] = statistics.mean if statistics else None
                record[f"{heading} deviation"] = statistics.deviation if statistics else None
            record["extrapolated"] = ", ".join(material.extrapolated)
            yield record | {"status": "finished" if errors else "failed"}


def _iterate_run_records(result: ExperimentResult[PlateReport]) -> Iterator[TableRecord]:
    report = result.details
    for run in report.runs:
        training = report.trainings[run.trained]
        yield {
            **training.variant.model_dump(),
            "seed": training.seed,
            "material": report.materials[run.material].label,
            **{heading: getattr(run.errors, name, None) for name, heading in ERROR_HEADINGS.items()},
            **_build_melt_pool_record(run.measures),
            "status": "finished" if run.errors else "failed",
        }


def _iterate_mixture_records(result: ExperimentResult[PlateReport]) -> Iterator[TableRecord]:
    for run in result.searches:
        for plan in run.decision.plans:
            yield {"seed": run.seed, "mixture": plan.label, "rise error": plan.error}


def _iterate_material_records(result: ExperimentResult[PlateReport]) -> Iterator[TableRecord]:
    for material in result.details.materials:
        record: TableRecord = {"material": material.label}
        for name, value in material.parameters.items():
            record[format_column_heading(name, PARAMETER_UNITS[name])] = value
        record["refinement error"] = material.refinement.rise_error
        yield record | _build_melt_pool_record(material.measures)


def _build_melt_pool_record(metrics: FieldMetrics | None) -> TableRecord:
    pool = metrics.pool if metrics else None
    sizes = {f"pool {name} (mm)": getattr(pool, name, None) for name in ("length", "width", "depth")}
    return {"peak (K)": metrics.peak if metrics else None, **sizes}
