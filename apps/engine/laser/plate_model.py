"""A stored plate network, evaluated in the user's units with NumPy alone."""

from collections.abc import Mapping, Sequence

import numpy as np

from apps.engine.array_types import FloatArray
from apps.engine.execution.records import ArrayRecord
from apps.engine.inference.stored_model import StoredModel
from apps.engine.laser.columns import PARAMETER_COLUMNS, SPACE_TIME_COLUMNS
from apps.engine.laser.physics import PlateInstance, TemperatureField, stack_instance_attribute
from apps.engine.spec.plate_task import PlateTask


class PlateModel:
    def __init__(self, record: ArrayRecord) -> None:
        self.stored = StoredModel(record)
        self.task = PlateTask.model_validate(record.attributes["setting"]["task"]["plate"])

    def predict_temperature(
        self, points: FloatArray, parameters: Mapping[str, float | FloatArray]
    ) -> FloatArray:
        """Return K at `points` of x, y, z in mm and t in s. The `parameters` broadcast over the points."""
        rows = np.empty((*points.shape[:-1], len(self.stored.axes)))
        rows[..., SPACE_TIME_COLUMNS] = points
        for column, name in enumerate(self.task.ranges, start=PARAMETER_COLUMNS.start):
            rows[..., column] = parameters[name]
        return self.stored.predict_values(rows.reshape(-1, rows.shape[-1])).reshape(points.shape[:-1])

    def build_temperature_field(self, instances: Sequence[PlateInstance]) -> TemperatureField:
        parameters = {name: stack_instance_attribute(instances, name) for name in self.task.ranges}
        return lambda points: self.predict_temperature(points, parameters)
