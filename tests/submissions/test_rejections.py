"""The response to a request that is rejected before its view runs states the cause."""

import pytest
from django.test import Client
from django.urls import reverse

from apps.experiments.models import Experiment
from apps.gallery.forms import MAX_NOTES_LENGTH, NotesForm
from apps.review.forms import MAX_COMMENT_LENGTH
from apps.review.models import Entry
from tests.support.experiment_specs import THREE_RULE_SEARCH_SPEC

pytestmark = pytest.mark.django_db
FETCH_HEADERS = {"X-Requested-With": "fetch"}


def post_notes(client, experiment, notes, **options):
    fields = NotesForm(experiment).initial | {"notes": notes}
    return client.post(reverse("gallery:notes", args=[experiment.pk]), fields, **options)


def build_lines(length, line_break):
    """Return text of `length` characters if each line break counts as one."""
    return f"a{line_break}" * (length // 2 - 1) + "ab"


@pytest.mark.parametrize("line_break", ["\r\n", "\n", "\r"])
def test_line_break_in_notes_counts_as_one_character(authenticated_client, queued_experiment, line_break):
    assert (
        "at most 50000"
        in post_notes(
            authenticated_client, queued_experiment, build_lines(MAX_NOTES_LENGTH, line_break) + "c"
        ).text
    )
    post_notes(authenticated_client, queued_experiment, build_lines(MAX_NOTES_LENGTH, line_break))
    assert Experiment.objects.get().notes == build_lines(MAX_NOTES_LENGTH, "\n")


def test_line_break_in_review_comment_counts_as_one_character(
    authenticated_client, administrator, create_finished_experiment
):
    url = create_finished_experiment(THREE_RULE_SEARCH_SPEC).decisions.get().get_absolute_url()
    authenticated_client.post(
        url, {"verdict": "approved", "comment": build_lines(MAX_COMMENT_LENGTH, "\r\n")}
    )
    assert Entry.objects.latest("pk").comment == build_lines(MAX_COMMENT_LENGTH, "\n")


@pytest.mark.parametrize(
    ("url", "fields", "expected_cause"),
    [
        ("/plans/check/", {"probes": "x" * 3_000_000}, "at most 2,621,440 bytes"),
        ("/tasks/new/", {"equation": "u" * 3_000_000}, "at most 2,621,440 bytes"),
        ("/accounts/sign-in/", {"username": "u" * 3_000_000}, "at most 2,621,440 bytes"),
        ("/thermal/new/submit/", {"materials.name": ["Steel"] * 1001}, "more than 1,000 fields"),
    ],
)
@pytest.mark.parametrize("headers", [{}, FETCH_HEADERS], ids=["page", "script"])
def test_oversized_form_response_states_limit(authenticated_client, url, fields, expected_cause, headers):
    response = authenticated_client.post(url, fields, headers=headers)
    assert response.status_code == 413
    assert expected_cause in (response.json()["detail"] if headers else response.text)


@pytest.mark.parametrize(
    ("referrer", "expected_next"),
    [
        ("http://testserver/experiments/1/?seed=2", "/experiments/1/%3Fseed%3D2"),
        ("http://testserver//elsewhere.invalid/", "/elsewhere.invalid/"),
        ("http://elsewhere.invalid/page/", "/"),
        ("", "/"),
    ],
)
def test_anonymous_post_redirects_to_sign_in_with_referrer_as_next(client, referrer, expected_next):
    response = client.post("/gallery/1/archive/", headers={"Referer": referrer})
    assert response.url == f"{reverse('accounts:login')}?next={expected_next}"


@pytest.mark.parametrize("headers", [FETCH_HEADERS, {"HX-Request": "true"}])
def test_anonymous_script_request_returns_401(client, headers):
    response = client.get(reverse("gallery:queue"), headers=headers)
    assert (response.status_code, response.json()["code"]) == (401, "signed_out")


def test_post_is_rejected_if_page_user_differs(authenticated_client, user):
    response = authenticated_client.post(
        reverse("plans:starter"), headers=FETCH_HEADERS | {"X-Page-User": str(user.pk + 1)}
    )
    assert f"now signed in as {user}" in response.json()["detail"]
    assert not Experiment.objects.exists()


def test_csrf_failure_page_states_cause_and_links_to_form(user):
    client = Client(enforce_csrf_checks=True)
    client.force_login(user)
    headers = {"Referer": "http://testserver/api/tokens/"}
    response = client.post(reverse("tokens"), {"csrfmiddlewaretoken": "a" * 64}, headers=headers)
    assert response.status_code == 403
    assert "earlier sign-in" in response.text and 'href="/api/tokens/">Return' in response.text
