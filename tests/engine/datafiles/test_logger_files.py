"""Files as data loggers write them: clock times, preambles, fault codes and auxiliary channels."""

import datetime

import numpy as np
import pytest

from apps.engine.datafiles.workbooks import _convert_cell
from apps.engine.geometry.axes import to_physical_coordinates
from apps.engine.spec.base import InputValidationError
from tests.support.data_files import (
    POSITIONS_MM,
    ROD_ROWS,
    TIMES_SECONDS,
    assert_rod_solution,
    compute_celsius,
    format_table,
    read_reference,
)

SENSOR_HEADINGS = ",".join(f"x={position} mm (°C)" for position in POSITIONS_MM)
SENSOR_ROWS = [[compute_celsius(position, time) for position in POSITIONS_MM] for time in TIMES_SECONDS]


def format_log(time_heading, time_cells):
    rows = [(cell, *readings) for cell, readings in zip(time_cells, SENSOR_ROWS, strict=True)]
    return format_table(f"{time_heading},{SENSOR_HEADINGS}", rows)


def get_errors(data):
    with pytest.raises(InputValidationError) as raised:
        read_reference(data)
    return raised.value.faults


@pytest.mark.parametrize(
    ("heading", "cells"),
    [
        ("Time", ["00:00:00", "00:01:00", "00:02:00"]),
        ("t (hh:mm:ss)", ["0:00:00.000", "0:01:00.000", "0:02:00.000"]),
        ("Time (mm:ss)", ["00:00", "01:00", "02:00"]),
        ("Zeit [hh:mm]", ["00:00", "00:01", "00:02"]),
        ("Stamp", ["2027-01-31 23:59:00", "2027-02-01", "2027-02-01T00:01:00"]),
        ("Datum,Uhrzeit", ["31.12.2026,23:59:30", "01.01.2027,00:00:30", "01.01.2027,00:01:30"]),
        ("Time", ["31-Jan-2027 23:59:00", "01-Feb-2027 00:00:00", "1 Feb 2027 00:01:00"]),
        ("Date Time", ["01/08/27 11:59:00 AM", "01/08/27 12:00:00 PM", "01/08/27 12:01:00 PM"]),
        ("Time", ["2027-03-28T01:59:00+01:00", "2027-03-28T03:00:00+02:00", "2027-03-28T01:01:00Z"]),
    ],
)
def test_clock_times_are_read_as_seconds(heading, cells):
    reference = read_reference(format_log(heading, cells))
    assert_rod_solution(reference)
    assert any("clock times" in remark for remark in reference.remarks)


@pytest.mark.parametrize(
    ("cells", "interpretation"),
    [
        (["10:00:00", "10:01:00", "10:02:00"], "since the first reading"),
        (["23:59:00", "00:00:00", "00:01:00"], "since the first reading"),
        (["00:00", "01:00", "02:00"], "minutes:seconds as written"),
        (["1/8/2027 23:59", "1/9/2027 0:00", "1/9/2027 0:01"], "since the first reading, dates m-d-y"),
    ],
)
def test_ambiguous_clock_times_require_reference_columns(cells, interpretation):
    data, label = format_log("Time", cells), f"elapsed time, {interpretation} (s)"
    message = get_errors(data)["reference_columns.t"]
    assert f'"{label}"' in message
    assert message.count("elapsed time") == 2
    assert_rod_solution(read_reference(data, reference_columns={"t": label}))


def test_numeric_time_column_takes_precedence_over_clock_times():
    assert_rod_solution(
        read_reference(format_log("Time,Elapsed (s)", ["9:00:00,0", "9:00:01,60", "9:00:02,120"]))
    )


def test_times_in_headings_take_precedence_over_clock_times():
    header = "Saved,x (mm)," + ",".join(f"T (°C) @ t={time}" for time in TIMES_SECONDS)
    rows = [("9:00:00", x, *(compute_celsius(x, time) for time in TIMES_SECONDS)) for x in POSITIONS_MM]
    assert_rod_solution(read_reference(format_table(header, rows)))


def test_workbook_duration_is_formatted_as_a_clock_time():
    assert _convert_cell(datetime.timedelta(hours=26, seconds=61.5)) == "26:01:01.500000"


@pytest.mark.parametrize(
    "preamble",
    ["Gain,1.002,0.13,4,5,6\n", "Mass,0.3,Area,0.02,Length,15\n\n", "TOA5,Rig,CR1000,123,32,456,7,8\n"],
)
def test_settings_above_the_header_are_skipped(preamble):
    assert_rod_solution(read_reference(preamble + format_table("x (mm),t (s),T (°C)")))


@pytest.mark.parametrize("cell", ["-9999", "-999.9", "+9.90000000E+37", "OPEN", "#NV"])
def test_fault_codes_are_excluded_and_counted(cell):
    reference = read_reference(format_table("x (mm),t (s),T (°C)", [*ROD_ROWS, (7, 60, cell)]))
    assert_rod_solution(reference)
    assert any(remark.endswith("left out: 1.") for remark in reference.remarks)


def test_fault_code_within_the_range_of_the_readings_is_kept():
    rows = [*ROD_ROWS, (7, 60, 9999), (8, 60, 9000)]
    reference = read_reference(format_table("x (mm),t (s),T (°C)", rows))
    positions = to_physical_coordinates(reference.problem.axes, reference.points)[:, 0]
    assert reference.values[np.isclose(positions, 0.007)] == pytest.approx([9999 + 273.15])


@pytest.mark.parametrize("heading", ["Temp (°C)", "T (°C)", "Reference (°C)", "Ambient (°C)"])
def test_column_without_position_is_not_matched_as_solution(heading):
    reference = read_reference(format_log(f"t (s),{heading}", [f"{time},20" for time in TIMES_SECONDS]))
    assert_rod_solution(reference)
    assert any(heading in remark for remark in reference.remarks)


@pytest.mark.parametrize("heading", ["T (°C)", "TC1 (°C)"])
def test_reference_junction_column_requires_reference_columns(heading):
    data = format_table(f"x (mm),t (s),{heading},Reference (°C)", [(*row, 20) for row in ROD_ROWS])
    assert "Reference (°C)" in get_errors(data)["reference_columns.u"]


@pytest.mark.parametrize("second_header", ["x (mm),t (s),T (°F)", "t (s),x (mm),T (°C)", "mm,min,°C"])
def test_repeated_header_with_different_units_is_rejected(second_header):
    data = format_table("x (mm),t (s),T (°C)", ROD_ROWS[:6]) + format_table(second_header, ROD_ROWS[6:])
    assert get_errors(data)["reference"].startswith("Line 8 has the heading")


def test_comsol_point_evaluation_is_stacked():
    headings = ",".join(f'"Temperature (degC), Point: ({position / 1000})"' for position in POSITIONS_MM)
    rows = [(time, *readings) for time, readings in zip(TIMES_SECONDS, SENSOR_ROWS, strict=True)]
    assert_rod_solution(read_reference(format_table(f"% Model,rod.mph\n% Time (s),{headings}", rows)))
