"""A trained network, evaluated with NumPy only.

Its record includes the input features and the output transform, so it does not depend on the recipes' code.
"""

from dataclasses import asdict
from functools import cached_property

import numpy as np

from apps.engine.array_types import FloatArray
from apps.engine.execution.records import ArrayRecord
from apps.engine.formulas.expression_graphs import deserialize_expressions, serialize_expressions
from apps.engine.formulas.numeric_evaluation import compile_expressions
from apps.engine.formulation.formulation import NETWORK_OUTPUT, Formulation, NetworkLayer
from apps.engine.formulation.training_setup import TrainingSetup
from apps.engine.formulation.weights import get_layer_matrices
from apps.engine.geometry.axes import Axis

PREDICTION_CHUNK_SIZE = 4096


def build_model_record(setup: TrainingSetup, seed: int, weights: FloatArray) -> ArrayRecord:
    formulation = setup.formulation
    attributes = {
        "setting": setup.model_dump(mode="json"),
        "seed": seed,
        "axes": [asdict(axis) for axis in formulation.axes],
        "layers": [asdict(layer) for layer in formulation.layers],
        "formulas": serialize_expressions([formulation.solution, *formulation.features]),
    }
    return ArrayRecord(attributes, {"weights": weights})


class StoredModel:
    def __init__(self, record: ArrayRecord) -> None:
        self._setup_data = record.attributes["setting"]
        self.axes = tuple(Axis(**axis) for axis in record.attributes["axes"])
        solution, *features = deserialize_expressions(record.attributes["formulas"])
        layer_data = record.attributes["layers"]
        layers = (NetworkLayer(tuple(map(tuple, layer["blocks"])), layer["linear"]) for layer in layer_data)
        self.formulation = Formulation(self.axes, tuple(features), tuple(layers), solution, terms=())
        self.layer_matrices = get_layer_matrices(self.formulation.layers, record.arrays["weights"])
        """One matrix [inputs + 1, outputs] per layer, whose last row is the bias."""
        symbols = [axis.symbol for axis in self.axes]
        self._features = compile_expressions(list(self.formulation.features), symbols)
        self._solution = compile_expressions([self.formulation.solution], [*symbols, NETWORK_OUTPUT])

    @cached_property
    def setup(self) -> TrainingSetup:
        """Parsed on demand, since that imports every kind of task."""
        return TrainingSetup.model_validate(self._setup_data)

    def predict_values(self, points: FloatArray) -> FloatArray:
        """Return the solution at each row of `points`, whose columns have the order and units of `axes`."""
        values = np.empty(len(points))
        for start in range(0, len(points), PREDICTION_CHUNK_SIZE):
            chunk = slice(start, start + PREDICTION_CHUNK_SIZE)
            columns = np.array(points[chunk].T, np.float64, order="C")
            activations = np.array(self._features(*columns), self.layer_matrices[0].dtype)
            for layer, matrix in zip(self.formulation.layers, self.layer_matrices, strict=True):
                activations = matrix[:-1].T @ activations
                activations += matrix[-1][:, None]
                if not layer.linear:
                    np.tanh(activations, out=activations)
            (values[chunk],) = self._solution(*columns, activations[0].astype(np.float64))
        return values
