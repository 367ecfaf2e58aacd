"""The methods table and the gains figure, on errors whose verdicts are known."""

import pytest

from apps.engine.studies.comparison.analysis import ComparedMethod, analyze_cells
from apps.engine.studies.comparison.reports import ComparisonCell
from apps.engine.studies.reports import RunCost
from apps.experiments.templatetags.pages import format_relative_error
from apps.figures.gains import VERDICT_COLOURS
from tests.support.experiment_specs import TINY_TRAIN_SPEC
from tests.support.plate_specs import decode_typed_array
from tests.support.result_pages import (
    extract_headline,
    extract_text,
    fetch_figure,
    parse_methods_table,
    parse_table,
    store_result,
)

COMPARISON_SPEC = {**TINY_TRAIN_SPEC, "kind": "compare", "methods": ["standard"]}
BASELINE_ERRORS = [0.1, 0.2, 0.4]
COST = RunCost(seconds=1, steps=1, stages=1)


def build_cells(method, errors, task="a", **fields):
    return [
        ComparisonCell(
            task=task,
            seed=seed,
            method=method,
            error=error,
            failure="" if error else "NaN",
            cost=COST,
            **fields,
        )
        for seed, error in enumerate(errors)
    ]


@pytest.fixture
def create_comparison(create_finished_experiment):
    """`create_comparison(cells)` stores their analysis. The first cell's method is the baseline."""

    def create_comparison(cells):
        experiment = create_finished_experiment(COMPARISON_SPEC)
        result = experiment.outcome.result
        methods = {
            cell.method: ComparedMethod(cell.method, cell.method, is_search=cell.method == "search")
            for cell in cells
        }
        tasks = {cell.task: result.task.model_copy(update={"name": cell.task}) for cell in cells}
        analysis = analyze_cells(cells, list(methods.values()), list(tasks.values()))
        store_result(experiment, result.model_copy(update={**dict(analysis), "settings": []}))
        return experiment

    return create_comparison


@pytest.fixture
def get_html(authenticated_client):
    return lambda experiment, **query: authenticated_client.get(experiment.get_absolute_url(), query).text


def test_table_and_figure_show_verdict_statistics(authenticated_client, create_comparison, get_html):
    """The ratios 0.4, 0.5 and 0.625 give t = -5.38 and p = 0.033. Holm's correction for two doubles it."""
    errors = [0.04, 0.1, 0.25]
    cells = build_cells("base", BASELINE_ERRORS) + build_cells("one", errors)
    row = parse_methods_table(get_html(create_comparison(cells)))["one"]
    assert (row["Verdict"], row["Corrected p"]) == ("better", "0.033")

    experiment = create_comparison(cells + build_cells("two", errors))
    row = parse_methods_table(get_html(experiment))["one"]
    assert (row["Verdict"], row["Corrected p"]) == ("no clear difference", "0.066")
    assert (row["Typical gain"], row["95% interval"]) == ("+50.0%", "+13.0% to +71.3%")
    interval, marker = fetch_figure(authenticated_client, experiment, "gains")["panels"][0]["data"][:2]
    assert decode_typed_array(marker["x"]) == pytest.approx([50])
    assert decode_typed_array(interval["x"]) == pytest.approx([13.0, 71.3], abs=0.05)
    assert marker["marker"]["color"] not in VERDICT_COLOURS.values()


@pytest.mark.parametrize(
    ("baseline_errors", "errors", "verdict", "failures"),
    [
        (BASELINE_ERRORS, [None, None, None], "failed", "3 of 3"),
        (BASELINE_ERRORS, [0.01, 0.02, None], "fails more often", "1 of 3"),
        ([0.1, None, None], [0.1, 0.2, 0.3], "fails less often", "0"),
        ([None, None, None], [0.1, 0.2, 0.3], "fails less often", "0"),
    ],
)
def test_failure_verdict_is_shown_in_table_and_figure(
    authenticated_client, create_comparison, get_html, baseline_errors, errors, verdict, failures
):
    experiment = create_comparison(build_cells("base", baseline_errors) + build_cells("other", errors))
    table = parse_methods_table(get_html(experiment))
    assert (table["other"]["Verdict"], table["other"]["Failed"]) == (verdict, failures)
    assert table["base"]["Verdict"].startswith("failed") == (not any(baseline_errors))
    (panel,) = fetch_figure(authenticated_client, experiment, "gains")["panels"]
    assert panel["layout"]["yaxis"]["ticktext"] == [f"other: {verdict}"]


def test_page_defaults_to_verdict_basis(authenticated_client, create_comparison, get_html):
    """The search halves the error on U, and doubles it on fresh seeds."""
    cells = build_cells("base", BASELINE_ERRORS, fresh_errors=[0.1])
    experiment = create_comparison(cells + build_cells("search", [0.05, 0.1, 0.2], fresh_errors=[0.2]))
    row = parse_methods_table(get_html(experiment))["search"]
    assert (row["Verdict"], row["Typical gain"]) == ("worse", "−100.0%")
    marker = fetch_figure(authenticated_client, experiment, "gains")["panels"][0]["data"][-1]
    assert decode_typed_array(marker["x"]) == pytest.approx([-100])

    html = get_html(experiment, basis="final")
    row = parse_methods_table(html)["search"]
    assert (row["Verdict"], row["Typical gain"], row["Corrected p"]) == ("not tested", "+50.0%", "–")
    assert "The conclusion rests on fresh seeds" in extract_headline(html)


def test_means_over_shared_tasks_are_labelled(create_comparison, get_html):
    cells = (
        build_cells("base", [0.01]) + build_cells("base", [0.9], task="b") + build_cells("partial", [0.02])
    )
    html = get_html(create_comparison(cells))
    means = [row["Relative L2 error, on shared tasks"] for row in parse_methods_table(html).values()]
    assert means == ["1.00%", "2.00%"]
    assert parse_table(html, "tasks")[2] == ["b", "90.0%", "–"]
    assert "badge good" not in html.partition('id="methods"')[2].partition("</table>")[0]


def test_page_flags_relative_errors_above_one(authenticated_client, create_comparison, get_html):
    experiment = create_comparison(build_cells("base", [1.15]) + build_cells("other", [0.99]))
    means = [row["Relative L2 error"] for row in parse_methods_table(get_html(experiment)).values()]
    assert means == ["worse than zero 115%", "99.0%"]
    assert (
        "worse than predicting zero" in fetch_figure(authenticated_client, experiment, "task-errors")["note"]
    )


def test_format_1_comparison_shows_its_stored_statistics(authenticated_client, create_comparison, get_html):
    experiment = create_comparison(
        build_cells("base", BASELINE_ERRORS) + build_cells("other", [0.04, 0.1, 0.25])
    )
    (contrast,) = experiment.outcome.report["contrasts"]
    del contrast["typical_gain"], contrast["typical_interval"], contrast["corrected_p"]
    experiment.outcome.report["settings"] = []
    experiment.outcome.save()
    html = get_html(experiment)
    assert "0.1.0 wrote this conclusion" in html
    row = parse_methods_table(html)["other"]
    assert (row["Gain of the means"], row["Wilcoxon p"]) == ("+44.3%", "0.25")
    marker = fetch_figure(authenticated_client, experiment, "gains")["panels"][0]["data"][-1]
    assert decode_typed_array(marker["x"]) == pytest.approx([44.29], abs=0.01)


def test_plan_named_like_a_built_in_method_keeps_its_name(create_finished_experiment, get_html):
    methods = [
        "standard",
        "rad",
        {"label": "r3", "plan": ["uniform", "rad", "keep"], "training": {"width": 4}},
    ]
    html = get_html(create_finished_experiment(COMPARISON_SPEC | {"methods": methods}))
    assert list(parse_methods_table(html)) == ["Standard PINN", "RAD", "r3"]
    settings = extract_text(html.partition("Resolved settings")[2].partition("</details>")[0])
    assert "r3 plan uniform → rad → keep training.width 4" in settings
    assert settings.count("training.depth 2") == 1


def test_methods_table_has_the_error_of_the_conclusion(create_finished_experiment, get_html):
    experiment = create_finished_experiment(COMPARISON_SPEC)
    html, percentage = get_html(experiment), format_relative_error(experiment.error)
    assert percentage in experiment.conclusion
    assert parse_methods_table(html)["Standard PINN"]["Relative L2 error"].endswith(percentage)
    assert "1 method on 1 task," in html and "The one run" in html
