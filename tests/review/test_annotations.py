import pytest
from django.urls import reverse
from playwright.sync_api import expect

from apps.experiments.models import Experiment
from apps.gallery.forms import NotesForm
from apps.review.models import DecisionEvent, FieldChange
from apps.review.review_status import ReviewStatus, compute_review_status, compute_review_statuses
from tests.support.experiment_specs import THREE_RULE_SEARCH_SPEC

pytestmark = pytest.mark.django_db
OLD_TITLE, NEW_TITLE = "Plan search on thin-ring", "Adaptive sampling wins by 25%"


def edit_experiment(client, experiment_id, **fields):
    initial = NotesForm(Experiment.objects.get(pk=experiment_id)).initial
    assert "Saved" in client.post(reverse("gallery:notes", args=[experiment_id]), initial | fields).text


def test_title_change_is_logged_and_shown_beside_approval(
    authenticated_client, admin_client, admin_user, user, decision
):
    decision.append_log_entry(DecisionEvent.APPROVED, admin_user, "Correct.")
    experiment_id = decision.experiment_id
    edit_experiment(authenticated_client, experiment_id, title="Draft")
    edit_experiment(authenticated_client, experiment_id, title=NEW_TITLE)

    urls = ["/gallery/", "/gallery/?view=table", "/admin/review/frozendecision/"]
    for url in [*urls, decision.get_absolute_url(), decision.experiment.get_absolute_url()]:
        text = admin_client.get(url).text
        assert "Approved, then edited" in text and f"Title as reviewed: “{OLD_TITLE}”" in text, url
    (record,) = admin_client.get(f"/api/experiments/{experiment_id}/decisions").json()
    assert record["state"] == "approved"
    assert record["changes_since_verdict"] == [{"field": "title", "old": OLD_TITLE, "new": NEW_TITLE}]
    entry = record["log"][-1]
    assert (entry["event"], entry["reviewer"], entry["self_review"]) == ("edited", user.username, False)
    assert entry["changes"] == [{"field": "title", "old": "Draft", "new": NEW_TITLE}]


def test_notes_and_tags_are_logged_for_every_decision(
    authenticated_client, admin_user, create_finished_experiment
):
    experiment = create_finished_experiment({**THREE_RULE_SEARCH_SPEC, "seeds": [29, 37]})
    first, second = experiment.decisions.all()
    first.append_log_entry(DecisionEvent.APPROVED, admin_user, "Correct.")
    edit_experiment(authenticated_client, experiment.pk, tags="final", notes="A clear win.")
    expected = (FieldChange("tags", "", "final"), FieldChange("notes", "", "A clear win."))
    assert [tuple(decision.log.last().changes) for decision in (first, second)] == [expected, expected]

    second.append_log_entry(DecisionEvent.APPROVED, admin_user, "Correct.")
    assert compute_review_status(second) == ReviewStatus("approved")
    assert compute_review_statuses([experiment])[experiment.pk] == ReviewStatus("approved", changes=expected)


def test_reverted_edit_is_logged_and_unchanged_save_is_not(authenticated_client, admin_user, decision):
    decision.append_log_entry(DecisionEvent.APPROVED, admin_user, "Correct.")
    for title in (NEW_TITLE, OLD_TITLE, OLD_TITLE):
        edit_experiment(authenticated_client, decision.experiment_id, title=title)
    assert decision.log.filter(event=DecisionEvent.EDITED).count() == 2
    assert compute_review_status(decision) == ReviewStatus("approved")


def test_edit_during_review_requires_confirmation(authenticated_client, reviewer_client, decision):
    url = decision.get_absolute_url()
    page = reviewer_client.get(url)
    edit_experiment(authenticated_client, decision.experiment_id, title=NEW_TITLE)
    for expected_state in ("waiting", "approved"):
        shown_entries = page.context["form"]["shown_entries"].value()
        page = reviewer_client.post(
            url, {"verdict": "approved", "comment": "Correct.", "shown_entries": shown_entries}
        )
        assert compute_review_status(decision) == ReviewStatus(expected_state)


def test_saving_title_updates_badge_and_log_in_browser(page, admin_user, decision):
    decision.append_log_entry(DecisionEvent.APPROVED, admin_user, "Correct.")
    page.goto(decision.experiment.get_absolute_url())
    page.get_by_label("Title", exact=True).fill(NEW_TITLE)
    page.locator("#record-save").click()
    expect(page.locator("#review-status")).to_contain_text("Approved, then edited")
    expect(page.locator("#review-log li").last).to_contain_text(NEW_TITLE)
