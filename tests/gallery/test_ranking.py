import csv

import numpy as np
import pytest
from django.urls import reverse
from scipy import stats

from tests.support.experiment_specs import THREE_RULE_SEARCH_SPEC, TINY_TRAIN_SPEC, TINY_TRAINING
from tests.support.gallery_specs import (
    METHOD_COMPARISON_SPEC,
    PLATE_COMPARISON_SPEC,
    POISSON_1D_SPEC,
    POISSON_2D_SPEC,
    build_upload_spec,
)

pytestmark = pytest.mark.django_db
THREE_SEED_SPEC = {**TINY_TRAIN_SPEC, "seeds": [1, 2, 3]}


@pytest.fixture
def get_comparison(authenticated_client):
    def get_comparison(*experiments, **query):
        query["id"] = [experiment.pk for experiment in experiments]
        return authenticated_client.get(reverse("gallery:compare"), query)

    return get_comparison


@pytest.fixture
def create_training(create_finished_experiment):
    """`create_training(errors, seeds)` stores a three-seed training whose cells have these errors."""

    def create_training(errors, seeds=(1, 2, 3)):
        experiment = create_finished_experiment(THREE_SEED_SPEC)
        report = experiment.outcome.report
        for cell, error, seed in zip(report["cells"], errors, seeds, strict=True):
            cell |= {
                "error": error,
                "rise_error": error,
                "seed": seed,
                "failure": "" if error else "Diverged.",
            }
        experiment.outcome.save()
        return experiment

    return create_training


def build_upload(offset):
    return "".join(["x,u\n", *(f"{x},{x * x + offset}\n" for x in np.linspace(0, 2, 120))]).encode()


def test_rank_uses_all_seeds(authenticated_client, get_comparison, create_training):
    errors = [[0.30, 0.32, 0.34], [0.20, 0.21, 0.23], [0.05, 0.50, 0.60], [0.50, 0.60, 0.70]]
    experiments = [create_training(values) for values in errors]
    response = get_comparison(*experiments)
    ranking = response.context["ranking"]
    assert [row.method.letter for row in ranking.rows] == ["B", "A", "C", "D"]
    assert "On thin-ring, over 3 seeds, B beats A, with a mean error of 21.3%." in response.text
    expected_p = 3 * stats.ttest_rel(np.log(errors[1]), np.log(errors[0])).pvalue
    assert ranking.rows[0].contrast.corrected_p == pytest.approx(expected_p)

    query = {"id": [experiment.pk for experiment in experiments]}
    table = authenticated_client.get(reverse("gallery:compare-table", args=["csv"]), query).getvalue()
    records = list(csv.DictReader(table.decode().splitlines()))
    assert [record["rank"] for record in records] == ["2", "1", "3", "4"]
    assert (records[1]["verdict"], float(records[1]["corrected p"])) == ("better", pytest.approx(expected_p))


@pytest.mark.parametrize("seeds", [(4, 5, 6), (3, 4, 5)])
def test_different_seeds_use_unpaired_test(get_comparison, create_training, seeds):
    errors = [0.30, 0.32, 0.34], [0.20, 0.21, 0.23]
    response = get_comparison(create_training(errors[0]), create_training(errors[1], seeds))
    assert "over 3 seeds each, B beats A" in response.text and "unpaired" in response.text
    expected_p = stats.ttest_ind(*np.log(errors), equal_var=False).pvalue
    assert response.context["ranking"].rows[0].contrast.corrected_p == pytest.approx(expected_p)


def test_experiment_with_failed_seed_ranks_last(get_comparison, create_training):
    response = get_comparison(create_training([0.3, 0.4, 0.5]), create_training([0.1, None, 0.1]))
    last = response.context["ranking"].rows[-1]
    assert (last.method.letter, last.contrast.verdict) == ("B", "fails more often")
    assert "1 failed" in response.text


def test_single_seed_ranking_reports_no_best_method(get_comparison, create_finished_experiment):
    wide_spec = {**TINY_TRAIN_SPEC, "training": {**TINY_TRAINING, "width": 12}}
    ranking = get_comparison(*map(create_finished_experiment, (TINY_TRAIN_SPEC, wide_spec))).context[
        "ranking"
    ]
    assert ranking.analysis.winner is None and len(ranking.rows) == 2


def test_other_task_is_excluded_from_ranking(get_comparison, create_training, create_finished_experiment):
    other, first, second = (
        create_finished_experiment(POISSON_2D_SPEC),
        create_training([0.3] * 3),
        create_training([0.2] * 3),
    )
    response = get_comparison(other, first, second)
    assert [row.method.letter for row in response.context["ranking"].rows] == ["C", "B"]
    assert "A is not ranked with B: its task or its reference data differ." in response.text
    response = get_comparison(other, first)
    assert not response.context["ranking"].rows and "their errors are not ranked" in response.text


def test_search_verdict_requires_fresh_seeds(get_comparison, create_finished_experiment):
    searches = [
        create_finished_experiment({**THREE_RULE_SEARCH_SPEC, "replicate": count}) for count in (2, 3)
    ]
    analysis = get_comparison(*searches).context["ranking"].analysis
    assert (analysis.basis, analysis.baseline_contrasts["B"].verdict) == ("fresh", "no clear difference")
    analysis = (
        get_comparison(create_finished_experiment(TINY_TRAIN_SPEC), searches[0]).context["ranking"].analysis
    )
    assert (analysis.basis, analysis.baseline_contrasts["B"].verdict) == ("final", "not tested")


def test_method_comparison_is_ranked_by_selected_method(get_comparison, create_finished_experiment):
    training, comparison = map(create_finished_experiment, (TINY_TRAIN_SPEC, METHOD_COMPARISON_SPEC))
    for index, method in enumerate(comparison.outcome.result.methods):
        ranking = get_comparison(training, comparison, **{f"run-{comparison.pk}": index}).context["ranking"]
        summary = ranking.analysis.get_method("B")
        assert (summary.title, summary.errors["final"]) == (f"B ({method.title})", method.errors["final"])


def test_uploads_are_compared_by_content(get_comparison, create_finished_experiment):
    original, changed, renamed = (
        create_finished_experiment(build_upload_spec(name), uploads={name: build_upload(offset)})
        for name, offset in (("rod.csv", 0), ("rod.csv", 0.01), ("copy.csv", 0))
    )
    context = get_comparison(original, changed).context
    assert not context["ranking"].rows
    assert [row.name for row in context["settings"]] == ["task content", "upload content"]
    context = get_comparison(original, renamed).context
    assert len(context["ranking"].rows) == 2
    assert [row.name for row in context["settings"]] == ["task.reference"]


def test_whole_file_is_not_ranked_with_set_u(get_comparison, create_finished_experiment):
    spec_data, uploads = build_upload_spec("rod.csv"), {"rod.csv": build_upload(0)}
    training = create_finished_experiment(spec_data, uploads=uploads)
    search = create_finished_experiment(
        {**THREE_RULE_SEARCH_SPEC, "task": spec_data["task"]}, uploads=uploads
    )
    response = get_comparison(training, search)
    assert not response.context["ranking"].rows
    assert "it is tested on set U, and A on the whole file" in response.text


def test_renamed_task_is_ranked_with_original(get_comparison, create_finished_experiment):
    renamed = {**POISSON_1D_SPEC, "task": {**POISSON_1D_SPEC["task"], "name": "rod"}}
    ranking = get_comparison(*map(create_finished_experiment, (POISSON_1D_SPEC, renamed))).context["ranking"]
    assert [row.statistics.count for row in ranking.rows] == [1, 1]


def test_plates_are_ranked_by_rise_error_on_equal_materials(get_comparison, create_finished_experiment):
    first, second = (create_finished_experiment(PLATE_COMPARISON_SPEC) for _ in range(2))
    response = get_comparison(first, second)
    assert "Mean error on the rise" in response.text
    means = [row.statistics.mean for row in response.context["ranking"].rows]
    assert means == [second.outcome.runs[0]["rise_error"]] * 2

    second.keys["materials"][0]["conductivity"] *= 2
    second.save(update_fields=["keys"])
    response = get_comparison(first, second)
    assert not response.context["ranking"].rows and "other materials" in response.text


def test_plate_on_graded_nodes_is_not_ranked_with_even_grid(get_comparison, create_finished_experiment):
    even, graded = (create_finished_experiment(PLATE_COMPARISON_SPEC) for _ in range(2))
    graded.outcome.report["tasks"][0]["test_set"] = "nodes graded toward the beam"
    graded.outcome.save()
    assert "on nodes graded toward the beam, and A on the even grid" in get_comparison(even, graded).text
