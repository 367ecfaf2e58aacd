import csv
import re
from base64 import b64decode

import numpy as np
import pytest
from django.urls import reverse
from playwright.sync_api import expect

from apps.engine.problems.experiment_validation import validate_experiment
from apps.experiments import service
from apps.experiments.models import Experiment
from apps.gallery.compare.figures import COMPARISON_FIGURE_BUILDERS
from tests.support.browser import assert_page_accessible, wait_for_figures
from tests.support.experiment_specs import THREE_RULE_SEARCH_SPEC, TINY_TRAIN_SPEC, TINY_TRAINING
from tests.support.gallery_specs import (
    GALLERY_MIXTURE_SEARCH_SPEC,
    GALLERY_PLATE_REFERENCE_SPEC,
    INJECTION_TEXT,
    METHOD_COMPARISON_SPEC,
    POISSON_1D_SPEC,
    POISSON_2D_SPEC,
)

pytestmark = pytest.mark.django_db
COMPARE_URL = reverse("gallery:compare")
WIDE_NETWORK_SPEC = {**TINY_TRAIN_SPEC, "seeds": [29, 37], "training": {**TINY_TRAINING, "width": 12}}


def get_figure(client, name, experiments, **query):
    url = reverse("gallery:compare-figure", args=[name])
    return client.get(url, {"id": [experiment.pk for experiment in experiments], **query}).json()


def decode_array(typed_array):
    return np.frombuffer(b64decode(typed_array["bdata"]), typed_array["dtype"])


def test_settings_table_defaults_to_differing_rows(authenticated_client, create_finished_experiment):
    query = {
        "id": [
            create_finished_experiment(TINY_TRAIN_SPEC).pk,
            create_finished_experiment(WIDE_NETWORK_SPEC).pk,
        ]
    }
    values_by_name = {
        row.name: row.values for row in authenticated_client.get(COMPARE_URL, query).context["settings"]
    }
    assert values_by_name == {"seeds": ["[29]", "[29, 37]"], "training.width": ["8", "12"]}
    assert "training.learning_rate" in authenticated_client.get(COMPARE_URL, query | {"all": 1}).text
    table = (
        authenticated_client.get(reverse("gallery:compare-table", args=["csv"]), query).getvalue().decode()
    )
    assert table.splitlines()[0].endswith("seconds,seeds,training.width")


@pytest.mark.parametrize(
    ("constant", "expected"),
    [(-5, "-5"), (-2.5e-7, "-2.5e-07"), ("-1.5e3", "-1500"), ("-5*pi", "'-5*pi"), ("+1+2", "'+1+2")],
)
def test_comparison_csv_keeps_numbers_numeric_and_formulas_inert(
    authenticated_client, user, constant, expected
):
    specs = [
        validate_experiment(
            {**POISSON_1D_SPEC, "name": "-5", "task": {**POISSON_1D_SPEC["task"], "constants": {"a": value}}}
        )
        for value in (constant, 1)
    ]
    query = {"id": [service.create_experiment(spec, {}, owner=user).pk for spec in specs]}
    response = authenticated_client.get(reverse("gallery:compare-table", args=["csv"]), query)
    row, _ = csv.DictReader(response.getvalue().decode().splitlines())
    assert (row["task.constants.a"], row["title"]) == (expected, "'-5")


def test_fields_with_equal_units_share_colour_scale(authenticated_client, create_finished_experiment):
    experiments = [
        create_finished_experiment(TINY_TRAIN_SPEC),
        create_finished_experiment(WIDE_NETWORK_SPEC),
        create_finished_experiment(POISSON_2D_SPEC),
    ]
    first, second, kelvin_trace = (
        panel["data"][0] for panel in get_figure(authenticated_client, "fields", experiments)["panels"]
    )
    all_values = np.concatenate([decode_array(first["z"]), decode_array(second["z"])])
    for trace in (first, second):
        assert (trace["zmin"], trace["zmax"]) == pytest.approx((all_values.min(), all_values.max()))
    assert kelvin_trace["zmax"] == pytest.approx(decode_array(kelvin_trace["z"]).max())
    deviations = [
        panel["data"][0]
        for panel in get_figure(authenticated_client, "deviations", experiments[:2])["panels"]
    ]
    assert len({abs(trace[bound]) for trace in deviations for bound in ("zmin", "zmax")}) == 1


def test_profile_is_sliced_at_requested_position(authenticated_client, create_finished_experiment):
    figure = get_figure(
        authenticated_client,
        "profiles",
        [create_finished_experiment(POISSON_2D_SPEC)],
        along="y",
        **{"at-x": "1.5"},
    )
    reference = figure["panels"][0]["data"][1]
    np.testing.assert_allclose(
        decode_array(reference["y"]), 1.5 + 10 * decode_array(reference["x"]), atol=1e-5
    )
    assert "x = 1.5" in figure["note"]


def test_slice_position_is_ignored_for_axis_with_other_unit(authenticated_client, create_finished_experiment):
    in_metres = {**POISSON_2D_SPEC, "task": {**POISSON_2D_SPEC["task"], "units": {"x": "m"}}}
    experiments = [create_finished_experiment(TINY_TRAIN_SPEC), create_finished_experiment(in_metres)]
    note = get_figure(authenticated_client, "profiles", experiments, along="y", **{"at-x": "0.25"})["note"]
    assert "A: x = 0.25." in note
    assert "B: x = 1 m." in note


def test_run_parameter_selects_displayed_error(authenticated_client, create_finished_experiment):
    experiment = create_finished_experiment(WIDE_NETWORK_SPEC)
    for index, run in enumerate(experiment.outcome.runs):
        response = authenticated_client.get(COMPARE_URL, {"id": experiment.pk, f"run-{experiment.pk}": index})
        assert response.context["rows"][0][0].run.accuracy.error == run["error"]


def test_settings_table_has_resolved_settings(authenticated_client, create_finished_experiment):
    specs = THREE_RULE_SEARCH_SPEC, GALLERY_MIXTURE_SEARCH_SPEC
    query = {"id": [create_finished_experiment(spec_data).pk for spec_data in specs], "all": 1}
    response = authenticated_client.get(COMPARE_URL, query)
    values = {row.name: row.values for row in response.context["settings"]}
    assert values["training.optimizer"][0] == "adam"
    assert values["search.anchor_threshold"] == ["5", "5"]
    assert values["sampling.warm_start_steps"][0] is None and values["sampling.warm_start_steps"][1]
    assert "not on record" not in response.text


def test_settings_table_lists_values_that_vary_by_task(authenticated_client, create_finished_experiment):
    tasks = [
        {**POISSON_1D_SPEC["task"], "name": name, "paper": {"points": count}}
        for name, count in (("a", 16), ("b", 24))
    ]
    spec_data = {"kind": "compare", "recipe": "paper", "tasks": tasks, "methods": ["standard"]}
    experiment = create_finished_experiment({**spec_data, "training": {"width": 8, "steps": 4}})
    rows = authenticated_client.get(COMPARE_URL, {"id": experiment.pk, "all": 1}).context["settings"]
    values = {row.name: row.values for row in rows}
    assert (values["training.points"], values["training.steps"]) == (["a = 16, b = 24"], ["4"])


def test_mixed_kinds_render_with_notes_on_missing_data(
    authenticated_client, create_finished_experiment, user
):
    experiments = [
        create_finished_experiment(spec_data)
        for spec_data in (
            GALLERY_MIXTURE_SEARCH_SPEC,
            GALLERY_PLATE_REFERENCE_SPEC,
            POISSON_1D_SPEC,
            METHOD_COMPARISON_SPEC,
        )
    ]
    experiments.append(service.create_experiment(validate_experiment(TINY_TRAIN_SPEC), {}, owner=user))
    invalid_query = {
        "plane": "section",
        "material": "?",
        "at-t": "nan",
        "at-x": "1e99",
        "along": "q",
        "run-1": "-1",
    }
    assert (
        authenticated_client.get(
            COMPARE_URL, {"id": [experiment.pk for experiment in experiments], **invalid_query}
        ).status_code
        == 200
    )
    figures = {
        name: get_figure(authenticated_client, name, experiments, **invalid_query)
        for name in COMPARISON_FIGURE_BUILDERS
    }
    assert [len(figure["panels"]) for figure in figures.values()] == [1, 2, 1, 4]
    assert figures["fields"]["note"].startswith("C, D, E have no field on a plane")
    assert "SS 316L, y = 1.5 mm, t = 0.05 s" in figures["fields"]["panels"][0]["title"]


def test_excess_and_missing_ids_are_reported(authenticated_client, user):
    ids = [
        service.create_experiment(validate_experiment(TINY_TRAIN_SPEC), {}, owner=user).pk for _ in range(9)
    ]
    response = authenticated_client.get(COMPARE_URL, {"id": ids})
    assert len(response.context["rows"]) == 8 and "1 more was left out" in response.text
    assert (
        "There is no experiment no. 999" in authenticated_client.get(COMPARE_URL, {"id": [ids[0], 999]}).text
    )


def test_search_select_and_compare_in_browser(page, create_finished_experiment):
    narrow, wide, _ = (
        create_finished_experiment({**TINY_TRAIN_SPEC, "name": INJECTION_TEXT}),
        create_finished_experiment(WIDE_NETWORK_SPEC),
        create_finished_experiment(POISSON_2D_SPEC),
    )
    page.goto(narrow.get_absolute_url())
    page.get_by_label("Tags").fill("Narrow")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("Saved", exact=True)).to_be_visible()
    assert Experiment.objects.get(pk=narrow.pk).tags == ["narrow"]

    page.get_by_role("link", name="Gallery").click()
    expect(page.locator(".exhibit img")).to_have_count(3)
    page.get_by_label(f"Compare no. {wide.pk},").check()
    expect(page.get_by_text("1 picked")).to_be_visible()
    page.get_by_role("searchbox").fill("narrow")
    expect(page.locator(".exhibit")).to_have_count(1)
    expect(page).to_have_url(f"/gallery/?q=narrow&id={wide.pk}")
    page.get_by_label(f"Compare no. {narrow.pk},").press("Space")
    expect(page.get_by_text("2 picked")).to_be_visible()
    expect(page.get_by_label(f"Compare no. {narrow.pk},")).to_be_focused()
    assert_page_accessible(page)
    page.get_by_role("button", name="Compare 2").click()

    expect(page.get_by_role("row", name="training.width 12 8")).to_be_visible()
    page.get_by_label("Run of A").select_option("1")
    expect(page.locator("[aria-label='Fields']")).to_have_attribute(
        "data-figure", re.compile(f"run-{wide.pk}=1")
    )
    page.get_by_label("Along y").check()
    page.reload()
    wait_for_figures(page)
    expect(page.get_by_label("Run of A")).to_have_value("1")
    expect(page.locator("[aria-label='Profiles'] .xtitle").first).to_have_text("y")
    expect(page.locator("[aria-label='Fields'] .heatmaplayer image")).to_have_count(2)
    expect(page.locator("[aria-label='Loss curves'] .legendtext").last).to_contain_text(
        "=1+1 <img src=x> %{x}"
    )
    assert_page_accessible(page)
