"""Claiming a POST request by its idempotency key, and storing its response for duplicates."""

import hashlib
import json
import time
import zlib
from base64 import b64decode, b64encode, urlsafe_b64encode
from contextlib import suppress
from datetime import timedelta

from cryptography.fernet import Fernet
from django.db import IntegrityError, transaction
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils import timezone
from django.utils.crypto import salted_hmac

from apps.submissions.models import Submission

IDEMPOTENCY_KEY_HEADER = "Idempotency-Key"
IDEMPOTENCY_KEY_FIELD = "idempotency_key"
CSRF_FIELD = "csrfmiddlewaretoken"
MASKED_CSRF_TOKEN_LENGTH = 64
SUBMISSION_RETENTION = timedelta(days=7)
ANONYMOUS_RETENTION = timedelta(minutes=10)
"""Short, so that failed sign-ins cannot fill the database."""
CLAIM_TIMEOUT = timedelta(minutes=5)
"""A claim with no response after this long belonged to a server process that died."""
WAIT_TIMEOUT_SECONDS = 20.0
POLL_INTERVAL_SECONDS = 0.05


class SubmissionConflictError(Exception):
    """The request is a duplicate, and the response to the first one cannot be returned."""


def get_idempotency_key(request: HttpRequest) -> str | None:
    """Return the key that the page's script sent, or else the form's CSRF token.

    Django masks the token anew for each rendered page, so it identifies one copy of a form.
    """
    if key := request.headers.get(IDEMPOTENCY_KEY_HEADER) or request.POST.get(IDEMPOTENCY_KEY_FIELD):
        return key
    csrf_token = request.POST.get(CSRF_FIELD, "")
    return csrf_token if len(csrf_token) == MASKED_CSRF_TOKEN_LENGTH else None


def _serialize_request(request: HttpRequest) -> str:
    fields = dict(request.POST.lists())
    for name in (CSRF_FIELD, IDEMPOTENCY_KEY_FIELD):
        fields.pop(name, None)
    files = []
    for field_name, uploads in request.FILES.lists():
        for upload in uploads:
            files.append((field_name, upload.name, hashlib.file_digest(upload, "sha256").hexdigest()))
            upload.seek(0)
    return json.dumps([request.get_full_path(), fields, files], sort_keys=True)


def _compute_hmac(purpose: str, message: str) -> bytes:
    return salted_hmac(f"submissions.{purpose}", message, algorithm="sha256").digest()


def _serialize_response(response: HttpResponse) -> bytes:
    parts = {
        "status": response.status_code,
        "headers": dict(response.headers),
        "cookies": [cookie.OutputString() for cookie in response.cookies.values()],
        "content": b64encode(response.content).decode(),
    }
    return zlib.compress(json.dumps(parts).encode())


def _deserialize_response(data: bytes) -> HttpResponse:
    parts = json.loads(zlib.decompress(data))
    options = {"content": b64decode(parts["content"]), "status": parts["status"], "headers": parts["headers"]}
    location = parts["headers"].get("Location")
    response = HttpResponseRedirect(location, **options) if location else HttpResponse(**options)
    for cookie in parts["cookies"]:
        response.cookies.load(cookie)
    return response


class SubmissionClaim:
    """A lock on executing one request. Requests with an equal key, path and body contend for it."""

    def __init__(self, request: HttpRequest, key: str) -> None:
        identity = json.dumps([key, _serialize_request(request)])
        self.digest = _compute_hmac("request", identity).hex()
        self.key_digest = _compute_hmac("key", key).hex()
        self.user_id = request.user.pk
        self.cipher = Fernet(urlsafe_b64encode(_compute_hmac("cipher", identity)))

    def acquire_claim(self) -> HttpResponse | None:
        """Return None if the caller must execute the request, or else the response to the first one."""
        self._delete_obsolete_rows()
        deadline = time.monotonic() + WAIT_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            submission = self._filter_rows().first()
            if submission is None:
                with suppress(IntegrityError), transaction.atomic():  # A duplicate may insert it first.
                    row = Submission(pk=self.digest, key_digest=self.key_digest, user_id=self.user_id)
                    row.save(force_insert=True)
                    return None
            elif submission.user_id not in (None, self.user_id):
                raise SubmissionConflictError("This form was already submitted by another account.")
            elif submission.encrypted_response is not None:
                return _deserialize_response(self.cipher.decrypt(bytes(submission.encrypted_response)))
            time.sleep(POLL_INTERVAL_SECONDS)
        raise SubmissionConflictError(
            "The server is still processing this form's first submission. Submit it again in a minute."
        )

    def store_response(self, response: HttpResponse) -> None:
        self._filter_rows().update(encrypted_response=self.cipher.encrypt(_serialize_response(response)))

    def release_claim(self) -> None:
        """Let the next duplicate execute the request."""
        self._filter_rows().delete()

    def _filter_rows(self) -> QuerySet[Submission]:
        return Submission.objects.filter(pk=self.digest)

    def _delete_obsolete_rows(self) -> None:
        now = timezone.now()
        expired = Q(created_at__lt=now - SUBMISSION_RETENTION)
        expired |= Q(user_id=None, created_at__lt=now - ANONYMOUS_RETENTION)
        abandoned = Q(pk=self.digest, encrypted_response=None, created_at__lt=now - CLAIM_TIMEOUT)
        # Only a key's latest request has duplicates: "archive, restore, archive" is three requests.
        superseded = Q(key_digest=self.key_digest, encrypted_response__isnull=False)
        superseded &= ~Q(pk=self.digest)
        Submission.objects.filter(expired | abandoned | superseded).delete()
