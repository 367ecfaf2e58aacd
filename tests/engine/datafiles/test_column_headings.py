"""Headings, units and layouts of uploaded tables, and the errors for ambiguous ones."""

import numpy as np
import pytest

from apps.engine.datafiles.headings import parse_heading
from apps.engine.geometry.axes import to_physical_coordinates
from apps.engine.reference.uploaded_reference import check_reference, load_uploaded_reference
from apps.engine.spec.base import InputValidationError
from tests.support.data_files import (
    POSITIONS_MM,
    ROD_ROWS,
    ROD_ROWS_SI,
    TIMES_SECONDS,
    assert_rod_solution,
    build_rod_task,
    compute_celsius,
    format_table,
    read_reference,
)
from tests.support.task_builders import SPACE_TIME_DOMAIN, UNIT_INTERVAL, build_equation_task

ROWS_BY_TIME = [(t, *(compute_celsius(x, t) for x in POSITIONS_MM)) for t in TIMES_SECONDS]
ROWS_BY_POSITION = [(x, *(compute_celsius(x, t) for t in TIMES_SECONDS)) for x in POSITIONS_MM]
CELSIUS_OVERRIDE = {"reference_units": {"u": "degC"}}


def get_errors(data, **overrides):
    with pytest.raises(InputValidationError) as raised:
        read_reference(data, **overrides)
    return raised.value.faults


@pytest.mark.parametrize(
    "heading",
    [
        *("T/°C", "T/degC", "T_degC", "T_C", "Temp °C", "Temperature in °C", '"Temperature, °C"'),
        *("T (°C) measured", "T (deg. C)", "T (degrees C)", "T (oC)", "T(ºC)", "T ℃", "T°C", "temp_c"),
        *("Temperature, °C", "T_wall_degC", "T (measured) [°C]", "Temperatur in Grad Celsius", "TempC"),
        '"T(x,t)/°C"',
    ],
)
def test_celsius_heading_is_converted(heading):
    assert_rod_solution(read_reference(format_table(f"x (mm),t (s),{heading}")))


@pytest.mark.parametrize(
    "header",
    [
        "x (mm),t,T\n,,°C",
        "x,t,T\n[mm],[Sec],[°C]",
        "Ort,Dauer,Wand\nmm,s,°C",
        "mm,s,°C\nx,t,T",
        "x,t,T\nmm,s,Deg C\nSmp,Smp,Avg",
        '"x\n(mm)","Time\n(s)","Temperature\n(°C)"',
        "mm,Seconds,°C",
        "x/mm,t/s,T/°C",
        "x_mm,time_s,T_C",
        "X (MM),TIME [SEC],TEMP (DEG C)",
        "x in millimetres,t (seconds),T in C",
    ],
)
def test_units_of_every_column_are_converted(header):
    assert_rod_solution(read_reference(format_table(header)))


@pytest.mark.parametrize("heading", ["T_c", "T_s", "T_m", "u_h", "u_min", "x/L", "y/h", "du/dx", "Sensor C"])
def test_subscript_or_divisor_is_not_parsed_as_unit(heading):
    parsed = parse_heading(heading)
    assert (parsed.name, parsed.unit) == (heading, "")


@pytest.mark.parametrize(("header", "cause"), [("T (K)\n,,°C", "K or °C"), ("T (measured)", "measured")])
def test_conflicting_or_unknown_unit_requires_reference_units(header, cause):
    text = format_table(f"x (mm),t,{header}")
    assert f'"{cause}" is not a known unit' in get_errors(text)["reference_units.u"]
    assert_rod_solution(read_reference(text, **CELSIUS_OVERRIDE))


@pytest.mark.parametrize(
    ("heading", "rows", "unit"),
    [
        ("T", ROD_ROWS, "degC"),
        ("T (K)", ROD_ROWS, "degC"),
        ("T", [(x, t, 1.8 * celsius + 32) for x, t, celsius in ROD_ROWS], "degF"),
        ("T (°C)", [(x, t, celsius + 273.15) for x, t, celsius in ROD_ROWS], "K"),
    ],
)
def test_temperature_mismatch_error_names_both_units(heading, rows, unit):
    text = format_table(f"x (mm),t,{heading}", rows)
    message = get_errors(text)["reference_units.u"]
    assert f"Is the column in {unit} or in " in message
    assert "condition has 293.1 K" in message
    assert_rod_solution(read_reference(text, reference_units={"u": unit}))


def test_explicit_unit_preserves_values_and_adds_remark():
    task = build_rod_task(reference_units={"u": "K"})
    reference = read_reference(format_table("x (mm),t,T"), task=task)
    assert reference.values.min() == 20
    assert "Errors include this difference" in check_reference(task, reference)[-1]


def test_load_uploaded_reference_skips_consistency_check():
    assert (
        load_uploaded_reference(
            build_rod_task(), {"data.csv": format_table("x (mm),t,T").encode()}
        ).values.min()
        == 20
    )


@pytest.mark.parametrize(
    "conditions",
    [["boundary: u = 300"], ["boundary: -u_n = 5 (u - 300)"], ["x = 0: u = 300", "x = 1: u_n = 0"]],
)
def test_interior_celsius_values_fail_consistency_check(conditions):
    task = build_equation_task(
        "u_xx = -80", UNIT_INTERVAL, *conditions, units={"u": "K"}, reference="data.csv"
    )
    rows = [(x, 27 + 40 * x * (1 - x)) for x in np.linspace(0.2, 0.8, 7)]
    assert "degC or in K" in get_errors(format_table("x,T", rows), task=task)["reference_units.u"]
    assert read_reference(format_table("x,T", [(x, u + 273) for x, u in rows]), task=task).values.max() == 310


def test_celsius_file_fails_consistency_check_without_task_unit():
    text, units = format_table("x (mm),t,T (°C)"), {"x": "m"}
    assert "state the unit of u in the task" in get_errors(text, units=units)["reference_units.u"]
    assert read_reference(text, units=units, reference_units={"u": "1"}).values.min() == 20


def test_scaled_values_fail_consistency_check():
    task = build_equation_task(
        "u_t = u_xx", SPACE_TIME_DOMAIN, "t = 0: u = sin(pi x)", "boundary: u = 0", reference="data.csv"
    )
    rows = [(x, t, np.sin(np.pi * x) * np.exp(-(np.pi**2) * t)) for x in np.linspace(0, 1, 9) for t in (0, 1)]
    assert read_reference(format_table("x,t,u", rows), task=task).values.max() == 1
    scaled = format_table("x,t,u", [(x, t, 1000 * u) for x, t, u in rows])
    assert "At t = 0" in get_errors(scaled, task=task)["reference_units.u"]


@pytest.mark.parametrize(
    ("conditions", "solution"),
    [
        (["t = 0: u = 0", "boundary: u = 1"], lambda x, t: float(t > 0 and x in (0, 1))),
        (["t = 0: u = 0", "x = 0: u = 1", "x = 1: u_n = 0"], lambda x, t: float(t > 0 or x == 0)),
        (["t = 0: u = 300", "boundary: -u_n = u^4 - 9^4"], lambda x, t: 300 - 50 * t),
        (["t = 0: u = 300", "boundary: -u_n = u - 20"], lambda x, t: 300 - 50 * t),
    ],
)
def test_consistent_file_passes_consistency_check(conditions, solution):
    rows = [(x, t, solution(x, t)) for x in (0, 0.5, 1) for t in (0, 1)]
    task = build_equation_task("u_t = u_xx", SPACE_TIME_DOMAIN, *conditions, reference="data.csv")
    assert read_reference(format_table("x,t,u", rows), task=task).values.tolist() == [u for *_, u in rows]


@pytest.mark.parametrize(
    ("header", "order"),
    [
        ("x [mm];Zeit [s];T [°C]", (0, 1, 2)),
        ("T [°C];Dauer [s];Tiefe [mm]", (2, 1, 0)),
        ("x [mm];τ [s];t [°C]", (0, 1, 2)),
        ("x [mm];T [s];Wand [°C]", (0, 1, 2)),
    ],
)
def test_columns_are_matched_by_unit(header, order):
    rows = [[row[index] for index in order] for row in ROD_ROWS]
    assert_rod_solution(read_reference(format_table(header, rows, ";")))


@pytest.mark.parametrize("header", ["x t T\nmm s °C", "x t T\n(mm) (s) (deg C)", "x (mm) t [s] T (deg C)"])
def test_units_are_converted_with_space_delimiter(header):
    assert_rod_solution(read_reference(format_table(header, delimiter=" ")))


def test_summary_row_is_skipped():
    text = format_table(
        "sensor,x (mm),t,T (°C)", [*(("A", *row) for row in ROD_ROWS), ("Average", 7.5, 60, 76)]
    )
    assert_rod_solution(read_reference(text))


def test_invalid_cell_in_first_row_is_reported_with_text_columns():
    rows = [("Monday", "A", "#REF!", 0, 20), *(("Monday", "A", *row) for row in ROD_ROWS)]
    assert 'Line 2: "#REF!"' in get_errors(format_table("day,sensor,x (mm),t,T (°C)", rows))["reference"]


def test_uppercase_t_without_unit_is_not_matched_as_time():
    assert list(get_errors(format_table("x,duration,T", ROD_ROWS_SI))) == ["reference_columns.t"]


def test_two_columns_with_same_unit_require_reference_columns():
    text = format_table("x (mm),t,A (°C),B (°C),p (bar)", [(*row, 0, 1) for row in ROD_ROWS])
    assert '"A (°C)", "B (°C)"' in get_errors(text)["reference_columns.u"]
    assert_rod_solution(read_reference(text, reference_columns={"u": "A [°C]"}))


@pytest.mark.parametrize(
    ("header", "rows", "overrides"),
    [
        ("Time, x=0 mm, x=5 mm, x=10 mm, x=15 mm", ROWS_BY_TIME, CELSIUS_OVERRIDE),
        ("Time,x=0,x=5 mm,x=1 cm,x=0.015 m\ns,°C,°C,°C,°C", ROWS_BY_TIME, {}),
        ("t (s)," + ",".join(f"TC{n} (x={x} mm) [°C]" for n, x in enumerate(POSITIONS_MM)), ROWS_BY_TIME, {}),
        ("Time," + ",".join(f"T_{x}mm (°C)" for x in POSITIONS_MM), ROWS_BY_TIME, {}),
        ("Time,TC1,TC2,TC3,TC4\n,0 mm,5 mm,10 mm,15 mm\ns,°C,°C,°C,°C", ROWS_BY_TIME, {}),
        ("Time,A (°C),B (°C),C (°C),D (°C)\nx (mm),0,5,10,15", ROWS_BY_TIME, {}),
        ("Time,top @ 0 mm,upper @ 5 mm,lower @ 10 mm,bottom @ 15 mm", ROWS_BY_TIME, CELSIUS_OVERRIDE),
        ("Time,x_0mm,x_5mm,x_10mm,x_15mm", ROWS_BY_TIME, CELSIUS_OVERRIDE),
        ("Time,0,0.005,0.01,0.015\ns,°C,°C,°C,°C", ROWS_BY_TIME, {}),
        ("x (mm),0 s,1 min,2 min", ROWS_BY_POSITION, CELSIUS_OVERRIDE),
        ("x (mm) \\ t (s),0,60,120", ROWS_BY_POSITION, CELSIUS_OVERRIDE),
        ("Run 7\nt/x (mm),0,5,10,15", ROWS_BY_TIME, CELSIUS_OVERRIDE),
        ("x (mm),0,60,120", ROWS_BY_POSITION, CELSIUS_OVERRIDE),
        (",Time (min),,\nx (mm),0,1,2", ROWS_BY_POSITION, CELSIUS_OVERRIDE),
        (",T (°C),,\nx (mm),0,60,120", ROWS_BY_POSITION, {}),
    ],
)
def test_wide_layout_is_stacked(header, rows, overrides):
    assert_rod_solution(read_reference(format_table(header, rows), **overrides))


@pytest.mark.parametrize("delimiter", [";", "  "])
def test_matrix_without_axis_names_requires_reference_columns(delimiter):
    text = format_table(delimiter.join(["", "0", "60,0", "120"]), ROWS_BY_POSITION, delimiter).replace(
        ".", ","
    )
    units = {"x": "mm", "u": "degC"}
    assert '"column 1", "header_row"' in get_errors(text, reference_units=units)["reference_columns.x"]
    assert_rod_solution(read_reference(text, reference_units=units, reference_columns={"x": "column 1"}))


def test_reference_columns_selects_one_column_of_wide_layout():
    overrides = {"reference": "data.csv", "reference_columns": {"u": "x=5 mm"}}
    task = build_equation_task("u_t = 1", {"t": [0, 5]}, "t = 0: u = 7", **overrides)
    text = format_table("Time,x=0 mm,x=5 mm", [(t, 0, 7 + t) for t in range(6)])
    assert read_reference(text, task=task).values.tolist() == [7, 8, 9, 10, 11, 12]


def test_conflicting_columns_at_same_position_are_rejected():
    text = format_table("Time,x=0 mm,x=15 mm,x=15 mm", [(t, 300, 293.15, 350) for t in TIMES_SECONDS])
    assert "both 293.15 and 350" in get_errors(text)["reference"]


@pytest.mark.parametrize("delimiter", [";", "\t", "|", " "])
@pytest.mark.parametrize(("mark", "other_mark"), [(".", ","), (",", ".")])
def test_ambiguous_decimal_mark_requires_reference_decimal(delimiter, mark, other_mark):
    cells = ["950", *(f"1{mark}{digits}" for digits in (200, 450, 500, 600, 999))]
    text = format_table(f"x{delimiter}u", enumerate(cells), delimiter)

    def build_task(**overrides):
        return build_equation_task(
            "u_xx = 0", {"x": [0, 5]}, "boundary: u_n = 0", reference="data.csv", **overrides
        )

    assert f'Line 3: is "1{mark}200" 1.2 or 1200?' in get_errors(text, task=build_task())["reference_decimal"]
    assert read_reference(text, task=build_task(reference_decimal=mark)).values[:3].tolist() == [
        950,
        1.2,
        1.45,
    ]
    grouped = read_reference(text, task=build_task(reference_decimal=other_mark))
    assert grouped.values[:3].tolist() == [950, 1200, 1450]


@pytest.mark.parametrize(
    ("delimiter", "last_cell", "expected"), [(",", "7", 1.2), (";", "0.125", 1.2), (";", "7,5", 1200)]
)
def test_decimal_mark_is_inferred_from_unambiguous_cell(delimiter, last_cell, expected):
    rows = [("01.02.2027", x, cell) for x, cell in enumerate(["1.200"] * 5 + [last_cell])]
    task = build_equation_task("u_xx = 0", {"x": [0, 5]}, "boundary: u_n = 0", reference="data.csv")
    text = format_table(delimiter.join(["Date", "x", "u"]), rows, delimiter)
    assert read_reference(text, task=task).values[0] == expected


def test_reference_decimal_is_rejected_when_file_contradicts_it():
    error = get_errors(format_table("x;t;u", ROD_ROWS_SI, ";"), reference_decimal=",")["reference"]
    assert 'Line 2: "293.15" has another decimal mark' in error


def test_model_dump_omits_unset_decimal_and_table():
    assert not {"reference_decimal", "reference_table"} & set(build_rod_task().model_dump())


@pytest.mark.parametrize("delimiter", [" ", "      ", ","])
@pytest.mark.parametrize(
    ("sweep", "name", "unit", "expected"),
    [
        (["1: L=1 mm", "2: L=2 mm", "3: L=4 mm"], "L", "m", [0.001, 0.002, 0.004]),
        (["t=0 d", "t=1 d", "t=2 d"], "t", "s", [0, 86_400, 172_800]),
        (["t=30 min", "t=1 h", "t=1 a"], "t", "h", [0.5, 1, 8766]),
        (["k=1 W/(cm*K)", "k=2 W/(cm*K)", "k=3 W/(cm*K)"], "k", "W/(m K)", [100, 200, 300]),
        ([f"{n}: T0={n}0 degC, L=1[mm]" for n in (1, 2, 3)], "T0", "K", [283.15, 293.15, 303.15]),
        (["λ=1", "λ=2", "λ=3"], "λ", "", [1, 2, 3]),
    ],
)
def test_comsol_sweep_is_read_and_converted(delimiter, sweep, name, unit, expected):
    metadata = {"Model": "rod.mph", "Date": "Oct 5 2026", "Dimension": 1, "Length unit": "mm"}
    lines = [f"% {key}{',' if delimiter == ',' else ':   '}{value}" for key, value in metadata.items()]
    lines.append(delimiter.join(["% x", *(f"T (degC) @ {assignment}" for assignment in sweep)]))
    text = format_table("\n".join(lines), [(0, 1, 2, 3), (1000, 4, 5, 6)], delimiter)
    interval = {name: [expected[0], expected[-1]]}
    domain, constants = (UNIT_INTERVAL | interval, {}) if name == "t" else (UNIT_INTERVAL, interval)
    overrides = {"constants": constants, "units": {"x": "m", "u": "K", name: unit}, "reference": "rod.txt"}
    conditions = ["boundary: u_n = 0", *([f"t = {expected[0]}: u = 1"] if name == "t" else [])]
    task = build_equation_task(
        "u_t = u_xx" if name == "t" else f"u_xx = {name} u", domain, *conditions, **overrides
    )
    reference = load_uploaded_reference(task, {"rod.txt": text.encode()})
    assert to_physical_coordinates(reference.problem.axes, reference.points)[:3, 1] == pytest.approx(expected)
    assert reference.values == pytest.approx(273.15 + np.arange(1, 7))
