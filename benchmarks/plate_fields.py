"""The POST data of the plate's form."""

from apps.engine.execution.records import JsonObject
from apps.engine.spec.plate_task import PLATE_PARAMETERS, PlateTask


def build_plate_fields(materials: list[JsonObject]) -> JsonObject:
    """Return the fields of the default plate, with one row for each of `materials`."""
    task = PlateTask()
    fields: JsonObject = {"kind": "cfm", "recipe": "accurate", "mixture.base": "domain-informed"}
    fields |= {f"materials.{key}": [material[key] for material in materials] for key in materials[0]}
    task_data = task.model_dump(exclude={"base", *PLATE_PARAMETERS}, exclude_none=True)
    fields |= {f"task.{key}": value for key, value in task_data.items()}
    for name in PLATE_PARAMETERS:
        low, high = task.get_parameter_bounds(name)
        fields |= {f"task.{name}_low": low, f"task.{name}_high": high if high > low else ""}
    return fields
