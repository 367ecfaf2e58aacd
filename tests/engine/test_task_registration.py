"""A kind of task that is added to the registry gets the study, the statistics and the pages."""

import html
import math

import pytest

from apps.engine import registry
from apps.engine.formulation.training_setup import FORMULATION_BUILDERS, TASK_SPECS
from apps.engine.inference.predictor import build_predictor
from apps.engine.spec.experiment_file import SPEC_CLASSES
from apps.engine.studies.study import TASK_CLASSES
from tests.support.decay_task import DecayTask

TASK = {"base": "decay", "rate": 2}


@pytest.fixture(autouse=True)
def _register_decay_task(monkeypatch):
    """Do what one more entry in `load_task_classes` does, and reload the tables that derive from it."""
    task_classes = {**registry.load_task_classes(), "decay": DecayTask}
    monkeypatch.setattr(registry, "load_task_classes", lambda: task_classes)
    monkeypatch.setattr(TASK_CLASSES, "data", task_classes)
    for table in (SPEC_CLASSES, TASK_SPECS, FORMULATION_BUILDERS):
        monkeypatch.setattr(table, "data", registry.TABLE_LOADERS[table.name]())


def test_registered_task_trains_model_for_prediction(create_finished_experiment):
    outcome = create_finished_experiment({"kind": "train", "task": TASK}).outcome
    (model,) = outcome.result.models
    assert build_predictor(outcome.read_record(model.file)).predict(t=0.5) == pytest.approx(
        math.exp(-1), abs=0.01
    )
    assert outcome.runs[0]["error"] == model.accuracy.error < 0.02


def test_registered_task_supports_paired_statistics(create_finished_experiment):
    experiment = create_finished_experiment({"kind": "compare", "task": TASK, "seeds": [1, 2, 3, 4]})
    assert "even beats early" in experiment.conclusion


def test_registered_task_supports_sealed_and_replicated_search(create_finished_experiment):
    experiment = create_finished_experiment({"kind": "search", "task": TASK})
    (search,) = experiment.outcome.result.searches
    assert (search.plan, search.replications[0].verdict) == (("even",), "better")
    assert experiment.decisions.get().digest == search.digest


@pytest.mark.parametrize("kind", ["train", "search", "compare"])
def test_registered_task_supports_pages_and_exports(create_finished_experiment, authenticated_client, kind):
    experiment = create_finished_experiment({"kind": kind, "task": TASK})
    assert html.escape(experiment.conclusion) in authenticated_client.get(experiment.get_absolute_url()).text
    assert authenticated_client.get("/gallery/").status_code == 200
    comparison_query = {"id": [experiment.pk, create_finished_experiment({"kind": kind, "task": TASK}).pk]}
    assert len(authenticated_client.get("/gallery/compare/", comparison_query).context["ranking"].rows) == 2
    assert authenticated_client.get(f"/api/experiments/{experiment.pk}/exports/bundle.zip").status_code == 200
