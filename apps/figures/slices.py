"""Planes and lines through fields of any number of axes."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from apps.engine.execution.records import ArrayRecord
from apps.engine.studies.reports import TaskReport
from apps.figures.figure_context import parse_index
from apps.figures.heatmaps import FloatingArray, PlotCoordinate

FIELD_LAYER_NAMES = ("prediction", "reference", "baseline")


@dataclass(frozen=True)
class FieldSlice:
    axes: tuple[PlotCoordinate, ...]
    """The horizontal axis and, for a plane, the vertical one."""
    position: str
    """The values of the other axes, such as `t = 0.5 s`."""
    layers: dict[str, FloatingArray]


@dataclass(frozen=True)
class FieldGrid:
    coordinates: tuple[PlotCoordinate, ...]
    layers: dict[str, FloatingArray]

    @classmethod
    def from_record(cls, task: TaskReport, record: ArrayRecord) -> "FieldGrid | None":
        """Return None if no layer of `record` has a finite value."""
        layers = {name: record.arrays[name] for name in FIELD_LAYER_NAMES if name in record.arrays}
        layers = {name: values for name, values in layers.items() if np.isfinite(values).any()}
        if not layers:
            return None
        coordinates = (
            PlotCoordinate(axis.name, record.arrays[f"axis/{axis.name}"], axis.unit, axis.logarithmic)
            for axis in task.axes
        )
        return cls(tuple(coordinates), layers)

    @property
    def axis_indices_by_view(self) -> dict[str, tuple[int, ...]]:
        """The axis indices of each plane and then of each line, by space-separated axis names."""
        indices = range(len(self.coordinates))
        views = [*combinations(indices, 2), *combinations(indices, 1)]
        return {" ".join(self.coordinates[index].name for index in view): view for view in views}

    def select_view_axes(self, query: Mapping[str, str]) -> tuple[int, ...]:
        return self.axis_indices_by_view.get(
            query.get("view", ""), next(iter(self.axis_indices_by_view.values()))
        )

    def extract_slice(self, query: Mapping[str, str]) -> FieldSlice:
        view = self.select_view_axes(query)
        indices: list[int | slice] = [slice(None)] * len(self.coordinates)
        positions = []
        for axis_index, coordinate in enumerate(self.coordinates):
            if axis_index not in view:
                node_index = indices[axis_index] = parse_slice_index(coordinate, query)
                positions.append(f"{coordinate.name} = {coordinate.labels[node_index]}")
        layers: dict[str, FloatingArray] = {
            name: values[*indices].T.astype(np.float64) for name, values in self.layers.items()
        }
        return FieldSlice(tuple(self.coordinates[index] for index in view), ", ".join(positions), layers)


def parse_slice_index(coordinate: PlotCoordinate, query: Mapping[str, str]) -> int:
    """Return the node index `at-NAME` of `query`; by default, the middle node's."""
    node_count = len(coordinate.values)
    return parse_index(query.get(f"at-{coordinate.name}"), node_count, node_count // 2)
