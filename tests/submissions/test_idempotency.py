"""The server executes a form's request once, and gives each duplicate the first response."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.contrib.auth.models import User
from django.db import connection
from django.test import Client
from django.urls import reverse
from django.utils import timezone

from apps.accounts.models import Invitation, Token
from apps.experiments import service
from apps.experiments.models import Experiment
from apps.materials.models import Alloy
from apps.submissions import store
from apps.submissions.concurrency import FILE_REQUEST_QUEUE
from apps.submissions.models import Submission
from tests.support.experiment_specs import TINY_TRAIN_SPEC
from tests.support.form_data import build_post_data

pytestmark = pytest.mark.django_db
KEY_HEADERS = {"Idempotency-Key": "0123456789abcdef"}
PASSWORD = "a long passphrase 42"
ALLOY_FIELDS = {"name": "4140", "density": 7850, "heat_capacity": 470, "conductivity": 42}


def get_csrf_field(client, url):
    token = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', client.get(url).text)[1]
    return {"csrfmiddlewaretoken": token}


@pytest.mark.parametrize(
    ("page_url", "action_url", "fields", "model"),
    [
        ("/", "/plans/starter/", {}, Experiment),
        ("/api/tokens/", "/api/tokens/", {"name": "notebook"}, Token),
        ("/accounts/people/", "/accounts/people/", {"role": "member"}, Invitation),
        ("/thermal/materials/", "/thermal/materials/", ALLOY_FIELDS, Alloy),
    ],
)
def test_duplicate_post_creates_one_row(
    authenticated_client, administrator, page_url, action_url, fields, model
):
    body = fields | get_csrf_field(authenticated_client, page_url)
    first, second = (authenticated_client.post(action_url, body) for _ in range(2))
    assert model.objects.count() == 1
    assert (second.status_code, second.get("Location")) == (first.status_code, first.get("Location"))
    assert second.content == first.content


def test_rerendered_form_is_not_a_duplicate(authenticated_client):
    for _ in range(2):
        authenticated_client.post(reverse("plans:starter"), get_csrf_field(authenticated_client, "/"))
    assert Experiment.objects.count() == 2


def test_deduplication_applies_only_to_latest_request_per_key(authenticated_client, queued_experiment):
    for fields in ({}, {"restore": ""}, {}):
        authenticated_client.post(
            reverse("gallery:archive", args=[queued_experiment.pk]), fields, headers=KEY_HEADERS
        )
    assert Experiment.objects.get().archived


def test_concurrent_duplicates_wait_for_the_first_response(
    transactional_db, authenticated_client, monkeypatch
):
    submit_experiment, original_sleep = service.submit_experiment, store.time.sleep
    is_duplicate_waiting = threading.Event()

    def submit_after_duplicate_arrives(*arguments):
        assert is_duplicate_waiting.wait(30)
        return submit_experiment(*arguments)

    def post_starter(_):
        client = Client()
        client.cookies = authenticated_client.cookies
        try:
            return client.post(reverse("plans:starter"), headers=KEY_HEADERS).url
        finally:
            connection.close()

    monkeypatch.setattr(service, "submit_experiment", submit_after_duplicate_arrives)
    monkeypatch.setattr(
        store.time, "sleep", lambda seconds: (is_duplicate_waiting.set(), original_sleep(seconds))
    )
    with ThreadPoolExecutor(4) as executor:
        urls = list(executor.map(post_starter, range(4)))
    assert urls == [Experiment.objects.get().get_absolute_url()] * 4


def test_duplicate_join_request_signs_in_after_lost_response(administrator):
    url = Invitation(invited_by=administrator).issue_link()
    fields = {"username": "newcomer", "password1": PASSWORD, "password2": PASSWORD}
    Client().post(url, fields, headers=KEY_HEADERS)
    response = Client().post(url, fields, headers=KEY_HEADERS, follow=True)
    assert response.context["user"] == User.objects.get(username="newcomer")


def test_stored_response_is_encrypted_and_private(authenticated_client):
    secret = authenticated_client.post(reverse("tokens"), {"name": "notebook"}, headers=KEY_HEADERS).context[
        "secret"
    ]
    row = Submission.objects.values().get()
    assert secret not in repr(row) and KEY_HEADERS["Idempotency-Key"] not in repr(row)
    assert bytes(row["encrypted_response"]).startswith(b"gAAAAA")  # Fernet's version byte and timestamp.

    authenticated_client.logout()
    assert (
        authenticated_client.post(reverse("tokens"), {"name": "notebook"}, headers=KEY_HEADERS).status_code
        == 302
    )
    authenticated_client.force_login(User.objects.create_user("colleague"))
    response = authenticated_client.post(reverse("tokens"), {"name": "notebook"}, headers=KEY_HEADERS)
    assert response.status_code == 409 and secret not in response.text


def test_request_is_executed_again_after_status_429(authenticated_client, user, monkeypatch):
    monkeypatch.setattr(FILE_REQUEST_QUEUE, "_max_waiting", 0)
    with FILE_REQUEST_QUEUE.acquire_slot(user.pk):
        assert (
            authenticated_client.post(
                reverse("plans:submit"), build_post_data(TINY_TRAIN_SPEC), headers=KEY_HEADERS
            ).status_code
            == 429
        )
    authenticated_client.post(reverse("plans:submit"), build_post_data(TINY_TRAIN_SPEC), headers=KEY_HEADERS)
    assert Experiment.objects.count() == 1


def test_request_is_executed_again_after_exception(authenticated_client, monkeypatch):
    authenticated_client.raise_request_exception = False
    with monkeypatch.context() as patch:
        patch.setattr(service, "submit_experiment", lambda *_: 1 / 0)
        assert authenticated_client.post(reverse("plans:starter"), headers=KEY_HEADERS).status_code == 500
    response = authenticated_client.post(reverse("plans:starter"), headers=KEY_HEADERS)
    assert response.url == Experiment.objects.get().get_absolute_url()


def test_claim_without_response_blocks_duplicates_until_timeout(authenticated_client, monkeypatch):
    authenticated_client.post(reverse("tokens"), {"name": "notebook"}, headers=KEY_HEADERS)
    Token.objects.all().delete()
    Submission.objects.update(encrypted_response=None)
    monkeypatch.setattr(store, "WAIT_TIMEOUT_SECONDS", 0.1)
    assert (
        "still processing"
        in authenticated_client.post(reverse("tokens"), {"name": "notebook"}, headers=KEY_HEADERS).text
    )
    assert not Token.objects.exists()

    Submission.objects.update(created_at=timezone.now() - store.CLAIM_TIMEOUT)
    monkeypatch.undo()
    authenticated_client.post(reverse("tokens"), {"name": "notebook"}, headers=KEY_HEADERS)
    assert Token.objects.count() == 1


@pytest.mark.parametrize(
    "url", ["/plans/check/", "/plans/choices/", "/tasks/preview/", "/thermal/new/review/"]
)
def test_previews_store_nothing(authenticated_client, url):
    assert authenticated_client.post(url, headers=KEY_HEADERS).status_code == 200
    assert not Submission.objects.exists()
