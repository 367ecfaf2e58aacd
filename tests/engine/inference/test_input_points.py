from types import SimpleNamespace

import pytest

from apps.engine.inference.input_points import parse_grid_arguments, read_input_points
from apps.engine.spec.base import InputValidationError


def test_read_input_points_rejects_ambiguous_clock_times():
    predictor = SimpleNamespace(input_units={"t": "min"})
    values, _ = read_input_points(predictor, "points.csv", b"No,Time\n1,00:00:00\n2,00:01:30\n", [])
    assert values["t"] == pytest.approx([0, 1.5])
    with pytest.raises(InputValidationError, match="as written or since the first reading"):
        read_input_points(predictor, "points.csv", b"No,Time\n1,00:00:30\n2,00:01:30\n", [])


@pytest.mark.parametrize("text", ["0:1", "0:1:1", "0:1:2.5", "one"])
def test_parse_grid_arguments_error_quotes_invalid_value(text):
    with pytest.raises(InputValidationError, match=f'x: Write it like .* not "{text}"'):
        parse_grid_arguments([f"x={text}"])
