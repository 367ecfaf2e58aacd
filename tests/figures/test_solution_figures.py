import numpy as np
import pytest

from tests.support.experiment_specs import (
    TINY_TRAIN_SPEC,
)
from tests.support.plate_specs import decode_typed_array
from tests.support.result_pages import build_exact_task, fetch_figure


def test_plane_slice_matches_the_exact_solution(authenticated_client, create_finished_experiment):
    task = build_exact_task("k x + 10 y^2", {"x": [0, 2], "y": [3, 4]}, constants={"k": [1, 100]})
    figure = fetch_figure(
        authenticated_client,
        create_finished_experiment({**TINY_TRAIN_SPEC, "task": task}),
        "solution",
        view="y k",
        **{"at-x": 0},
    )
    prediction, reference, deviation = (panel["data"][0] for panel in figure["panels"])
    y, k = np.meshgrid(decode_typed_array(reference["x"]), decode_typed_array(reference["y"]))
    assert figure["note"] == "At x = 0."
    assert k.max() == pytest.approx(100)
    np.testing.assert_allclose(decode_typed_array(reference["z"]), 10 * y**2, rtol=1e-5)
    np.testing.assert_allclose(
        decode_typed_array(deviation["z"]), decode_typed_array(prediction["z"]) - 10 * y**2, rtol=1e-4
    )
    assert deviation["zmin"] == -deviation["zmax"]
    assert (prediction["zmin"], prediction["zmax"]) == (reference["zmin"], reference["zmax"])
    assert figure["panels"][0]["layout"]["yaxis"]["type"] == "log"


def test_retained_points_are_subset_of_previous_stage(authenticated_client, create_finished_experiment):
    figure = fetch_figure(
        authenticated_client,
        create_finished_experiment({**TINY_TRAIN_SPEC, "plan": ["uniform", "r3", "keep"]}),
        "points",
    )
    first, second, third = (
        {
            trace["name"]: set(
                zip(decode_typed_array(trace["x"]), decode_typed_array(trace["y"]), strict=True)
            )
            for trace in panel["data"][1:]
        }
        for panel in figure["panels"]
    )
    assert second["16 kept"] < first["32 new"] and not second["16 new"] & first["32 new"]
    assert third == {"32 kept": second["16 kept"] | second["16 new"]}
