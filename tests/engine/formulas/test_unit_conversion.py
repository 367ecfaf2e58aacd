"""Unit conversion errors, and their translation by the readers of uploaded files."""

from types import SimpleNamespace

import numpy as np
import pytest

from apps.engine.formulas.unit_conversion import UnitConversionError, convert_values
from apps.engine.inference.input_points import read_input_points
from apps.engine.spec.base import InputValidationError
from tests.support.data_files import format_table, read_reference


@pytest.mark.parametrize(
    ("unit", "message"), [("kg", "kg cannot be converted to m"), ("xyz", '"xyz" is not a known unit')]
)
def test_convert_values_rejects_incompatible_or_unknown_unit(unit, message):
    with pytest.raises(UnitConversionError, match=message):
        convert_values(np.ones(1), unit, "m")


def test_reference_reports_incompatible_units_in_stacked_headings():
    text = format_table("Time,x=0 mm,x=5 mm,x=10 s", [(time, 20, 21, 22) for time in (0, 60, 120)])
    with pytest.raises(InputValidationError, match="s cannot be converted to mm"):
        read_reference(text)


def test_read_input_points_reports_incompatible_column_unit():
    predictor = SimpleNamespace(input_units={"x": "m"})
    with pytest.raises(InputValidationError, match="points: kg cannot be converted to m"):
        read_input_points(predictor, "points.csv", b"x (kg)\n1\n2\n", ())
