import pytest
from django.urls import reverse
from plotly.graph_objects import Figure

from apps.figures.figure_context import ResultFigure
from apps.figures.plotly_builders import build_figure, build_panel
from apps.figures.registry import RESULT_FIGURES
from tests.support.experiment_specs import TINY_SEARCH_SPEC, TINY_TRAIN_SPEC
from tests.support.plate_specs import PLATE_REFERENCE_SPEC, PROCESS_RANGE_SPEC
from tests.support.result_pages import OVERFLOWING_TASK, build_exact_task, fetch_figure, list_figure_names

TRAINING_FIGURES = {"solution", "points", "losses"}
SINGLE_METHOD_FIGURES = {"cost", "task-errors"}
DIVERGING_METHOD = {"label": "wild", "method": "rad", "training": {"learning_rate": 1e6}}


def build_steps_figure(context):
    return build_figure(build_panel([{"type": "bar", "y": [run.steps for run in context.result.runs]}]))


@pytest.mark.parametrize(
    ("spec_data", "is_shown"),
    [(TINY_TRAIN_SPEC, True), (PROCESS_RANGE_SPEC, True), (PLATE_REFERENCE_SPEC, False)],
)
def test_registered_figure_is_on_the_pages_that_satisfy_its_predicate(
    authenticated_client, create_finished_experiment, monkeypatch, spec_data, is_shown
):
    figure = ResultFigure(build_steps_figure, "Steps taken", lambda context: context.result.runs)
    monkeypatch.setitem(RESULT_FIGURES, "steps", figure)
    experiment = create_finished_experiment(spec_data)
    html = authenticated_client.get(experiment.get_absolute_url()).text
    assert ("steps" in list_figure_names(html)) == ("Steps taken" in html) == is_shown
    values = [
        panel["data"][0]["y"] for panel in fetch_figure(authenticated_client, experiment, "steps")["panels"]
    ]
    assert values == ([[experiment.outcome.result.runs[0].steps]] if is_shown else [])


def test_unknown_figure_is_not_found(authenticated_client, finished_experiment):
    assert (
        authenticated_client.get(reverse("results:figure", args=[finished_experiment.pk, "x"])).status_code
        == 404
    )


@pytest.mark.parametrize(
    ("overrides", "expected_names"),
    [
        (TINY_SEARCH_SPEC, TRAINING_FIGURES | {"screening"}),
        ({"seeds": [1, 2], "probes": [{"x": 0.5, "y": 0.25}]}, TRAINING_FIGURES),
        ({"recipe": "accurate"}, TRAINING_FIGURES),
        ({"task": build_exact_task("x^3", {"x": [0, 1]})}, TRAINING_FIGURES),
        ({"task": build_exact_task("t x y z", {axis: [0, 1] for axis in "xyzt"})}, TRAINING_FIGURES),
        ({"kind": "reference", "task": "heat", "probes": [{"x": 0, "t": 1}], "training": {}}, {"solution"}),
        ({"kind": "compare", "methods": ["standard"]}, SINGLE_METHOD_FIGURES),
        (
            {"kind": "compare", "task": OVERFLOWING_TASK, "methods": ["standard", DIVERGING_METHOD]},
            SINGLE_METHOD_FIGURES | {"gains", "task-gains"},
        ),
    ],
)
def test_applicable_figures_are_valid_and_inapplicable_are_empty(
    authenticated_client, create_finished_experiment, overrides, expected_names
):
    experiment = create_finished_experiment(TINY_TRAIN_SPEC | overrides)
    html = authenticated_client.get(experiment.get_absolute_url(), {"seed": "junk", "basis": "junk"}).text
    assert set(list_figure_names(html)) == expected_names
    for name in RESULT_FIGURES:
        figure = fetch_figure(authenticated_client, experiment, name, view="q", **{"at-t": "-1"})
        assert bool(figure["panels"]) == (name in expected_names)
        assert figure["panels"] or "has no data" in figure["note"]
        for panel in figure["panels"]:
            panel["layout"].pop("aspect", None)
            Figure(panel["data"], panel["layout"])
