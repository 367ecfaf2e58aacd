import pytest

from apps.experiments.templatetags.pages import (
    format_duration,
    format_fraction,
    format_optional_number,
    format_relative_error,
)


def test_number_and_duration_formats():
    assert [format_optional_number(x) for x in (0.13124, 9.996e-5, 0.99999, 1234.5, None)] == [
        "0.131",
        "1.00e-4",
        "1.00",
        "1234",
        "–",
    ]
    assert [format_duration(x) for x in (0.42, 59.7, 3599, 7260)] == [
        "0.4 s",
        "1 min 0 s",
        "1 h 0 min",
        "2 h 1 min",
    ]


@pytest.mark.parametrize(
    ("fraction", "expected"),
    [(0.123, "12.3%"), (2.52e-4, "0.0252%"), (2e-6, "0.000200%"), (3e-10, "3.00e-8%"), (45.6, "4560%")],
)
def test_relative_error_is_a_percentage_at_every_magnitude(fraction, expected):
    assert format_relative_error(fraction) == format_fraction(fraction) == expected
