"""A reference from a user's file. Errors are measured at the file's own points."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from apps.engine.array_types import FloatArray, IndexArray
from apps.engine.datafiles.cache import SharedCache
from apps.engine.datafiles.loader import DataFile, identify_file
from apps.engine.datafiles.table import FileFormatError
from apps.engine.problems.parsing import parse_problem
from apps.engine.reference.base import ReferenceSolution
from apps.engine.reference.consistency import check_consistency
from apps.engine.reference.file_points import FilePoints, load_file_points
from apps.engine.reference.measurement_sets import MeasurementSetName, partition_points
from apps.engine.spec.base import InputValidationError
from apps.engine.spec.equation_task import EquationTask

MAX_TRIANGULATION_POINTS = 100_000
_grid_cache: SharedCache[FloatArray] = SharedCache(20_000_000, lambda grid: grid.nbytes)


@dataclass(frozen=True, eq=False)
class UploadedReference(ReferenceSolution):
    interpolated = True

    file_name: str
    file_points: FilePoints

    @property
    def points(self) -> FloatArray:
        return self.file_points.points

    @property
    def values(self) -> FloatArray:
        return self.file_points.values

    @property
    def remarks(self) -> list[str]:
        return list(self.file_points.remarks)

    @property
    def source(self) -> str:
        table = f" ({self.file_points.table_name})" if self.file_points.table_name else ""
        return f"The file {self.file_name}{table}, with {len(self.points):,} points."

    @cached_property
    def _set_indices(self) -> dict[str, IndexArray]:
        return partition_points(self.points, self.seed)

    def get_measurement_set(self, name: str) -> tuple[FloatArray, FloatArray]:
        return self.points[self._set_indices[name]], self.values[self._set_indices[name]]

    def get_test_set(self, decision_sets: Collection[MeasurementSetName]) -> tuple[FloatArray, FloatArray]:
        """Return every point outside `decision_sets`, or set U after a search, which reads set H."""
        if "H" in decision_sets:
            return self.get_measurement_set("U")
        is_unused = np.ones(len(self.points), bool)
        for name in decision_sets:
            is_unused[self._set_indices[name]] = False
        return self.points[is_unused], self.values[is_unused]

    def describe_test_set(self, decision_sets: Collection[MeasurementSetName]) -> str:
        if "H" in decision_sets:
            return super().describe_test_set(decision_sets)
        return f"the file without set {', '.join(decision_sets)}" if decision_sets else "the whole file"

    def evaluate_points(self, unit_points: FloatArray) -> FloatArray:
        """Interpolate linearly on a grid or in two dimensions, and by nearest neighbour otherwise."""
        from scipy.interpolate import griddata, interpn
        from scipy.spatial import QhullError

        coordinates = [np.unique(column) for column in self.points.T]
        shape = tuple(map(len, coordinates))
        if math.prod(shape) == len(self.points):
            axes = [axis for axis, length in enumerate(shape) if length > 1]
            clipped = np.clip(unit_points, self.points.min(axis=0), self.points.max(axis=0))[:, axes]
            grid = self.values.reshape(shape).squeeze()
            return interpn([coordinates[axis] for axis in axes], grid, clipped)
        nearest = griddata(self.points, self.values, unit_points, "nearest")
        if len(shape) > 2 or len(self.points) > MAX_TRIANGULATION_POINTS:
            return nearest
        try:
            linear = griddata(self.points, self.values, unit_points)
        except QhullError:
            return nearest
        return np.where(np.isnan(linear), nearest, linear)

    def evaluate_grid(self, unit_coordinates: Sequence[FloatArray]) -> FloatArray:
        """Cached, since the editor plots it after every edit and interpolation can take seconds."""
        key = (self.file_points.cache_key, *(np.asarray(array).tobytes() for array in unit_coordinates))
        return _grid_cache.get_or_compute(key, partial(super().evaluate_grid, unit_coordinates)).copy()


def load_uploaded_reference(task: EquationTask, uploads: Mapping[str, bytes]) -> UploadedReference:
    """The paths of an `InputValidationError` are relative to `task`."""
    if task.reference is None or task.reference not in uploads:
        raise InputValidationError({"reference": f'The file "{task.reference}" was not given.'})
    try:
        file = identify_file(task.reference, uploads[task.reference])
    except FileFormatError as error:
        raise InputValidationError({"reference": str(error)}) from None
    return load_reference(task, file)


def load_reference(task: EquationTask, file: DataFile) -> UploadedReference:
    problem = parse_problem(task)
    file_points = load_file_points(task, problem, file)
    return UploadedReference(problem, task.paper.measurement_seed, task.reference or "", file_points)


def check_reference(task: EquationTask, reference: UploadedReference) -> list[str]:
    """Return remarks on a new task's file, or raise `InputValidationError`. Stored experiments skip this."""
    return reference.remarks + check_consistency(task, reference.problem, reference.file_points)
