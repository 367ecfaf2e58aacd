from django.db import models
from django.utils import timezone


class Submission(models.Model):
    """A POST request that has been executed, or is being executed.

    The idempotency key itself is never stored. Without it, the digests reveal nothing about the request
    body and `encrypted_response` cannot be decrypted.
    """

    request_digest = models.CharField(max_length=64, primary_key=True)
    key_digest = models.CharField(max_length=64, db_index=True)
    user_id = models.BigIntegerField(null=True, help_text="Null if the sender was not signed in.")
    created_at = models.DateTimeField(default=timezone.now, db_index=True)
    encrypted_response = models.BinaryField(null=True, help_text="Null while the view is running.")

    exclude_from_backup = True

    def __str__(self) -> str:
        return self.request_digest
