"""What-if settings for a model of the plate."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

from pydantic import ValidationError

from apps.engine.execution.records import JsonObject
from apps.engine.laser.physics import PlateInstance
from apps.engine.laser.plate_predictor import PlatePredictor
from apps.engine.laser.process_map import ProcessMap, compute_process_map
from apps.engine.laser.report import MaterialReport, PlateReport
from apps.engine.spec.base import InputValidationError
from apps.engine.spec.plate_experiment import PlateExperiment
from apps.engine.spec.plate_task import (
    MATERIAL_PROPERTIES,
    PARAMETER_LIMITS,
    PARAMETER_UNITS,
    PLATE_PARAMETERS,
    MaterialSpec,
)
from apps.experiments.models import Experiment
from apps.figures.plate import what_if
from apps.figures.plate.time_steps import MID_SCAN_STEP, build_time_slider, parse_time_step
from apps.figures.plotly_builders import PlotlyJson
from apps.materials.formatting import PARAMETER_TITLES, convert_integral_floats
from apps.materials.models import list_library_materials
from apps.predictions import melt_pool_table, model_cache
from apps.predictions.query import PredictionQuery
from apps.predictions.sliders import Slider, parse_query_number

MAX_FULL_VIEW_LENGTH_RADII = 60
"""On a longer plate the full view does not resolve the beam, so the default view is the melt pool."""
FIGURE_BUILDERS_BY_VIEW = {"pool": what_if.build_melt_pool_figure, "block": what_if.build_cutaway_figure}


def _load_material_reports(experiment: Experiment) -> list[MaterialReport]:
    return cast(PlateReport, model_cache.load_result(experiment).details).materials


class PlatePredictionQuery(PredictionQuery):
    template_name = "predictions/plate.html"
    has_process_map = True
    variation_name = "rise"

    def __init__(self, experiment: Experiment, model_name: str, settings: Mapping[str, str]) -> None:
        super().__init__(experiment, model_name, settings)
        self.model = cast(PlatePredictor, self.predictor).plate_model
        self.task, self.spec = self.model.task, cast(PlateExperiment, experiment.spec)
        default_instance = PlateInstance.from_material(self.task, self.spec.materials[0])
        self.material = self._parse_material(default_instance)
        self.instance = PlateInstance.from_material(self.task, self.material)
        track_midpoint = round(sum(self.task.compute_track_extent(default_instance.speed)) / 2, 6)
        default_point = track_midpoint, self.task.centre_line, self.task.thickness
        x, y, z = (
            min(max(parse_query_number(settings, f"at-{name}", default), 0), end)
            for name, default, end in zip("xyz", default_point, self.task.size, strict=True)
        )
        step = parse_time_step(settings)
        self.figure_context = what_if.PlateWhatIfContext(self.model, self.instance, step, (x, y, z))

    def _parse_material(self, default: PlateInstance) -> MaterialSpec:
        values = {name: self.settings.get(name, value) for name, value in default.parameters.items()}
        values |= self.predictor.fixed_parameters
        liquidus = self.settings.get("liquidus", default.liquidus) or None
        try:
            material = MaterialSpec.model_validate({"name": "What-if alloy", "liquidus": liquidus, **values})
        except ValidationError as error:
            raise InputValidationError.from_pydantic_error(error) from None
        if material.liquidus is not None and material.liquidus <= self.task.ambient:
            message = (
                f"{material.liquidus:g} K must be above the ambient temperature, {self.task.ambient:g} K."
            )
            raise InputValidationError({"liquidus": message})
        return material

    @property
    def inputs(self) -> dict[str, float]:
        point = dict(zip("xyz", self.figure_context.probe, strict=True))
        parameters = {name: getattr(self.instance, name) for name in self.task.ranges}
        return {**point, "t": self.figure_context.time, **parameters}

    def build_reference_spec(self) -> JsonObject:
        task_data = self.task.model_dump(mode="json", exclude=set(PLATE_PARAMETERS), exclude_none=True)
        material_data = self.material.model_dump(mode="json", exclude_none=True)
        return {
            "kind": "reference",
            "task": task_data | self.instance.parameters,
            "materials": [material_data],
        }

    def _list_alloy_options(self) -> list[JsonObject]:
        """Return the experiment's and the library's materials that match the model's fixed parameters."""
        labels = (report.label for report in _load_material_reports(self.experiment))
        materials = dict(zip(labels, self.spec.materials, strict=True))
        for material in list_library_materials():
            materials.setdefault(material.name, material)
        options: list[JsonObject] = []
        for label, material in materials.items():
            values = material.model_dump(exclude={"name"}, exclude_none=True)
            if all(
                values.get(name, value) == value for name, value in self.predictor.fixed_parameters.items()
            ):
                options.append({"name": label, "values": convert_integral_floats({"liquidus": "", **values})})
        return options

    def build_controls_context(self) -> dict[str, Any]:
        alloys, inputs = self._list_alloy_options(), self.inputs
        sliders = [
            Slider.from_parameter(
                axis.name,
                PARAMETER_TITLES[axis.name],
                replace(axis, logarithmic=axis.name in MATERIAL_PROPERTIES),
                inputs[axis.name],
                PARAMETER_LIMITS[axis.name],
                [alloy["values"][axis.name] for alloy in alloys if axis.name in alloy["values"]],
            )
            for axis in self.predictor.ranges
        ]
        return {
            "alloys": alloys,
            "defaults_to_pool_view": self.task.length > MAX_FULL_VIEW_LENGTH_RADII * self.task.radius,
            "liquidus": convert_integral_floats(self.instance.liquidus),
            "material_sliders": [slider for slider in sliders if slider.name in MATERIAL_PROPERTIES],
            "laser_sliders": [slider for slider in sliders if slider.name not in MATERIAL_PROPERTIES],
            "point_sliders": [
                Slider.from_coordinate(self.predictor.axes[name], inputs[name]) for name in "xyz"
            ],
            "fixed_parameters": [
                f"{PARAMETER_TITLES[name]} {value:g} {PARAMETER_UNITS[name]}"
                for name, value in self.predictor.fixed_parameters.items()
            ],
            "steps": build_time_slider(self.task),
        }

    @cached_property
    def reference(self) -> tuple[Experiment, MaterialReport] | None:
        """A stored reference at exactly these settings: a check's, or else one of the experiment's."""
        if self.completed_reference_check:
            return self.completed_reference_check, _load_material_reports(self.completed_reference_check)[0]
        for material, report in zip(
            self.spec.materials, _load_material_reports(self.experiment), strict=True
        ):
            if (report.parameters, material.liquidus) == (self.instance.parameters, self.instance.liquidus):
                return self.experiment, report
        return None

    def build_field_figure(self) -> PlotlyJson:
        builder = FIGURE_BUILDERS_BY_VIEW.get(self.settings.get("view", ""), what_if.build_full_plate_figure)
        return builder(self.figure_context)

    def build_history_figure(self) -> PlotlyJson:
        return what_if.build_probe_history_figure(self.figure_context)

    def build_deviation_figure(self) -> PlotlyJson | None:
        if self.reference is None:
            return None
        source, report = self.reference
        arrays = model_cache.load_result_record(source, report.file).arrays
        return what_if.build_plate_deviation_figure(self.figure_context, arrays)

    def build_metrics_context(self) -> dict[str, Any]:
        instance, time = self.instance, self.figure_context.time
        metrics = melt_pool_table.compute_model_metrics(self.model, instance, time, "energy" in self.settings)
        reference_metrics = None
        if self.reference:
            _, report = self.reference
            metrics_by_step = dict(enumerate(report.measures_by_time)) or {MID_SCAN_STEP: report.measures}
            reference_metrics = metrics_by_step.get(self.figure_context.step)
        return {
            "time": time,
            "metrics": metrics,
            "groups": melt_pool_table.build_metric_groups(metrics, reference_metrics),
            "has_reference_field": self.reference is not None,
            "has_reference_metrics": reference_metrics is not None,
            "may_boil": melt_pool_table.exceeds_boiling_point(metrics, reference_metrics),
            "model_may_boil": melt_pool_table.exceeds_boiling_point(metrics),
            "is_beam_off_plate": not 0 <= instance.compute_beam_x(time) <= self.task.length,
        }

    def compute_process_map(self) -> ProcessMap:
        if not {"power", "speed"} & self.task.ranges.keys():
            raise InputValidationError({"": "This model has no range of power or speed, so it has no map."})
        if self.instance.liquidus is None:
            raise InputValidationError({"liquidus": "Give a temperature in K; it defines the melt pool."})
        # The map varies power and speed, so they are zeroed in the cache key.
        return compute_process_map(self.model, replace(self.instance, power=0, speed=0))
