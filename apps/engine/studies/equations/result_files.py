"""The arrays of an equation's figures and exports. A run's `tag` names its files:

- `field-TAG`: `axis/NAME` holds each axis's coordinates, and the header's `axes` their order. `prediction`,
  `reference` and, in a search, `baseline` have one dimension for each axis. Any of the three may be absent.
  An experiment of the kind `reference` has only `field-0`.
- `points-TAG`: `stage-K/points` (physical, one column for each axis) and `stage-K/kept`, for K from 0.
  For a rule that keeps drawing, they are the stage's last batch.
- `curves-TAG`: `NAME/step`, `NAME/loss` and `NAME/TERM`, where NAME is `selected`, `baseline`, or
  `plan-I` for a search's plan I (which has only step and loss).
- `model-TAG`: the network, for `StoredModel`. It is absent if training diverged.
"""

import asyncio
from math import prod

import numpy as np

from apps.engine.array_types import FloatArray
from apps.engine.execution.records import ArrayRecord, NamedArrays
from apps.engine.execution.study_context import StudyContext
from apps.engine.formulation.training_setup import TrainingSetup
from apps.engine.geometry.axes import Axis, get_parameter_axes, to_physical_coordinates
from apps.engine.reference.base import ReferenceSolution
from apps.engine.sampling.point_selection import compute_retained_masks
from apps.engine.studies.result import Thumbnail
from apps.engine.studies.task import TrainedRun
from apps.engine.studies.training.cost_model import estimate_evaluation_seconds
from apps.engine.studies.training.networks import NetworkCheckpoint, build_network_record, predict_solution
from apps.engine.studies.training.training_tree import PlanTrainingState

NODES_PER_AXIS = {1: 1025, 2: 161, 3: 49, 4: 21}
"""By the number of coordinates."""
MAX_GRID_NODES = 250_000
THUMBNAIL_RESOLUTION = 32
PROBE_REFERENCES_KEY = "probes/reference"
"""In a field's record, the reference at each probe. Absent without probes or a converged reference."""


def build_grid_axes(axes: tuple[Axis, ...]) -> list[FloatArray]:
    """Return each axis's nodes in the unit interval. A parameter gets a few, and the coordinates the rest."""
    parameter_count = len(get_parameter_axes(axes))
    coordinate_count = len(axes) - parameter_count
    parameter_nodes = 5 if parameter_count <= 2 else 3 if parameter_count <= 4 else 2
    max_coordinate_nodes = int((MAX_GRID_NODES / parameter_nodes**parameter_count) ** (1 / coordinate_count))
    coordinate_nodes = min(NODES_PER_AXIS[coordinate_count], max_coordinate_nodes)
    return [
        np.linspace(0, 1, parameter_nodes if axis.role == "parameter" else coordinate_nodes) for axis in axes
    ]


def estimate_field_seconds(setup: TrainingSetup) -> float:
    node_count = prod(map(len, build_grid_axes(setup.formulation.axes)))
    return estimate_evaluation_seconds(setup, node_count, derivatives=False)


async def build_field_record(
    context: StudyContext,
    reference: ReferenceSolution,
    networks: dict[str, NetworkCheckpoint],
    probes: FloatArray | None = None,
) -> ArrayRecord:
    axes = reference.problem.axes
    grid_axes = build_grid_axes(axes)
    nodes = np.stack(np.meshgrid(*grid_axes, indexing="ij"), axis=-1)
    names = [name for name, network in networks.items() if not network.diverged]
    predictions = await asyncio.gather(
        *(predict_solution(context, networks[name], nodes.reshape(-1, len(axes))) for name in names)
    )
    arrays = {name: values.reshape(nodes.shape[:-1]) for name, values in zip(names, predictions, strict=True)}
    reference_values = reference.evaluate_grid(grid_axes)
    if np.isfinite(reference_values).any():
        prediction = arrays.get("prediction", reference_values)
        arrays["reference"] = reference.align_prediction(reference_values, prediction)
        if probes is not None and len(probes) and reference.converged:
            # The offset is zero unless a constant is undetermined.
            offset = np.nanmean(arrays["reference"] - reference_values)
            arrays[PROBE_REFERENCES_KEY] = reference.evaluate_points(probes) + offset
    for axis, unit_nodes in zip(axes, grid_axes, strict=True):
        arrays[f"axis/{axis.name}"] = to_physical_coordinates((axis,), unit_nodes[:, None])[:, 0]
    return ArrayRecord({"axes": [axis.name for axis in axes]}, arrays)


async def build_run_files(
    context: StudyContext, reference: ReferenceSolution, run: TrainedRun, probes: FloatArray
) -> dict[str, ArrayRecord]:
    trained, axes = run.selected, reference.problem.axes
    assert isinstance(trained, PlanTrainingState)
    baseline = {"baseline": run.baseline.network} if run.baseline else {}
    points: NamedArrays = {}
    for index, mask in enumerate(compute_retained_masks([stage.points for stage in trained.stages])):
        points[f"stage-{index}/points"] = to_physical_coordinates(axes, trained.stages[index].points)
        points[f"stage-{index}/kept"] = mask
    curves = {
        f"{network_name}/{curve_name}": values
        for network_name, network in {"selected": trained.network, **baseline}.items()
        for curve_name, values in network.curves.items()
    }
    for index, screened in run.screened.items():
        plan_curves = screened.network.curves
        curves |= {f"plan-{index}/{name}": plan_curves[name] for name in ("step", "loss")}
    field = await build_field_record(context, reference, {"prediction": trained.network, **baseline}, probes)
    files = {"field": field, "points": ArrayRecord(arrays=points), "curves": ArrayRecord(arrays=curves)}
    if not trained.network.diverged:
        files["model"] = build_network_record(context, trained.network)
    return {f"{name}-{run.tag}": record for name, record in files.items()}


def build_thumbnail(field: ArrayRecord) -> Thumbnail | None:
    """Sample the first two axes, at the middle of the others. A single axis gives one row."""
    values = field.arrays.get("prediction", field.arrays.get("reference"))
    if values is None:
        return None
    plane = np.atleast_2d(values[..., *(size // 2 for size in values.shape[2:])].T)
    rows, columns = (
        np.unique(np.linspace(0, size - 1, THUMBNAIL_RESOLUTION).round().astype(int)) for size in plane.shape
    )
    pixels = np.nan_to_num(plane[np.ix_(rows, columns)], posinf=0, neginf=0)
    return [[float(f"{value:.5g}") for value in row] for row in pixels]
