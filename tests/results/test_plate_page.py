import re

import numpy as np
import pytest

from apps.engine.studies.reports import LiveProgress
from apps.experiments.models import Experiment, LiveView
from apps.experiments.templatetags.pages import format_optional_number, format_relative_error
from apps.predictions.model_cache import load_predictor
from tests.support.plate_specs import (
    ALPHA_SWEEP_SPEC,
    BASELINE_COMPARISON_SPEC,
    MARKUP_ALLOY_NAME,
    MIXTURE_SEARCH_SPEC,
    PLATE_REFERENCE_SPEC,
    PROCESS_RANGE_SPEC,
    TITANIUM_PROPERTIES,
    decode_typed_array,
)
from tests.support.result_pages import (
    extract_headline,
    fetch_figure,
    list_figure_names,
    parse_methods_table,
    parse_table,
    store_result,
)

REFERENCE_FIGURES = {"temperatures", "histories"}
TRAINING_FIGURES = REFERENCE_FIGURES | {"deviations", "transport", "marginals", "dynamics", "population-loss"}
COMPARISON_FIGURES = TRAINING_FIGURES | {"gains", "cost", "task-errors", "task-gains"}
STATIC_LABEL, FLOW_LABEL = "Static base (domain-informed)", "Flow at alpha 0.6 (domain-informed base)"


@pytest.mark.parametrize(
    ("spec_data", "names", "expected_text"),
    [
        (PROCESS_RANGE_SPEC, TRAINING_FIGURES, "extrapolated in conductivity"),
        (BASELINE_COMPARISON_SPEC, COMPARISON_FIGURES, "Corrected p"),
        (MIXTURE_SEARCH_SPEC, TRAINING_FIGURES | {"screening"}, "was sealed before"),
        (ALPHA_SWEEP_SPEC, COMPARISON_FIGURES | {"sweep"}, "The mixture, swept"),
        (PLATE_REFERENCE_SPEC, REFERENCE_FIGURES, "estimated by refining"),
    ],
    ids=["cfm", "compare", "search", "sweep", "reference"],
)
def test_page_has_the_figures_of_its_kind(
    authenticated_client, create_finished_experiment, spec_data, names, expected_text
):
    experiment = create_finished_experiment(spec_data)
    html = authenticated_client.get(experiment.get_absolute_url()).text
    assert expected_text in html and "conduction only" in html and MARKUP_ALLOY_NAME not in html
    if any(search.replications for search in experiment.outcome.result.searches):
        names = names | {"replication"}
    assert set(list_figure_names(html)) == names
    for name in names:
        for query in {}, {"step": "0", "material": "1", "seed": "2"}, {"step": "x", "method": "?"}:
            response = authenticated_client.get(f"/experiments/{experiment.pk}/figures/{name}/", query)
            assert all(panel["data"] for panel in response.json()["panels"]) and response.json()["panels"]
            assert "NaN" not in re.sub(r'"bdata": "[^"]*"', "", response.text) and "<b>" not in response.text


@pytest.mark.parametrize(("url_name", "name"), [("losses", "population-loss"), ("screening", "screening")])
def test_thermal_url_serves_the_same_figure(authenticated_client, create_finished_experiment, url_name, name):
    experiment = create_finished_experiment(MIXTURE_SEARCH_SPEC)
    figure = authenticated_client.get(f"/thermal/{experiment.pk}/figures/{url_name}/").json()
    assert figure["panels"] and figure == fetch_figure(authenticated_client, experiment, name)


def test_deviation_is_the_model_minus_the_reference(authenticated_client, create_finished_experiment):
    experiment = create_finished_experiment(PROCESS_RANGE_SPEC)
    panels = fetch_figure(authenticated_client, experiment, "temperatures", step="10")["panels"]
    reference, prediction = (panel["data"][0] for panel in panels[:2])
    deviation = fetch_figure(authenticated_client, experiment, "deviations", step="10")["panels"][0]["data"][
        0
    ]
    x, y = decode_typed_array(prediction["x"]), decode_typed_array(prediction["y"])[:, None]
    expected = load_predictor(experiment).predict(
        x=x, y=y, z=3, t=0.2, power=325, speed=8, **TITANIUM_PROPERTIES
    )
    np.testing.assert_allclose(decode_typed_array(prediction["z"]), expected, rtol=1e-4)
    np.testing.assert_allclose(
        decode_typed_array(deviation["z"]), expected - decode_typed_array(reference["z"]), atol=0.1
    )
    assert deviation["zmin"] == -deviation["zmax"]


def test_tables_and_conclusion_have_the_same_mean_over_seeds(
    authenticated_client, create_finished_experiment
):
    experiment = create_finished_experiment(BASELINE_COMPARISON_SPEC)
    response = authenticated_client.get(experiment.get_absolute_url())
    errors = [run["rise_error"] for run in experiment.outcome.runs if run["method"] == "static"]
    mean, deviation = np.mean(errors), np.std(errors, ddof=1)
    expected = f"{format_relative_error(mean)} ± {format_relative_error(deviation, 2)}"
    assert parse_methods_table(response.text)[STATIC_LABEL]["Error on the rise"].endswith(expected)
    assert expected in parse_table(response.text, "errors")[2]
    assert response.context["mean_errors"][1]["rise_error"].mean == pytest.approx(mean)
    assert format_relative_error(mean) in experiment.conclusion


@pytest.mark.parametrize(
    ("verdict", "query", "label", "seed"),
    [
        ("no clear difference", {}, STATIC_LABEL, 1),
        ("better", {}, FLOW_LABEL, 1),
        ("better", {"method": "static-domain-informed", "seed": 2}, STATIC_LABEL, 2),
    ],
)
def test_fields_and_pools_default_to_best_method_with_baseline_fallback(
    authenticated_client, create_finished_experiment, verdict, query, label, seed
):
    experiment = create_finished_experiment(BASELINE_COMPARISON_SPEC)
    result = experiment.outcome.result
    for contrast in result.contrasts:
        contrast.verdict = verdict if contrast.method.startswith("cfm") else "worse"
    store_result(experiment, result)
    panel = fetch_figure(authenticated_client, experiment, "temperatures", **query)["panels"][1]
    assert panel["title"] == f"{label}, seed {seed}: top face"
    html = authenticated_client.get(experiment.get_absolute_url(), query).text
    assert f"{label}, seed {seed} / reference" in html
    keys = [(training.variant.label, training.seed) for training in result.details.trainings]
    (run,) = (run for run in result.details.runs if keys[run.trained] == (label, seed))
    assert parse_table(html, "pools")[1][3].startswith(f"{format_optional_number(run.measures.peak)} /")


def test_sweep_plots_the_table_means_with_alpha_1_as_the_static_base(
    authenticated_client, create_finished_experiment
):
    experiment = create_finished_experiment(ALPHA_SWEEP_SPEC)
    table = parse_methods_table(authenticated_client.get(experiment.get_absolute_url()).text)
    assert table[STATIC_LABEL]["Verdict"] == "the baseline"
    (trace,) = fetch_figure(authenticated_client, experiment, "sweep")["panels"][0]["data"]
    assert trace["x"] == [0.5, 1]
    for row, error in zip(table.values(), trace["y"], strict=True):
        assert row["Error on the rise"].endswith(format_relative_error(error))


@pytest.mark.parametrize(("gain", "outcome"), [(-2.7, "lost"), (2.7, "gained too little")])
def test_page_shows_acceptance_result_of_rejected_mixture(
    authenticated_client, create_finished_experiment, gain, outcome
):
    experiment = create_finished_experiment(MIXTURE_SEARCH_SPEC)
    result = experiment.outcome.result
    test = result.searches[0].decision.anchor
    test.gain, test.accepted = gain, False
    store_result(experiment, result)
    html = authenticated_client.get(experiment.get_absolute_url()).text
    assert parse_table(html, "acceptance-tests")[1][-1] == outcome
    assert "Gain over the static base None" in extract_headline(html)


def test_live_page_shows_the_screened_mixtures(authenticated_client, create_finished_experiment):
    experiment = create_finished_experiment(MIXTURE_SEARCH_SPEC)
    records = experiment.outcome.result.searches[0].decision.plans
    live = LiveProgress(measure="rise_error", plans_total=len(records), plans=records)
    Experiment.objects.update(status="running")
    LiveView.objects.update_or_create(experiment=experiment, defaults={"facts": live.model_dump(mode="json")})
    for path in "", "live/":
        html = authenticated_client.get(experiment.get_absolute_url() + path).text
        assert all(
            record.label in html and format_relative_error(record.error, 4) in html for record in records
        )
    (panel,) = authenticated_client.get(experiment.get_absolute_url() + "live/screening/").json()["panels"]
    assert panel["layout"]["yaxis"]["title"]["text"] == "Error on the rise"
    assert decode_typed_array(panel["data"][0]["y"]) == pytest.approx([record.error for record in records])


def test_page_and_figures_mark_a_diverged_training(authenticated_client, create_finished_experiment):
    experiment = create_finished_experiment(BASELINE_COMPARISON_SPEC)
    report, models = experiment.outcome.report["details"], experiment.outcome.report["models"]
    for run in report["runs"]:
        training = report["trainings"][run["trained"]]
        if (training["variant"]["method"], training["seed"]) == ("static", 1):
            models[:] = [model for model in models if model["file"] != training["model_file"]]
            training["model_file"] = run["errors"] = run["measures"] = None
    experiment.outcome.save()
    query = {"method": "static-domain-informed"}
    html = authenticated_client.get(experiment.get_absolute_url(), query).text
    assert parse_table(html, "errors")[2][4].startswith("1 seed:")
    assert parse_table(html, "pools")[1][0] == "SS 316L diverged"
    names = list_figure_names(html)
    figures = {name: fetch_figure(authenticated_client, experiment, name, **query) for name in names}
    assert "seed 1, diverged and has no field" in figures["temperatures"]["note"]
    assert [name for name in names if not figures[name]["panels"]] == ["deviations"]
