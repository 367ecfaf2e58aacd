"""A prediction as CSV or JSON, evaluated and written one block of points at a time."""

import csv
import json
from collections.abc import Iterable, Iterator
from typing import TextIO

import numpy as np

from apps.engine.array_types import FloatArray
from apps.engine.inference.predictor import LazyPrediction, Predictor, encode_json_numbers

NUMBER_FORMAT = "%.10g"


def write_csv(predictor: Predictor, prediction: LazyPrediction, file: TextIO) -> None:
    """Write one row per point: its inputs, then the solution."""
    units = {name: axis.unit for name, axis in predictor.axes.items()} | {predictor.quantity: predictor.unit}
    headings = (f"{name} ({unit})" if unit else name for name, unit in units.items())
    csv.writer(file, lineterminator="\n").writerow(headings)
    for rows in prediction.iterate_rows():
        block = np.column_stack([rows, prediction.model.predict_values(rows)])
        # Formatting dominates the cost, so a constant column is formatted once per block.
        is_constant = (block == block[0]).all(axis=0)
        cells = np.where(is_constant, np.char.mod(NUMBER_FORMAT, block[0]), NUMBER_FORMAT)
        row_format = ",".join(cells) + "\n"
        file.write((row_format * len(block)) % tuple(block[:, ~is_constant].ravel().tolist()))


def write_json(predictor: Predictor, prediction: LazyPrediction, file: TextIO) -> None:
    """Write the keys of `PredictionSummary`, preceded by each point's `inputs`."""
    file.write('{"inputs": {')
    for index, name in enumerate(prediction.inputs):
        file.write(f"{', ' if index else ''}{json.dumps(name)}: ")
        file.writelines(_encode_array(prediction.iterate_input(name)))
    file.write(f'}}, "quantity": {json.dumps(predictor.quantity)}, "unit": {json.dumps(predictor.unit)}')
    file.write(', "values": ')
    file.writelines(_encode_array(map(prediction.model.predict_values, prediction.iterate_rows())))
    file.write(f', "extrapolated": {json.dumps(prediction.extrapolation_warnings)}}}\n')


def _encode_array(blocks: Iterable[FloatArray]) -> Iterator[str]:
    yield "["
    for index, block in enumerate(blocks):
        if index:
            yield ", "
        if (block == block[0]).all():
            yield ", ".join([_encode_numbers(block[:1])] * len(block))
        else:
            yield _encode_numbers(block)
    yield "]"


def _encode_numbers(block: FloatArray) -> str:
    return json.dumps(encode_json_numbers(block))[1:-1]
