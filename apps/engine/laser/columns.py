"""The column layout of the plate's point arrays: x, y, z, t, then one column per parameter range."""

from apps.engine.geometry.axes import Axis
from apps.engine.spec.plate_task import MATERIAL_PROPERTIES, PARAMETER_UNITS, PlateTask

X_COLUMN, Y_COLUMN, Z_COLUMN, TIME_COLUMN = range(4)
SPACE_COLUMNS = slice(TIME_COLUMN)
SPACE_TIME_COLUMNS = slice(TIME_COLUMN + 1)
PARAMETER_COLUMNS = slice(TIME_COLUMN + 1, None)
CONDITION_COLUMNS = slice(TIME_COLUMN, None)
"""The time and the parameters, on which the spatial sampling distributions are conditioned."""
CONDITION_TIME_COLUMN = 0
"""The index of the time in an array that has only the `CONDITION_COLUMNS`."""


def build_plate_axes(task: PlateTask, geometric: bool = False) -> tuple[Axis, ...]:
    """Return one axis per column. With `geometric`, the material properties are logarithmic."""
    space = (Axis(name, 0.0, end, "mm") for name, end in zip("xyz", task.size, strict=True))
    ranges = (
        Axis(name, low, high, PARAMETER_UNITS[name], logarithmic=geometric and name in MATERIAL_PROPERTIES)
        for name, (low, high) in task.ranges.items()
    )
    return (*space, Axis("t", 0.0, task.duration, "s"), *ranges)
