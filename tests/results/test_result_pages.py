"""The result page of trainings, searches and references."""

import csv
import re

import numpy as np
import pytest
from django.urls import reverse

from apps.engine.problems.experiment_validation import validate_experiment
from apps.engine.studies.reports import ReplicationReport
from apps.experiments import service
from apps.experiments.models import Experiment
from apps.experiments.templatetags.pages import (
    format_optional_number,
    format_relative_error,
)
from tests.support.experiment_specs import (
    LINEAR_1D_TASK,
    THREE_RULE_SEARCH_SPEC,
    TINY_SEARCH_SPEC,
    TINY_TRAIN_SPEC,
)
from tests.support.plate_specs import PARAMETRIC_ROD_SPEC, PROCESS_RANGE_SPEC
from tests.support.result_pages import (
    OVERFLOWING_TASK,
    build_exact_task,
    extract_headline,
    fetch_figure,
    parse_table,
    store_result,
)


def test_race_marks_pruned_plans(authenticated_client, create_finished_experiment):
    experiment = create_finished_experiment({**TINY_SEARCH_SPEC, "race": True})
    plans = experiment.outcome.report["runs"][0]["decision"]["plans"]
    dropped_count = sum(plan["status"] == "dropped" for plan in plans)
    assert (
        dropped_count
        and authenticated_client.get(experiment.get_absolute_url()).text.count("dropped at step")
        == dropped_count
    )
    assert (
        f"The race dropped {dropped_count} of them"
        in authenticated_client.get(experiment.get_absolute_url()).text
    )
    assert "Dropped" in [
        trace["name"]
        for trace in fetch_figure(authenticated_client, experiment, "screening")["panels"][0]["data"]
    ]


def test_diverged_plan_is_marked_and_listed_last(authenticated_client, finished_experiment):
    finished_experiment.outcome.report["runs"][0]["decision"]["plans"][2] |= {
        "status": "diverged",
        "error": None,
        "rank": None,
    }
    finished_experiment.outcome.save()
    page = authenticated_client.get(finished_experiment.get_absolute_url())
    assert page.context["search"]["plans"][-1].index == 2 and page.text.count(">diverged<") == 1
    assert (
        fetch_figure(authenticated_client, finished_experiment, "screening")["note"]
        == "Diverged, and not drawn: 1."
    )


def test_failed_page_shows_the_message_and_only_the_owner_can_retry(
    authenticated_client, finished_experiment, django_user_model
):
    Experiment.objects.update(status="failed", failure="The disk is <full>.")
    assert (
        "The disk is &lt;full&gt;." in authenticated_client.get(finished_experiment.get_absolute_url()).text
    )
    authenticated_client.force_login(django_user_model.objects.create_user("another"))
    for action in ("retry", "cancel"):
        assert (
            authenticated_client.post(reverse(f"results:{action}", args=[finished_experiment.pk])).status_code
            == 403
        )
    authenticated_client.force_login(finished_experiment.owner)
    authenticated_client.post(reverse("results:retry", args=[finished_experiment.pk]))
    assert Experiment.objects.get().status == "queued"


def test_search_page_shows_errors_as_percentages_in_tables_and_figures(
    authenticated_client, create_finished_experiment
):
    experiment = create_finished_experiment(THREE_RULE_SEARCH_SPEC)
    html = authenticated_client.get(experiment.get_absolute_url()).text
    for plan in experiment.outcome.report["runs"][0]["decision"]["plans"]:
        assert f">{format_relative_error(plan['error'], 4)}<" in html
        assert f">{format_optional_number(plan['error'], 4)}<" not in html
    (panel,) = fetch_figure(authenticated_client, experiment, "screening")["panels"]
    assert panel["layout"]["yaxis"]["tickformat"].endswith("p")


def test_reference_page_and_conclusion_format_the_error_equally(
    authenticated_client, create_finished_experiment
):
    experiment = create_finished_experiment(
        {"kind": "reference", "task": {**OVERFLOWING_TASK, "equation": "u_xx = exp(x)"}}
    )
    assert format_relative_error(experiment.error) in experiment.conclusion
    assert (
        f"<dd>{format_relative_error(experiment.error)}</dd>"
        in authenticated_client.get(experiment.get_absolute_url()).text
    )


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"kind": "search", "task": LINEAR_1D_TASK}, "Plan search on u_xx = 0"),
        ({"task": {**LINEAR_1D_TASK, "name": "custom rod"}}, "Training on custom rod"),
        (
            {"task": {**LINEAR_1D_TASK, "equation": "u_xx = " + "x + " * 40 + "1"}},
            f"Training on u_xx = {'x + ' * 13}…",
        ),
        (
            {"kind": "compare", "task": None, "tasks": ["heat", LINEAR_1D_TASK], "methods": ["standard"]},
            "Comparison on heat and u_xx = 0",
        ),
    ],
)
def test_default_title_names_an_unnamed_task_by_its_equation(user, overrides, expected):
    assert (
        service.create_experiment(validate_experiment(TINY_TRAIN_SPEC | overrides), {}, owner=user).title
        == expected
    )


@pytest.mark.parametrize(
    ("title", "expected_name"),
    [("Training on custom", ""), ("Training on u_xx = 0", ""), ("Training on my rod", "Training on my rod")],
)
def test_clone_inherits_only_a_user_entered_title(user, title, expected_name):
    experiment = service.create_experiment(
        validate_experiment(TINY_TRAIN_SPEC | {"task": LINEAR_1D_TASK}), {}, owner=user
    )
    experiment.title = title
    assert service.build_renamed_spec(experiment).name == expected_name


def test_search_of_one_plan_uses_singular_nouns(authenticated_client, create_finished_experiment):
    experiment = create_finished_experiment(
        {**TINY_SEARCH_SPEC, "budget": 1, "search": {"bank": ["uniform"]}}
    )
    assert "among 1 plan" in experiment.conclusion
    assert not re.search(
        r"\b1 (plan|finalist|seed)s", authenticated_client.get(experiment.get_absolute_url()).text
    )


@pytest.mark.parametrize(
    ("task", "probe", "expected"),
    [
        (build_exact_task("x^3", {"x": [0, 1]}), {"x": 0.3}, 0.027),
        (build_exact_task("k x", {"x": [0, 2]}, constants={"k": [1, 100]}), {"x": 0.5, "k": 7}, 3.5),
        (
            {**OVERFLOWING_TASK, "equation": "u_xx = -2"},
            {"x": 0.123},
            0.123 * (1 - 0.123),
        ),
    ],
    ids=["exact", "range", "computed"],
)
def test_probe_table_and_csv_have_the_reference_value(
    authenticated_client, create_finished_experiment, task, probe, expected
):
    experiment = create_finished_experiment({**TINY_TRAIN_SPEC, "task": task, "probes": [probe]})
    response = authenticated_client.get(experiment.get_absolute_url())
    (row,) = response.context["probes"]
    assert row["reference"] == pytest.approx(expected, rel=1e-6)
    assert row["deviation"] == pytest.approx(experiment.outcome.runs[0]["probes"][0] - expected, abs=1e-6)
    assert f">{format_optional_number(expected, 7)}<" in response.text
    export = authenticated_client.get(reverse("gallery:export", args=[experiment.pk, "probes.csv"]))
    (record,) = csv.DictReader(export.getvalue().decode().splitlines())
    assert float(record["reference"]) == row["reference"]


def request_point(client, experiment, **query):
    return client.get(reverse("results:point", args=[experiment.pk]), query)


def test_new_point_is_evaluated_by_the_model_of_the_shown_seed(
    authenticated_client, create_finished_experiment
):
    experiment = create_finished_experiment(
        {**TINY_TRAIN_SPEC, "seeds": [1, 2], "probes": [{"x": 0.5, "y": 0.25}]}
    )
    for run in experiment.outcome.runs:
        model = authenticated_client.get(experiment.get_absolute_url(), {"seed": run["seed"]}).context[
            "point_model"
        ]
        response = request_point(
            authenticated_client, experiment, model=model, **{"at-x": "0.5", "at-y": ".25"}
        )
        assert [point.value for point in response.context["values"]] == pytest.approx(run["probes"], rel=1e-5)


def test_new_point_on_the_plate_has_a_value_for_each_material(
    authenticated_client, create_finished_experiment
):
    experiment = create_finished_experiment(PROCESS_RANGE_SPEC)
    query = {f"at-{name}": value for name, value in PROCESS_RANGE_SPEC["probes"][0].items()}
    values = request_point(authenticated_client, experiment, **query).context["values"]
    expected = [run["probes"][0] for run in experiment.outcome.runs]
    assert [point.value for point in values] == pytest.approx(expected, rel=1e-5)
    assert [bool(point.warnings) for point in values] == [False, True]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"at-x": "1"}, "x: 1 is outside the domain, 0 to 0.001 m"),
        ({"at-t": "0,05"}, "t: Give a number"),
        ({"at-k": ""}, "k: Give a number"),
        ({"at-k": "500"}, "Extrapolated: k = 500"),
    ],
)
def test_new_point_names_an_invalid_or_extrapolated_coordinate(
    authenticated_client, create_finished_experiment, overrides, message
):
    query = {"at-x": "5e-4", "at-t": "0.05", "at-k": "20"} | overrides
    assert (
        message
        in request_point(authenticated_client, create_finished_experiment(PARAMETRIC_ROD_SPEC), **query).text
    )


@pytest.mark.parametrize(
    ("is_accepted", "replicated_verdict", "expected"),
    [
        (False, "better", "Gain over the default plan None nothing better was found"),
        (True, None, "Gain over the default plan Not tested"),
        (
            True,
            "worse",
            "Typical gain over the default plan, on 2 fresh seeds −20.0% worse; −30.0% to −10.0%, p 0.01",
        ),
    ],
)
def test_search_headline_shows_only_replicated_gain(
    authenticated_client, finished_experiment, is_accepted, replicated_verdict, expected
):
    result = finished_experiment.outcome.result
    (run,) = result.searches
    run.anchor, run.gain, run.decision.anchor.accepted = "default", 99.3, is_accepted
    if replicated_verdict:
        statistics = {"gain": -20, "interval": (-30, -10), "p_value": 0.01, "verdict": replicated_verdict}
        errors = {"errors": [0.1, 0.2], "other_errors": [0.1, 0.2]}
        run.replications = [
            ReplicationReport(against="default", seeds=[1, 2], sentence="", **errors, **statistics)
        ]
    store_result(finished_experiment, result)
    Experiment.objects.update(conclusion="")
    headline = extract_headline(authenticated_client.get(finished_experiment.get_absolute_url()).text)
    assert expected in headline
    assert "standard PINN" not in headline and "+99.3%" not in headline


def test_seeds_table_has_the_mean_of_the_conclusion(authenticated_client, create_finished_experiment):
    experiment = create_finished_experiment(
        {**TINY_TRAIN_SPEC, "seeds": [1, 2], "probes": [{"x": 0.5, "y": 0.25}]}
    )
    errors = [run["error"] for run in experiment.outcome.runs]
    _, *seed_rows, mean_row = parse_table(
        authenticated_client.get(experiment.get_absolute_url()).text, "seeds"
    )
    assert [row[1] for row in seed_rows] == list(map(format_relative_error, errors))
    mean = format_relative_error(np.mean(errors))
    assert mean_row[1].startswith(f"{mean} ±") and mean in experiment.conclusion
