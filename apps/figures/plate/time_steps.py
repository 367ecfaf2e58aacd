"""The times at which the plate's reference is stored. Time sliders select one by its index."""

from collections.abc import Mapping

from apps.engine.laser.evaluation_nodes import EVALUATION_GRID_SHAPE
from apps.engine.spec.plate_task import PlateTask
from apps.figures.figure_context import parse_index

MAX_TIME_STEP = EVALUATION_GRID_SHAPE[3] - 1
MID_SCAN_STEP = MAX_TIME_STEP // 2


def parse_time_step(query: Mapping[str, str]) -> int:
    return parse_index(query.get("step"), MAX_TIME_STEP + 1, MID_SCAN_STEP)


def compute_step_time(task: PlateTask, step: int) -> float:
    return task.duration * step / MAX_TIME_STEP


def build_time_slider(task: PlateTask) -> dict[str, float]:
    return {"last": MAX_TIME_STEP, "first": MID_SCAN_STEP, "seconds": compute_step_time(task, 1)}
