import csv
import io
import re
from itertools import chain

import numpy as np
import pytest

from apps.engine.number_format import format_percentage
from apps.engine.studies.search.sealing import compute_decision_digest
from apps.experiments.models import ExecutionStatus, Experiment
from apps.materials.models import ReferenceCheck
from apps.predictions.model_cache import load_predictor
from apps.predictions.query_parsing import parse_prediction_query
from apps.predictions.reference_checks import compute_check_digest, find_reference_check
from tests.support.experiment_specs import TINY_TRAIN_SPEC
from tests.support.plate_specs import (
    BASELINE_COMPARISON_SPEC,
    PARAMETRIC_ROD_SPEC,
    PLATE_REFERENCE_SPEC,
    PROCESS_RANGE_SPEC,
    TITANIUM_PROPERTIES,
    decode_typed_array,
)


@pytest.fixture
def plate(create_finished_experiment):
    return create_finished_experiment(PROCESS_RANGE_SPEC)


@pytest.fixture
def get_page(authenticated_client):
    return lambda experiment, path, **query: authenticated_client.get(
        f"/thermal/{experiment.pk}/{path}", query
    )


def test_liquidus_contour_is_the_liquidus_isotherm(plate, get_page):
    settings = {**TITANIUM_PROPERTIES, "power": 500, "speed": 6}
    top, cross, section = get_page(plate, "what-if/figures/fields/", view="pool", **settings).json()["panels"]
    for panel, names in (top, "xy"), (cross, "yz"), (section, "xz"):
        (contour,) = (trace for trace in panel["data"] if trace.get("name") == "Liquidus")
        horizontal, vertical = (
            values[np.isfinite(values)]
            for values in (decode_typed_array(contour["x"]), decode_typed_array(contour["y"]))
        )
        point = dict(zip(names, (horizontal, vertical), strict=True)) | panel["layout"]["meta"]["fixed"]
        assert len(horizontal) > 10
        np.testing.assert_allclose(load_predictor(plate).predict(t=0.3, **point, **settings), 1928, rtol=0.02)


def test_pool_metrics_are_none_below_the_liquidus(plate, get_page):
    response = get_page(plate, "what-if/findings/", power=50, conductivity=90)
    assert [row.model for row in response.context["groups"]["Melt pool"][:3]] == [None] * 3
    assert ">none<" in response.text


def test_metrics_use_the_stored_reference_at_matching_settings(plate, get_page):
    _, _, _, peak, *_, imbalance = chain(
        *get_page(plate, "what-if/findings/", energy="yes").context["groups"].values()
    )
    report = plate.outcome.result.details
    expected, reference_metrics = report.runs[0].measures, report.materials[0].measures
    assert (peak.model, peak.reference) == pytest.approx((expected.peak, reference_metrics.peak))
    assert imbalance.model == pytest.approx(100 * expected.energy.imbalance, rel=1e-4)
    assert not get_page(plate, "what-if/findings/", power=326).context["has_reference_field"]


def test_reference_check_is_queued_again_only_after_a_failure(authenticated_client, plate):
    def submit_check():
        authenticated_client.post(
            f"/thermal/{plate.pk}/what-if/findings/", {"power": 410, "conductivity": 200}
        )
        return Experiment.objects.filter(kind="reference")

    assert submit_check().count() == submit_check().count() == 1
    (material,) = submit_check().get().spec.materials
    assert (material.power, material.conductivity, material.liquidus) == (410, 200, 1928)
    submit_check().update(status=ExecutionStatus.FAILED)
    assert submit_check().count() == 2


@pytest.mark.parametrize("query", [{"power": "-1"}, {"density": "nan"}, {"liquidus": "200"}, {"at-x": "far"}])
def test_invalid_setting_is_named_in_the_error(plate, get_page, query):
    response = get_page(plate, "what-if/figures/fields/", **query)
    assert response.status_code == 400
    assert response.json()["note"].startswith(next(iter(query)).removeprefix("at-"))


def test_what_if_page_requires_a_parametric_model(create_finished_experiment, get_page):
    assert (
        get_page(create_finished_experiment(TINY_TRAIN_SPEC), "what-if/").status_code
        == get_page(create_finished_experiment(PLATE_REFERENCE_SPEC), "what-if/").status_code
        == 404
    )
    assert get_page(create_finished_experiment(PARAMETRIC_ROD_SPEC), "map/").status_code == 404
    comparison = create_finished_experiment(BASELINE_COMPARISON_SPEC)
    assert not any(
        "N-PINN" in model.label for model in get_page(comparison, "what-if/").context["models"].values()
    )
    assert "has no map" in get_page(comparison, "map/").text


@pytest.mark.parametrize("path", ["what-if/", "map/"])
def test_heading_has_the_error_of_the_selected_model(create_finished_experiment, get_page, path):
    experiment = create_finished_experiment(BASELINE_COMPARISON_SPEC)
    runs = [run for run in experiment.outcome.runs if run["method"] != "n-pinn"]
    assert len({format_percentage(run["error"]) for run in runs}) > 1
    for run in runs:
        suffix = "-0.6" if run["method"] == "cfm" else ""
        name = f"model-{run['method']}-domain-informed{suffix}-{run['seed']}"
        page = get_page(experiment, path, model=name).text
        (heading,) = re.findall(r'data-model="[^"]*">(.*?)</p>', page, re.DOTALL)
        assert f"seed {run['seed']}:" in heading
        assert (
            f"error {format_percentage(run['error'])}, or {format_percentage(run['rise_error'])}" in heading
        )
        assert experiment.conclusion not in page


def test_process_map_csv_matches_the_model_and_the_figure(plate, get_page):
    limits = {"limit-depth-least": 0.1, "limit-depth-most": 0.3}
    rows = list(csv.DictReader(io.StringIO(get_page(plate, "map.csv", **limits).text)))
    assert len(rows) == 900
    assert {(row["melts"], row["in_window"]) for row in rows} == {
        ("true", "true"),
        ("true", "false"),
        ("false", "false"),
    }
    for row in rows:
        assert (row["melts"] == "true") == bool(row["depth_mm"]) == (float(row["peak_K"]) > 1928)
        assert (row["in_window"] == "true") == (
            row["steady"] == "true" and 0.1 <= float(row["depth_mm"] or 0) <= 0.3
        )

    row, x, z = rows[-25], np.linspace(0, 12, 241)[:, None], np.linspace(0, 3, 301)
    setting = {"power": float(row["power_W"]), "speed": float(row["speed_mm_per_s"])}
    molten = load_predictor(plate).predict(x=x, y=3, z=z, t=0.3, **setting, **TITANIUM_PROPERTIES) > 1928
    assert float(row["depth_mm"]) == pytest.approx(3 - z[molten.any(axis=0)].min(), abs=0.015)

    figure = get_page(plate, "map/figure/", **limits).json()
    assert f"{sum(row['in_window'] == 'true' for row in rows)} of the 900" in figure["note"]
    assert (
        "is above the maximum"
        in get_page(plate, "map/figure/", **limits | {"limit-depth-least": 1}).json()["note"]
    )
    assert "No setting melts" in get_page(plate, "map/figure/", liquidus=9999, conductivity=90).json()["note"]


def test_process_map_is_a_curve_for_a_fixed_speed(create_finished_experiment, get_page):
    spec_data = {
        **PROCESS_RANGE_SPEC,
        "task": {**PROCESS_RANGE_SPEC["task"], "speed": 8},
        "materials": ["Ti-6Al-4V"],
        "mixture": {"alpha": 1},
    }
    depth, _ = get_page(
        create_finished_experiment(spec_data), "map/figure/", **{"limit-depth-least": 0.1}
    ).json()["panels"]
    assert decode_typed_array(depth["data"][0]["x"])[[0, -1]].tolist() == [50, 600]
    assert 0 < len(depth["layout"]["shapes"]) < 30


def test_equation_reference_check_in_one_and_three_dimensions(create_finished_experiment, get_page):
    training = PARAMETRIC_ROD_SPEC["training"]
    tasks = {
        "set-lambda": {
            "domain": {"x": [0, 1], "y": [0, 2], "t": [0, 0.1]},
            "constants": {"lambda": [0.5, 1]},
            "equation": "u_t = lambda*(u_xx + u_yy)",
            "conditions": [
                {"on": "t = 0", "equation": "u = sin(pi*x)*sin(pi*y/2)"},
                {"on": "boundary", "equation": "u = 0"},
            ],
            "exact": "sin(pi*x)*sin(pi*y/2)*exp(-1.25*pi^2*lambda*t)",
        },
        "set-a": {
            "domain": {"x": [0, 1]},
            "constants": {"a": [-1, 1]},
            "equation": "u_xx = 2*a",
            "conditions": [{"on": "x = 0", "equation": "u = 0"}, {"on": "x = 1", "equation": "u = a"}],
            "exact": "a*x^2",
        },
    }
    for slider_name, task in tasks.items():
        experiment, query = (
            create_finished_experiment({"kind": "train", "task": task, "training": training}),
            {slider_name: "0.7", "view": "y–t"},
        )
        compile(
            get_page(experiment, "what-if/code-samples/").context["samples"]["python"],
            "example",
            "exec",
        )
        spec_data = parse_prediction_query(experiment, query).build_reference_spec()
        reference = create_finished_experiment(spec_data)
        ReferenceCheck.objects.create(
            digest=compute_decision_digest(spec_data), experiment=reference
        )  # As release 0.1.0 stored it.
        assert find_reference_check(spec_data) is None
        ReferenceCheck.objects.create(digest=compute_check_digest(spec_data), experiment=reference)
        assert get_page(experiment, "what-if/findings/", **query).context["error"] > 0
        field, history, difference = (
            get_page(experiment, f"what-if/figures/{name}/", **query).json()["panels"]
            for name in ("fields", "history", "difference")
        )
        assert len(field) == 1 and history[-1]["title"] == f"Over the range of {slider_name[4:]}"
        figure = difference[0]["data"][0]
        horizontal, vertical = decode_typed_array(figure["x"]), decode_typed_array(figure["y"])
        if slider_name == "set-a":
            np.testing.assert_allclose(vertical, 0.7 * horizontal**2, atol=1e-4)
        else:
            exact = np.sin(np.pi * horizontal / 2) * np.exp(-1.25 * np.pi**2 * 0.7 * vertical[:, None])
            np.testing.assert_allclose(decode_typed_array(figure["z"]), exact, atol=2e-3)


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"limit-depth-least": "-1"}, "Depth, mm, at least: A limit cannot be negative"),
        ({"limit-peak-most": "-1"}, "Peak, K, at most: A limit cannot be negative"),
        ({"limit-width-most": "0,3"}, "Width, mm, at most: Give a number"),
        ({"limit-depth-least": "0.5", "limit-depth-most": "0.1"}, "Depth, mm: The minimum, 0.5, is above"),
    ],
)
def test_invalid_map_limit_is_named_in_figure_and_download(
    authenticated_client, plate, get_page, limits, message
):
    response = get_page(plate, "map/figure/", **limits).json()
    assert response["invalid"] and not response["panels"]
    assert message in response["note"]
    response = authenticated_client.get(f"/thermal/{plate.pk}/map.csv", limits, follow=True)
    assert response.wsgi_request.path == f"/thermal/{plate.pk}/map/"
    assert response.wsgi_request.GET.dict() == limits
    assert message in response.text
