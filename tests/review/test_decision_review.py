import json

import pytest
from django.contrib.auth.models import User
from django.db import connection
from django.db.models import ProtectedError
from django.urls import reverse
from django.utils.html import escape
from playwright.sync_api import expect

from apps.engine.execution.work_units import WorkUnitError
from apps.engine.spec.builtin_tasks import BUILTIN_TASKS
from apps.engine.spec.plan import format_plan_label
from apps.engine.studies.search.sealing import compute_decision_digest
from apps.experiments.models import Experiment
from apps.review.decision_log import DatabaseDecisionLog
from apps.review.models import DecisionEvent, Entry, FrozenDecision
from apps.review.sealed_model import ImmutableRowError
from tests.support.browser import assert_page_accessible
from tests.support.experiment_specs import THREE_RULE_SEARCH_SPEC
from tests.support.gallery_specs import GALLERY_MIXTURE_SEARCH_SPEC, INJECTION_TEXT, METHOD_COMPARISON_SPEC

pytestmark = pytest.mark.django_db
QUEUE_URL = reverse("admin:review_frozendecision_changelist")


def submit_review(client, decision, verdict, comment="Read it all.", **fields):
    return client.post(decision.get_absolute_url(), {"verdict": verdict, "comment": comment, **fields})


def get_gallery_status(client):
    return client.get(reverse("gallery:index")).context["rows"][0][2].label


def list_events(decision):
    return list(Entry.objects.filter(decision=decision).values_list("event", flat=True))


def execute_sql(statement, *values):
    with connection.cursor() as cursor:
        cursor.execute(statement, values)


def test_repeated_freeze_is_idempotent(decision):
    original_rows = [list(model.objects.values()) for model in (FrozenDecision, Entry)]
    decision_log = DatabaseDecisionLog(decision.experiment)
    decision_log.freeze_decision(decision.name, json.loads(decision.text), decision.digest)
    decision_log.record_final_set_read(decision.name)
    assert [list(model.objects.values()) for model in (FrozenDecision, Entry)] == original_rows


def test_conflicting_freeze_raises_and_logs_once(decision):
    conflicting = json.loads(decision.text) | {"plan": ["r3"] * 3, "final_seed": 1}
    for _ in range(2):
        with pytest.raises(WorkUnitError, match="never replaced"):
            DatabaseDecisionLog(decision.experiment).freeze_decision(
                decision.name, conflicting, compute_decision_digest(conflicting)
            )
    assert FrozenDecision.objects.get().text == decision.text
    assert list_events(decision) == [DecisionEvent.FINAL_SET_READ, DecisionEvent.CONTRADICTED]


def test_sealed_rows_reject_updates_and_deletions(reviewer_client, decision):
    submit_review(reviewer_client, decision, "approved")
    for model in (FrozenDecision, Entry):
        row, rows = model.objects.last(), model.objects.all()
        for modify in (row.save, row.delete, rows.delete, decision.log.all().delete, rows.update):
            with pytest.raises(ImmutableRowError):
                modify()
    for referenced in (Experiment.objects.all(), *User.objects.all()):
        with pytest.raises(ProtectedError):
            referenced.delete()


def test_admin_cannot_modify_decisions(admin_client, decision):
    original_rows = list(FrozenDecision.objects.values())
    admin_client.post(
        QUEUE_URL, {"action": "delete_selected", "_selected_action": decision.pk, "post": "yes"}
    )
    submit_review(admin_client, decision, "approved", text="{}", digest="0")
    for url in (
        f"{QUEUE_URL}add/",
        f"{QUEUE_URL}{decision.pk}/delete/",
        "/admin/auth/user/",
        "/admin/login/",
    ):
        assert admin_client.post(url, {"post": "yes"}).status_code == 404
    assert list(FrozenDecision.objects.values()) == original_rows


def test_review_page_shows_selection_and_replication(reviewer_client, create_finished_experiment):
    experiment = create_finished_experiment({**THREE_RULE_SEARCH_SPEC, "replicate": 2})
    (run,) = experiment.outcome.result.searches
    response = reviewer_client.get(experiment.decisions.get().get_absolute_url())
    assert response.context["selection"] == run.decision
    assert [finalist for _, finalist in response.context["score_rows"]] == run.decision.finalists
    assert response.context["read_delay"] > 0
    expected_texts = [run.digest, run.replications[0].sentence, "Guard", "replicate = 2", "Hash verifies"]
    expected_texts += run.decision.shortlist
    assert [text for text in expected_texts if escape(text) not in response.text] == []


def test_mixture_search_shows_replication(reviewer_client, create_finished_experiment):
    experiment = create_finished_experiment({**GALLERY_MIXTURE_SEARCH_SPEC, "replicate": 2})
    (run,) = experiment.outcome.result.searches
    response = reviewer_client.get(experiment.decisions.get().get_absolute_url())
    assert response.context["outcome"].verdict == run.replications[0].verdict
    assert escape(run.replications[0].sentence) in response.text
    assert len(response.context["score_rows"]) == len(run.decision.plans)
    assert "Guard" not in response.text


def test_frozen_settings_include_recipe_defaults(reviewer_client, decision):
    response = reviewer_client.get(decision.get_absolute_url())
    settings = dict(response.context["settings"])
    training = decision.experiment.outcome.result.settings[0].training
    assert "learning_rate" not in decision.keys_text
    assert f"training.phases[0].learning_rate = {training.phases[0].learning_rate}" in response.text
    assert f"training.boundary_weight = {training.boundary_weight}" in response.text
    assert (settings["search.guard_threshold"], settings["search.anchor_threshold"]) == ("5.0", "5.0")


@pytest.mark.parametrize("spec_data", [METHOD_COMPARISON_SPEC, GALLERY_MIXTURE_SEARCH_SPEC])
def test_review_page_shows_outcome_of_comparison_and_mixture_search(
    reviewer_client, create_finished_experiment, spec_data
):
    context = reviewer_client.get(
        create_finished_experiment(spec_data).decisions.get().get_absolute_url()
    ).context
    assert context["integrity_errors"] == []
    assert format_plan_label(context["selection"].plan) == context["outcome"].label
    assert context["outcome"].baseline_error > 0


def test_related_searches_name_each_decision_of_a_comparison(reviewer_client, create_finished_experiment):
    decision, other = create_finished_experiment(
        {**METHOD_COMPARISON_SPEC, "seeds": [29, 37]}
    ).decisions.all()
    assert f"· {other.name}</span>" in reviewer_client.get(decision.get_absolute_url()).text


def test_related_searches_include_renamed_and_archived(reviewer_client, decision, create_finished_experiment):
    task_data = BUILTIN_TASKS["thin-ring"].task.model_dump(mode="json") | {"name": "something new"}
    renamed = create_finished_experiment({**THREE_RULE_SEARCH_SPEC, "task": task_data, "seeds": [37]})
    create_finished_experiment({**THREE_RULE_SEARCH_SPEC, "task": "edge-strip"})
    Experiment.objects.update(archived=True)
    context = reviewer_client.get(decision.get_absolute_url()).context
    assert [search.decision.experiment for search in context["searches"]] == [decision.experiment, renamed]
    assert context["rank"] == 1 + (renamed.error < decision.experiment.error)


def test_last_verdict_sets_status_and_log_keeps_all(reviewer_client, authenticated_client, decision):
    assert get_gallery_status(authenticated_client) == "Awaiting review"
    assert "required" in submit_review(reviewer_client, decision, "approved", comment=" ").text
    for verdict, label in (("rerun", "Rerun requested"), ("rejected", "Rejected"), ("approved", "Approved")):
        submit_review(reviewer_client, decision, verdict, comment=f"Because of {verdict}")
        assert get_gallery_status(authenticated_client) == label
        assert len(reviewer_client.get(QUEUE_URL, {"verdict": verdict}).context["rows"]) == 1
    assert reviewer_client.get(QUEUE_URL, {"verdict": "waiting"}).context["rows"] == []
    assert reviewer_client.get(QUEUE_URL, {"e": 1, "no-such-filter": 1}).url == QUEUE_URL
    assert submit_review(authenticated_client, decision, "rejected").status_code == 403
    assert list_events(decision) == ["final-set-read", "rerun", "rejected", "approved"]
    assert "Because of approved" in authenticated_client.get(decision.experiment.get_absolute_url()).text


def test_experiment_status_is_most_severe_decision_status(reviewer_client, create_finished_experiment):
    first, second = create_finished_experiment({**THREE_RULE_SEARCH_SPEC, "seeds": [29, 37]}).decisions.all()
    submit_review(reviewer_client, first, "approved")
    assert get_gallery_status(reviewer_client) == "Awaiting review"
    submit_review(reviewer_client, second, "approved", whole_experiment="on")
    assert get_gallery_status(reviewer_client) == "Approved"
    assert list_events(first).count("approved") == 2


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE review_frozendecision SET text = 'not a decision', keys_text = ''",
        "UPDATE review_frozendecision SET text = replace(text, '5.0', '1.0')",
        "UPDATE review_frozendecision SET keys_text = replace(keys_text, '29', '30')",
        "UPDATE review_frozendecision SET frozen_at = '2020-01-01 00:00:00'",
        "UPDATE review_entry SET event = 'approved' WHERE event = 'rejected'",
        "UPDATE review_entry SET at = '2040-01-01 00:00:00' WHERE event = 'final-set-read'",
        "DELETE FROM review_entry WHERE event = 'rejected'",
    ],
)
def test_modified_row_fails_hmac_check(reviewer_client, decision, statement):
    submit_review(reviewer_client, decision, "rejected")
    submit_review(reviewer_client, decision, "approved")
    execute_sql(statement)
    assert get_gallery_status(reviewer_client) == "Fails its hash"
    assert "Fails its hash" in reviewer_client.get(QUEUE_URL).text
    assert "cannot be approved" in submit_review(reviewer_client, decision, "approved").text


def test_modified_text_with_matching_digest_fails_hmac_check(reviewer_client, decision):
    modified = json.loads(decision.text) | {"final_seed": 1}
    execute_sql(
        "UPDATE review_frozendecision SET text = %s, digest = %s",
        json.dumps(modified),
        compute_decision_digest(modified),
    )
    assert "fails its keyed hash" in reviewer_client.get(decision.get_absolute_url()).text


def test_deleted_decision_and_modified_keys_are_reported(reviewer_client, decision):
    Experiment.objects.update(keys=decision.experiment.keys | {"seeds": [30]})
    assert "settings were changed" in reviewer_client.get(decision.get_absolute_url()).text
    execute_sql("DELETE FROM review_entry")
    execute_sql("DELETE FROM review_frozendecision")
    assert "missing from the database" in reviewer_client.get(decision.experiment.get_absolute_url()).text


def test_review_workflow_in_browser(page, user, decision):
    User.objects.filter(pk=user.pk).update(is_staff=True)
    page.goto("/gallery/")
    page.get_by_role("link", name="Review", exact=True).click()
    assert_page_accessible(page)
    page.get_by_role("link", name=decision.name).click()
    expect(page.get_by_text("Hash verifies")).to_be_visible()
    page.get_by_label("Approve").check()
    page.get_by_label("Comment").fill(INJECTION_TEXT)
    page.get_by_role("button", name="Add to the log").click()
    expect(page.locator(".log li").last).to_contain_text(f"Approved by {user} self-review")
    expect(page.locator(".log li").last).to_contain_text(INJECTION_TEXT)
    assert_page_accessible(page)
    page.get_by_role("link", name="Gallery").click()
    expect(page.locator(".exhibit")).to_contain_text("Approved (self-review)")
