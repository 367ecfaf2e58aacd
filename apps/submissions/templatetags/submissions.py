from django import template
from django.contrib.auth.models import User
from django.utils.crypto import salted_hmac

register = template.Library()


@register.simple_tag
def get_draft_namespace(user: User) -> str:
    """Return the prefix of the user's drafts in browser storage. It differs between installations."""
    account = f"{user.pk} {user.date_joined.timestamp()}"
    return salted_hmac("submissions.drafts", account, algorithm="sha256").hexdigest()[:16]
