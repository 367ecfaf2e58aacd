"""The validation and the estimated work of an experiment on the plate."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean

from apps.engine.formulation.overrides import MAX_ACTIVATION_COUNT
from apps.engine.formulation.training_setup import TrainingSetup
from apps.engine.laser.base_sampling import TERM_FACES_BY_RECIPE
from apps.engine.laser.beam_coverage import check_coverage
from apps.engine.laser.mesh import count_node_steps
from apps.engine.laser.mixture_search import SCREENING_MATERIAL_COUNT
from apps.engine.laser.mixture_training import estimate_point_bank_seconds
from apps.engine.laser.physics import PlateInstance, find_extrapolated_parameters
from apps.engine.laser.recipes import PlateTrainingConfig, count_batch_points
from apps.engine.laser.scoring import build_plate_reference_unit, estimate_measurement_seconds
from apps.engine.laser.trial import PlateTrial
from apps.engine.spec.base import InputValidationError
from apps.engine.spec.plate_experiment import PlateExperiment
from apps.engine.spec.plate_task import BUILT_IN_ALLOY_PROPERTIES, PARAMETER_UNITS, MaterialSpec
from apps.engine.studies.task import TaskWorkload
from apps.engine.studies.training.cost_model import estimate_training_seconds
from apps.engine.studies.training.flow_training import estimate_flow_training_seconds

MAX_NODE_STEPS = 5e10
MIN_PLAUSIBLE_AMBIENT_KELVIN = 150
FEATURE_OVERHEAD_FACTOR = 1.5
"""A unit's cost counts the network alone, and not the `accurate` recipe's many features."""


def build_plate_instances(experiment: PlateExperiment) -> list[PlateInstance]:
    return [PlateInstance.from_material(experiment.task, material) for material in experiment.materials]


def check_experiment(experiment: PlateExperiment, uploads: Mapping[str, bytes]) -> list[str]:
    task = experiment.task
    instances = dict(zip(experiment.materials, build_plate_instances(experiment), strict=True))
    warnings = check_coverage(experiment)
    for material, instance in instances.items():
        if count_node_steps(instance) > MAX_NODE_STEPS:
            message = f"The reference for {material.name} needs too fine a grid. Widen the beam, or make "
            raise InputValidationError({"task.radius": f"{message}the plate smaller or the scan shorter."})
    if task.beam_exit_time is not None:
        resolution = 10.0 ** (math.floor(math.log10(task.beam_exit_time)) - 2)
        max_duration = math.floor(task.beam_exit_time / resolution + 1e-9) * resolution
        _, max_speed = task.get_parameter_bounds("speed")
        warnings.append(
            f"At {max_speed:g} mm/s the beam leaves the plate before the scan ends. "
            f"A duration of {max_duration:.3g} s fits."
        )
    if task.ambient < MIN_PLAUSIBLE_AMBIENT_KELVIN:
        warnings.append(
            f'The ambient temperature is {task.ambient:g} K. For Celsius, write "{task.ambient:g} C".'
        )
    warnings += filter(None, map(_describe_changed_alloy, experiment.materials))
    if experiment.kind == "reference":
        return warnings
    _check_activation_count(PlateTrainingConfig(experiment).final_setup)
    for material, instance in instances.items():
        if names := " and ".join(find_extrapolated_parameters(task, instance.parameters)).replace("_", " "):
            warnings.append(
                f"{material.name} is outside the range of {names}: its result is an extrapolation."
            )
    if experiment.recipe == "paper" and experiment.budget_scale >= 1 and not experiment.training.steps:
        warnings.append(
            "The paper's full budget needs a GPU. budget_scale shrinks it, at a great cost in accuracy."
        )
    return warnings


def _describe_changed_alloy(material: MaterialSpec) -> str | None:
    """List the built-in values that a changed alloy still has, since its name supplies omitted ones."""
    built_in = BUILT_IN_ALLOY_PROPERTIES.get(material.name, {})
    unchanged = {name: value for name, value in built_in.items() if getattr(material, name) == value}
    if len(unchanged) in (0, len(built_in)):
        return None
    units = PARAMETER_UNITS | {"liquidus": "K"}
    values = (f"{name.replace('_', ' ')} {value:g} {units[name]}" for name, value in unchanged.items())
    return f"{material.name} is changed from the built-in alloy, and keeps its {', '.join(values)}."


def _check_activation_count(setup: TrainingSetup) -> None:
    neuron_count = sum(layer.output_count for layer in setup.formulation.layers)
    activation_count = neuron_count * max(count_batch_points(setup, phase) for phase in setup.training.phases)
    if activation_count > MAX_ACTIVATION_COUNT:
        message = f"Points x width x depth may be at most {MAX_ACTIVATION_COUNT:,}, not {activation_count:,}."
        raise InputValidationError({"training.points": message})


def estimate_workload(experiment: PlateExperiment, trials: Sequence[PlateTrial]) -> TaskWorkload:
    costs = [build_plate_reference_unit(instance).cost for instance in build_plate_instances(experiment)]
    if not trials:
        return TaskWorkload(sum(costs), [], 0.0, max(costs))
    config, material_count = trials[0].config, len(costs)
    training_seconds = estimate_training_seconds(config.final_setup)
    measurement_seconds = estimate_measurement_seconds(config.final_setup)
    generator_seconds = _estimate_generator_seconds(config)
    generator_count = len({step.base for step in trials[0].variants if step.alpha < 1})
    seed_seconds = generator_count * generator_seconds
    path_seconds = training_seconds + (generator_seconds if generator_count else 0)
    if space := trials[0].search_space:
        retrains_final_pair = space.final_seed_offset != 0
        seed_seconds += space.count_plans() * training_seconds + 2 * SCREENING_MATERIAL_COUNT * fmean(costs)
        seed_seconds += training_seconds + path_seconds if retrains_final_pair else 0
        # About half of all searches select the static base, which leaves no mixture to replicate.
        seed_seconds += experiment.replicate * (training_seconds + path_seconds / 2)
        seed_seconds += 2 * material_count * measurement_seconds
        trial_seconds = [seed_seconds]
        path_seconds *= (2 if retrains_final_pair else 1) + min(experiment.replicate, 1)
    else:
        trial_seconds = []
        for trial in trials:
            network_count = material_count if trial.step.per_material else 1
            seconds = network_count * estimate_training_seconds(trial.setup)
            seconds += material_count * measurement_seconds
            seed_seconds += seconds
            trial_seconds.append(seconds + (generator_seconds if trial.step.alpha < 1 else 0))
    path_seconds += max(costs) + measurement_seconds
    overhead_factor = FEATURE_OVERHEAD_FACTOR if experiment.recipe == "accurate" else 1
    return TaskWorkload(sum(costs), trial_seconds, seed_seconds, path_seconds, overhead_factor)


def _estimate_generator_seconds(config: PlateTrainingConfig) -> float:
    """Estimate the warm start, the flow's training and the point bank."""
    faces = TERM_FACES_BY_RECIPE[config.experiment.recipe]
    flow_seconds = estimate_flow_training_seconds(config.final_setup, config.flow_hyperparameters, faces)
    warm_start_seconds = estimate_training_seconds(config.warm_start_setup)
    return warm_start_seconds + flow_seconds + estimate_point_bank_seconds(config)
