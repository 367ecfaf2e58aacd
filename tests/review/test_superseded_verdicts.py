import pytest
from django.contrib.auth.models import User
from django.db import connection

from apps.review.models import DecisionEvent
from apps.review.review_status import compute_review_status
from tests.support.experiment_specs import THREE_RULE_SEARCH_SPEC, TINY_TRAIN_SPEC

pytestmark = pytest.mark.django_db
REJECTION_COMMENT = "The guard's margin is noise"


@pytest.fixture
def first_reviewer():
    return User.objects.create_user("first-reviewer", is_staff=True)


@pytest.fixture
def decisions(create_finished_experiment):
    return list(
        create_finished_experiment({**THREE_RULE_SEARCH_SPEC, "seeds": [29, 37]}).decisions.order_by("pk")
    )


def submit_approval(client, decision, page, **fields):
    """Submit the form of the response `page`, with its hidden field."""
    shown_entries = page.context["form"]["shown_entries"].value() or ""
    fields |= {"verdict": "approved", "comment": "Fine.", "shown_entries": shown_entries}
    return client.post(decision.get_absolute_url(), fields)


def get_states(decisions):
    return [compute_review_status(decision).state for decision in decisions]


@pytest.mark.parametrize("negative_verdict", [DecisionEvent.REJECTED, DecisionEvent.RERUN])
def test_bulk_verdict_requires_confirmation_to_supersede(
    reviewer_client, authenticated_client, first_reviewer, decisions, negative_verdict
):
    first, second = decisions
    first.append_log_entry(negative_verdict, first_reviewer, REJECTION_COMMENT)
    page = reviewer_client.get(second.get_absolute_url())
    warning = submit_approval(reviewer_client, second, page, whole_experiment="on")
    assert all(
        text in warning.text for text in ("Not recorded yet", first.name, "first-reviewer", "margin is noise")
    )
    assert get_states(decisions) == [negative_verdict, "waiting"]

    submit_approval(reviewer_client, second, warning, whole_experiment="on")
    assert get_states(decisions) == ["approved", "approved"]
    member_page = authenticated_client.get(first.experiment.get_absolute_url()).text
    assert "margin is noise" in member_page and member_page.count("Fine.") == 2
    log = authenticated_client.get(f"/api/experiments/{first.experiment_id}/decisions").json()[0]["log"]
    expected = [("final-set-read", None), (negative_verdict, "first-reviewer"), ("approved", "reviewer")]
    assert [(entry["event"], entry["reviewer"]) for entry in log] == expected


def test_concurrent_verdict_requires_confirmation(reviewer_client, first_reviewer, decisions):
    decision = decisions[0]
    stale_page = reviewer_client.get(decision.get_absolute_url())
    decision.append_log_entry(DecisionEvent.REJECTED, first_reviewer, REJECTION_COMMENT)
    assert "Not recorded yet" in submit_approval(reviewer_client, decision, stale_page).text
    assert compute_review_status(decision).state == "rejected"

    current_page = reviewer_client.get(decision.get_absolute_url())
    assert "would supersede" in current_page.text
    submit_approval(reviewer_client, decision, current_page)
    assert compute_review_status(decision).state == "approved"


def test_equal_verdict_requires_no_confirmation(reviewer_client, first_reviewer, decisions):
    decisions[0].append_log_entry(DecisionEvent.APPROVED, first_reviewer, "Sound.")
    page = reviewer_client.get(decisions[1].get_absolute_url())
    submit_approval(reviewer_client, decisions[1], page, whole_experiment="on")
    assert get_states(decisions) == ["approved", "approved"]


def test_gallery_and_api_filter_by_review_state(
    authenticated_client, create_finished_experiment, first_reviewer
):
    create_finished_experiment(TINY_TRAIN_SPEC)
    experiments = {
        state: create_finished_experiment(THREE_RULE_SEARCH_SPEC)
        for state in ("waiting", "approved", "rejected", "rerun", "broken")
    }
    for state, experiment in experiments.items():
        if state != "waiting":
            verdict = DecisionEvent.APPROVED if state == "broken" else DecisionEvent(state)
            experiment.decisions.get().append_log_entry(verdict, first_reviewer, "Read.")
    with connection.cursor() as cursor:
        statement = "UPDATE review_frozendecision SET name = 'changed' WHERE experiment_id = %s"
        cursor.execute(statement, [experiments["broken"].pk])

    for state, experiment in experiments.items():
        page = authenticated_client.get("/gallery/", {"review": state, "kind": "search"})
        assert [row[0] for row in page.context["rows"]] == [experiment]
        assert f'<option value="{state}" selected>' in page.text
        items = authenticated_client.get("/api/experiments", {"review": state}).json()["items"]
        assert [item["id"] for item in items] == [experiment.pk]
    assert authenticated_client.get("/api/experiments", {"review": "unknown"}).status_code == 422
