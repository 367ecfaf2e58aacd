"""The types in which every result is exported and compared."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from apps.engine.array_types import FloatArray
from apps.engine.studies.reports import AccuracyMetrics
from apps.figures.heatmaps import FloatingArray, PlotCoordinate
from apps.figures.solution import compute_display_fields

type TableCellValue = str | int | float | None
type TableRecord = dict[str, TableCellValue]


def format_column_heading(name: str, unit: str) -> str:
    return f"{name} ({unit})" if unit else name


@dataclass(frozen=True)
class ExportTable:
    columns: Sequence[str]
    rows: Sequence[Sequence[TableCellValue]]

    @classmethod
    def from_records(cls, records: Iterable[TableRecord]) -> Self:
        records = list(records)
        columns = list(dict.fromkeys(name for record in records for name in record))
        return cls(columns, [[record.get(name) for name in columns] for record in records])

    def find_deviation_indices(self) -> dict[int, int]:
        """Map each mean's column to its standard deviation's: `X deviation` belongs to `X` or `X error`."""
        indices = {name: index for index, name in enumerate(self.columns)}
        deviation_indices = {}
        for name, index in indices.items():
            stem = name.removesuffix(" deviation")
            mean_index = indices.get(f"{stem} error", indices.get(stem))
            if stem != name and mean_index is not None:
                deviation_indices[mean_index] = index
        return deviation_indices


@dataclass(frozen=True)
class GridField:
    """Values on a tensor grid. A sliced axis keeps its one coordinate."""

    coordinates: tuple[PlotCoordinate, ...]
    stored_layers: dict[str, FloatingArray]
    quantity: str
    unit: str
    predict: Callable[[FloatArray], FloatArray] | None = None
    """Computes the prediction on demand, so that a slice evaluates only its own points."""
    default_positions: Mapping[str, float] = field(default_factory=dict)
    """Slice positions by axis name. Other axes default to their middle node."""

    @property
    def free_axes(self) -> list[PlotCoordinate]:
        return [axis for axis in self.coordinates if len(axis.values) > 1]

    def get_default_position(self, axis: PlotCoordinate) -> float:
        return self.default_positions.get(axis.name, float(axis.values[len(axis.values) // 2]))

    def extract_slice(self, axis_names: Sequence[str], positions: Mapping[str, float]) -> Self:
        """Fix every axis outside `axis_names` at the node nearest to its entry in `positions`."""
        slices, coordinates = [], []
        for axis in self.coordinates:
            position = positions.get(axis.name, self.get_default_position(axis))
            index = int(np.abs(axis.values - position).argmin())
            slices.append(slice(None) if axis.name in axis_names else slice(index, index + 1))
            coordinates.append(replace(axis, values=axis.values[slices[-1]]))
        layers = {name: values[tuple(slices)] for name, values in self.stored_layers.items()}
        return replace(self, coordinates=tuple(coordinates), stored_layers=layers)

    def compute_layers(self) -> dict[str, FloatingArray]:
        """Return the prediction, the reference and their deviations, where available."""
        layers = dict(self.stored_layers)
        if self.predict:
            nodes = np.meshgrid(*(axis.values for axis in self.coordinates), indexing="ij")
            layers["prediction"] = self.predict(np.stack(nodes, axis=-1, dtype=np.float64))
        return compute_display_fields(layers)


@dataclass(frozen=True)
class LazyArtifact[Content]:
    """An exportable object that is listed without being built."""

    title: str
    build: Callable[[], Content]


@dataclass(frozen=True)
class RunOption:
    """An entry of the comparison page's menu of runs."""

    label: str
    method: str


@dataclass(frozen=True)
class ComparedRun:
    """The data of the selected `RunOption`."""

    label: str = ""
    accuracy: AccuracyMetrics = field(default_factory=AccuracyMetrics)
    loss_curve: tuple[FloatingArray, FloatingArray] | None = None
    """Steps and losses."""
    field: GridField | None = None
    material: str = ""
