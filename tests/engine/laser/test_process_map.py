import csv
import io
import math
from dataclasses import replace

import numpy as np
import pytest

from apps.engine.laser import process_map
from apps.engine.laser.melt_pool import measure_melt_pools
from apps.engine.laser.physics import PlateInstance
from apps.engine.spec.plate_task import MaterialSpec, PlateTask
from apps.figures.plate.process_map import build_process_map_figure
from tests.support.gaussian_sources import compute_temperature

POWDER_BED_TASK = {"radius": 0.085, "power": (100, 300), "speed": (300, 1200), "start_x": 1, "length": 25}


class HalfSpaceModel:
    def build_temperature_field(self, instances):
        return lambda points: np.array(list(map(compute_temperature, instances, points)))


@pytest.fixture(autouse=True)
def _use_coarse_grid(monkeypatch):
    monkeypatch.setattr(process_map, "GRID_POINTS_PER_AXIS", 3)


def compute_map(material="Ti-6Al-4V", **task_data):
    task = PlateTask(**POWDER_BED_TASK | task_data)
    instance = PlateInstance.from_material(task, MaterialSpec.model_validate(material))
    return process_map.compute_process_map(HalfSpaceModel(), instance)


@pytest.mark.parametrize("duration", [0.004, 0.008])
def test_steady_pool_size_is_independent_of_scan_length(duration):
    result = compute_map(duration=duration)
    assert result.is_steady.any() and not result.is_steady[-1, 0]
    for row, column in np.ndindex(3, 3):
        instance = replace(result.instance, power=result.powers[row], speed=result.speeds[column])
        (pool,) = measure_melt_pools(HalfSpaceModel().build_temperature_field([instance]), [instance], 0.015)
        change = max(
            abs(result.measures[name][row, column] / getattr(pool, name) - 1)
            for name in ("length", "width", "depth")
        )
        assert change < 0.04 if result.is_steady[row, column] else change > 0.01


def test_growing_pool_is_marked_and_excluded_from_the_window():
    result, limits = compute_map(duration=0.004), {"depth": (0, math.inf)}
    rows = list(csv.DictReader(io.StringIO(result.format_csv(limits))))
    assert {(row["melts"], row["steady"], row["in_window"]) for row in rows} == {
        ("true", "true", "true"),
        ("true", "false", "false"),
    }
    unsteady_count = sum(row["steady"] == "false" for row in rows)
    figure = build_process_map_figure(result, limits)
    assert f"At {unsteady_count} settings, shaded grey, the pool is still growing" in figure["note"]
    assert f"{9 - unsteady_count} of the 9 settings" in figure["note"]
    for panel in figure["panels"]:
        assert [trace["name"] for trace in panel["data"][2:]] == ["Unsteady", "Window"]


def test_setting_is_unsteady_if_the_beam_reaches_the_end_before_mid_scan():
    result = compute_map(length=6, duration=0.01, power=100)
    assert result.is_steady.ravel().tolist() == [True, True, False]


def test_setting_is_unsteady_if_it_melts_only_after_mid_scan():
    result = compute_map(radius=1.5, start_x=5, speed=0.01, power=(10, 290), duration=0.5)
    assert result.is_molten.ravel().tolist() == [False, False, True]
    assert result.is_steady.ravel().tolist() == [True, False, False]


def test_curve_shades_the_interpolated_window():
    result = compute_map(speed=1200, duration=0.008)
    depths = result.measures["depth"].ravel()
    limits = {"depth": tuple(np.interp([120, 150], result.powers, depths))}
    (shape,) = build_process_map_figure(result, limits)["panels"][0]["layout"]["shapes"]
    assert (shape["x0"], shape["x1"]) == pytest.approx((120, 150), abs=1)
