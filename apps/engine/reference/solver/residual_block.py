"""The equation, or one condition, at the nodes on which it is imposed."""

import numpy as np

from apps.engine.array_types import FloatArray
from apps.engine.formulas.numeric_evaluation import compile_expressions
from apps.engine.formulas.tape import Tape
from apps.engine.problems.problem import ParsedCondition
from apps.engine.reference.solver.interval_mesh import TensorMesh, multiply_along_axis, reshape_for_axis
from apps.engine.reference.solver.problem_instance import ProblemInstance

DerivativeAxes = tuple[str, ...]
NodalJets = dict[DerivativeAxes, FloatArray]
OVERSAMPLING_FACTORS = {2: 8, 3: 3}
"""Quadrature points per node and axis for a curved source, by the number of mesh axes."""


class ResidualBlock:
    def __init__(
        self, instance: ProblemInstance, meshes: TensorMesh, condition: ParsedCondition | None
    ) -> None:
        self.instance, self.meshes = instance, meshes
        self.residual = instance.compile_residual(condition)
        slices = [slice(None)] * (1 + len(meshes))
        self._unit_columns: dict[str, FloatArray] = {}
        self._axes_with_jumps = []
        for index, (axis, mesh) in enumerate(zip(instance.mesh_axes, meshes, strict=True), 1):
            points, nodes, averaging_matrix = mesh.data_samples
            if condition and condition.face.axis == axis.name:
                slices[index] = slice(-1, None) if condition.face.side else slice(0, 1)
                points = np.array([float(condition.face.side)])
            elif len(nodes) > mesh.size:
                self._axes_with_jumps.append((index, nodes, averaging_matrix))
            self._unit_columns[axis.name] = reshape_for_axis(points, index, len(slices))
        self.slices = tuple(slices)
        """Selects the block's nodes from an array whose first axis is the stage of a time step."""
        self._data: list[FloatArray] | None = None
        time = instance.marching_axis
        self._is_steady = not (time and any(term.has(time.symbol) for term in self.residual.data_terms))

    def update_data_terms(self, times: FloatArray) -> None:
        if self._is_steady and self._data is not None:
            return
        unit_columns = dict(self._unit_columns)
        if time := self.instance.marching_axis:
            stage_times = times[:1] if self._is_steady else times
            unit_columns[time.name] = reshape_for_axis(stage_times, 0, len(self.slices))
        self._data = self.residual.evaluate_data_terms(*self.instance.to_physical_columns(unit_columns))
        source = self.residual.curved_source
        has_all_nodes = all(axis_slice.start is None for axis_slice in self.slices)
        can_project = self._is_steady and has_all_nodes and len(self.meshes) in OVERSAMPLING_FACTORS
        if source is not None and can_project:
            self._data[self.residual.data_terms.index(source)] = self._project_source(times[0])

    def _project_source(self, time: float) -> FloatArray:
        """Return the Galerkin load vector of the curved source. Nodal values would displace its jump."""
        instance, oversampling = self.instance, OVERSAMPLING_FACTORS[len(self.meshes)]
        symbols = [axis.symbol for axis in instance.problem.axes]
        evaluate_source = compile_expressions([self.residual.curved_source], symbols)
        points, matrices = zip(*(mesh.build_projection(oversampling) for mesh in self.meshes), strict=True)
        slabs = []
        for slab_points in np.array_split(points[0], len(self.meshes[0].widths)):
            grid = dict(zip(self._unit_columns, np.ix_(slab_points, *points[1:]), strict=True))
            unit_columns = {axis.name: grid.get(axis.name, time) for axis in instance.coordinates}
            (slab,) = evaluate_source(*instance.to_physical_columns(unit_columns))
            instance.budget.add_cost(5e-8 * slab.size)
            for axis, matrix in enumerate(matrices[1:], 1):
                slab = multiply_along_axis(matrix, slab, axis)
            slabs.append(slab)
        load = multiply_along_axis(matrices[0], np.concatenate(slabs), 0)[None]
        for index, nodes, _ in self._axes_with_jumps:
            load = load.take(nodes, index)
        return load

    def compute_residual(self, jets: NodalJets) -> FloatArray:
        return self._evaluate_tape(self.residual.value_tape, jets)[0]

    def compute_partials(self, jets: NodalJets) -> NodalJets:
        partials = self._evaluate_tape(self.residual.partials_tape, jets)
        return dict(zip(self.residual.derivatives, partials, strict=True))

    def has_pole_between(self, before: NodalJets, after: NodalJets) -> bool:
        divisors = [self._evaluate_tape(self.residual.divisor_tape, jets) for jets in (before, after)]
        return any(np.any(old * new < 0) for old, new in zip(*divisors, strict=True))

    def _evaluate_tape(self, tape: Tape, jets: NodalJets) -> list[FloatArray]:
        arguments = [jets[derivative][self.slices] for derivative in self.residual.derivatives]
        for index, nodes, _ in self._axes_with_jumps:
            arguments = [argument.take(nodes, index) for argument in arguments]
        results = tape(*arguments, *(self._data or ()))
        if self._axes_with_jumps:
            results = [np.broadcast_to(result, arguments[0].shape) for result in results]
        for index, _, averaging_matrix in self._axes_with_jumps:
            results = [multiply_along_axis(averaging_matrix, result, index) for result in results]
        return results
