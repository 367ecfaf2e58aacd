"""Server-side behaviour that every form shares: idempotency, failure responses and edit conflicts."""
