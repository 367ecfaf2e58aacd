"""Resuming a run after its decision was frozen, in the same or another environment."""

import asyncio
import json
from pathlib import Path

import pytest
from django.db import connection

from apps.engine.compute.inline_executor import InlineExecutor
from apps.engine.execution.records import DirectoryStore
from apps.engine.execution.study_context import StudyContext
from apps.engine.execution.work_units import WorkUnitError
from apps.engine.problems.experiment_validation import validate_experiment
from apps.engine.studies.search.sealing import compute_decision_digest
from apps.engine.studies.study import run_study
from apps.experiments import service
from apps.experiments.models import ExecutionStatus, Experiment, UnitTicket
from apps.review.decision_log import DatabaseDecisionLog
from apps.review.models import DecisionEvent, FrozenDecision
from tests.support.experiment_specs import THREE_RULE_SEARCH_SPEC
from tests.workers.test_queue import create_worker
from workers import claims
from workers.environment import describe_environment
from workers.experiment_attempt import get_package_versions


def resume_experiment(decision, **columns):
    Experiment.objects.update(status=ExecutionStatus.QUEUED, **columns)
    return claims.claim_experiment(decision.experiment_id, create_worker())


def freeze_different_decision(attempt, decision):
    decision_data = json.loads(decision.text) | {"final_seed": 1}
    return DatabaseDecisionLog(attempt.experiment).freeze_decision(
        decision.name, decision_data, compute_decision_digest(decision_data)
    )


@pytest.mark.parametrize(
    ("columns", "change"),
    [
        ({"versions": get_package_versions() | {"pinnweb": "0.0.1"}}, "pinnweb 0.0.1, then "),
        ({"versions": get_package_versions() | {"torch": "2.0.0"}}, "torch 2.0.0, then "),
        ({"environments": {"engine source": ["0123"]}}, "engine source 0123, then "),
        ({"environments": {"processor": ["Z80"]}}, "processor Z80, then "),
        ({"device": "cuda:0, cpu"}, "device cuda:0, cpu"),
    ],
)
def test_changed_environment_resumes_from_frozen_decision(decision, columns, change):
    resume_experiment(decision, **columns)
    for _ in range(2):  # The change is still recorded in a later attempt.
        assert freeze_different_decision(resume_experiment(decision), decision) == json.loads(decision.text)
    assert [entry.event for entry in decision.log.all()] == [
        DecisionEvent.FINAL_SET_READ,
        DecisionEvent.RESUMED,
    ]
    (remark,) = Experiment.objects.get().remarks
    assert change in remark and change in decision.log.last().comment


def test_worker_does_not_claim_units_of_another_release(decision):
    attempt = resume_experiment(decision)
    UnitTicket.objects.create(experiment_id=attempt.experiment_id, key="unit", cost=1)
    Experiment.objects.update(versions=get_package_versions() | {"pinnweb": "0.0.1"})
    assert claims.claim_units(create_worker(), ["gpu"], 1, None) is None
    Experiment.objects.update(versions=get_package_versions() | {"torch": "0.0.1"})
    assert claims.claim_units(create_worker(), ["gpu"], 1, None)


def test_unit_executed_by_another_version_is_environment_change(decision, monkeypatch):
    attempt = resume_experiment(decision)
    UnitTicket.objects.create(experiment_id=attempt.experiment_id, key="unit", cost=1)
    monkeypatch.setattr(claims, "describe_environment", lambda: describe_environment() | {"numpy": "9.0"})
    assert claims.claim_units(create_worker(), ["gpu"], 1, None)
    assert freeze_different_decision(attempt, decision) == json.loads(decision.text)


def test_unchanged_environment_logs_contradiction(decision):
    resume_experiment(decision)
    with pytest.raises(WorkUnitError, match="did not repeat"):
        freeze_different_decision(resume_experiment(decision), decision)
    assert decision.log.last().event == DecisionEvent.CONTRADICTED


def test_resume_rejects_decision_with_invalid_hmac(decision):
    with connection.cursor() as cursor:
        cursor.execute("UPDATE review_frozendecision SET text = replace(text, 'uniform', 'rad')")
    with pytest.raises(WorkUnitError, match="fails its keyed hash"):
        freeze_different_decision(resume_experiment(decision, device="cuda:0"), decision)


def test_resumed_study_evaluates_frozen_plan(tmp_path):
    class PrefrozenDecisionLog:
        def freeze_decision(self, name, decision, digest):
            self.decision = decision | {"plan": ["r3", "rad", "r3"], "plans": decision["plans"][:-1]}
            self.decision["finalists"] = decision["finalists"][:1]
            return self.decision

        def record_final_set_read(self, name):
            pass

    store, decision_log = DirectoryStore(tmp_path), PrefrozenDecisionLog()

    def run_spec(spec_data):
        spec = validate_experiment(spec_data)
        return asyncio.run(run_study(spec, StudyContext(InlineExecutor(store), store, decision_log)))

    (run,) = run_spec(THREE_RULE_SEARCH_SPEC).result.searches
    shared_spec_data = {key: THREE_RULE_SEARCH_SPEC[key] for key in ("task", "recipe", "training")}
    seeds = [run.decision.final_seed]
    (expected,) = run_spec(
        {**shared_spec_data, "kind": "train", "plan": ["r3", "rad", "r3"], "seeds": seeds}
    ).runs
    assert (run.digest, run.accuracy.error) == (
        compute_decision_digest(decision_log.decision),
        expected["error"],
    )


def test_format_1_mixture_search_resumes_from_frozen_decision(
    transactional_db, reviewer_client, unit_store, monkeypatch
):
    row = json.loads(Path(__file__).with_name("format_1_mixture_decision.json").read_text())
    spec_data = json.loads(row["keys_text"])
    experiment = service.create_experiment(validate_experiment(spec_data), {})
    decision = FrozenDecision.objects.create(experiment=experiment, **row)
    attempt = resume_experiment(
        decision, keys=spec_data, versions=get_package_versions() | {"pinnweb": "0.0.1"}
    )
    decision_log = DatabaseDecisionLog(attempt.experiment)
    assert decision_log._compute_statement_digest("plate") == row["statement"]

    # The study calls `decision_log` from its event loop.
    monkeypatch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "1")
    context = StudyContext(InlineExecutor(unit_store), unit_store, decision_log)
    output = asyncio.run(run_study(attempt.experiment.spec, context))
    attempt.mark_done(output)

    (search,) = output.result.searches
    assert (search.digest, [step.alpha for step in search.plan]) == (row["digest"], [0.5])
    assert search.decision.anchor.challenger_error == json.loads(row["text"])["candidate_error"]
    assert [entry.event for entry in decision.log.all()] == [
        DecisionEvent.RESUMED,
        DecisionEvent.FINAL_SET_READ,
    ]
    page = reviewer_client.get(decision.get_absolute_url())
    assert page.context["integrity_errors"] == []
    assert page.context["outcome"].error == search.accuracy.rise_error
    assert "Only the experiment file's keys were frozen" in page.text
