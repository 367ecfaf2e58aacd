"""Numbers as text, for conclusions, notes and pages."""

from math import isfinite


def format_number(value: float, digits: int = 3, min_exponent: int = -3) -> str:
    """Round to significant `digits`, in scientific notation below 10^`min_exponent` and from a million."""
    if value == 0:
        return "0"
    if not isfinite(value):
        return str(value)
    mantissa, exponent = f"{value:.{digits - 1}e}".split("e")
    if not min_exponent <= int(exponent) < 6:
        return f"{mantissa}e{int(exponent)}"
    return f"{value:.{max(0, digits - 1 - int(exponent))}f}"


def format_percentage(fraction: float, digits: int = 3) -> str:
    """Format `fraction` as a percentage at every size, so that any two errors compare at a glance."""
    return f"{format_number(100 * fraction, digits, min_exponent=-5)}%"
