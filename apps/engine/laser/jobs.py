"""The plate's reference and measurement jobs. Neither imports torch."""

from time import perf_counter

import numpy as np

from apps.engine.array_types import FloatArray
from apps.engine.execution.records import ArrayRecord, NamedArrays
from apps.engine.execution.serialization import ArrayField
from apps.engine.execution.work_units import Job, JobContext, WorkUnitResult
from apps.engine.formulation.network_jobs import NetworkId
from apps.engine.inference.stored_model import build_model_record
from apps.engine.laser.evaluation_nodes import build_evaluation_nodes, build_uniform_grid, get_sample_indices
from apps.engine.laser.field_metrics import (
    build_grid_evaluator,
    compute_field_metrics,
    compute_temperature_errors,
    iterate_field_metrics,
)
from apps.engine.laser.physics import PlateInstance
from apps.engine.laser.plate_model import PlateModel
from apps.engine.laser.reference_solver import SOLVER_VERSION, solve_plate

HISTORY_STEPS_PER_FIELD = 4
"""The time steps of a thermal history per time step of the stored fields."""


def _compute_history_coordinates(instance: PlateInstance) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return x at 1/6 of the track, y on the track, and z at 3/3, 2/3 and 1/3 of the thickness."""
    task = instance.task
    first, last = task.compute_track_extent(instance.speed)
    z = task.thickness * np.array([1, 2 / 3, 1 / 3])
    return np.array([first + (last - first) / 6]), np.array([task.centre_line]), z


class PlateReferenceJob(Job):
    """The state has the field on the evaluation `nodes`; the record has a `sample` and the figures' data."""

    tag = "plate-reference"
    version = SOLVER_VERSION
    cacheable = True

    instance: PlateInstance
    probes: ArrayField
    by_time: bool
    """Whether to compute the field metrics at every time of the uniform grid."""

    def compute_result(self, context: JobContext) -> WorkUnitResult:
        start_time, instance = perf_counter(), self.instance
        task, solution, nodes = instance.task, solve_plate(instance), build_evaluation_nodes(instance)
        field, grid_field = solution.evaluate_temperature, solution.evaluate_on_grid
        x, y, z, t = build_uniform_grid(task)
        history_axes = _compute_history_coordinates(instance)
        history_t = np.linspace(0, task.duration, (len(t) - 1) * HISTORY_STEPS_PER_FIELD + 1)
        metrics_iterator = iterate_field_metrics(field, instance, t, grid_field)
        x_by_node_time = dict(zip(nodes.t, nodes.x, strict=True))
        history, node_values, tops, sections, metrics_by_time = [], [], [], [], []
        # One pass in time order, because the solver restarts from a checkpoint for an earlier time.
        for time in np.unique([*history_t, *t, *nodes.t]):
            if time in history_t:
                history.append(grid_field(*history_axes, time).ravel())
            if time in x_by_node_time:
                node_values.append(
                    grid_field(x_by_node_time[time], nodes.y, nodes.z, time).astype(np.float32)
                )
            if time in t:
                tops.append(grid_field(x, y, z[-1:], time)[:, :, 0].astype(np.float32))
                sections.append(grid_field(x, np.array([task.centre_line]), z, time)[:, 0].astype(np.float32))
                if self.by_time:
                    metrics_by_time.append(next(metrics_iterator))
        reference = np.stack(node_values)
        coarse = nodes.evaluate_field(solve_plate(instance, coarse=True).evaluate_on_grid)
        refinement = compute_temperature_errors(coarse, reference, task.ambient, nodes.compute_weights())
        if self.by_time:
            mid_scan_metrics = metrics_by_time[len(t) // 2]
        else:
            mid_scan_metrics = compute_field_metrics(field, instance, task.duration / 2, grid_field)
        attributes = {
            "refinement": refinement.model_dump(),
            "measures": mid_scan_metrics.model_dump(),
            "measures_by_time": [metrics.model_dump() for metrics in metrics_by_time],
            "probes": field(self.probes).tolist(),
            "seconds": perf_counter() - start_time,
        }
        arrays: NamedArrays = {
            **{"x": x, "y": y, "z": z, "t": t, "top": np.stack(tops), "section": np.stack(sections)},
            "history": np.array(history).T,
            "history_t": history_t,
            "history_points": np.column_stack(np.broadcast_arrays(*history_axes)),
            "sample": reference[get_sample_indices()],
        }
        return WorkUnitResult(ArrayRecord(attributes, arrays), ArrayRecord(arrays={"nodes": reference}))


class PlateMeasurementJob(Job):
    """Compare `network` with the reference of `instance`. The record is empty if the field is not finite."""

    tag = "plate-measure"

    network: NetworkId
    instance: PlateInstance
    probes: ArrayField
    reference_key: str

    def compute_result(self, context: JobContext) -> WorkUnitResult:
        instance, network = self.instance, self.network
        assert network.key
        reference = context.load_dependency(self.reference_key).state.arrays["nodes"]
        weights = context.load_dependency(network.key).state.arrays["weights"]
        model = PlateModel(build_model_record(network.setup, network.seed, weights))
        field, nodes = model.build_temperature_field([instance]), build_evaluation_nodes(instance)
        predicted = nodes.evaluate_field(build_grid_evaluator(field))
        if not np.isfinite(predicted).all():
            return WorkUnitResult(ArrayRecord())
        errors = compute_temperature_errors(
            predicted, reference, instance.task.ambient, nodes.compute_weights()
        )
        attributes = {
            "errors": errors.model_dump(),
            "measures": compute_field_metrics(field, instance, instance.task.duration / 2).model_dump(),
            "probes": field(self.probes[None])[0].tolist(),
        }
        return WorkUnitResult(ArrayRecord(attributes))
