"""Rendering a task's errors, each with an excerpt that marks its position in the formula."""

import re
from typing import Any

from django import template

from apps.engine.spec.base import truncate_messages
from apps.tasks.forms import TaskForm

register = template.Library()
EXCERPT_CONTEXT_LENGTH = 24


@register.inclusion_tag("tasks/editor.html#error_list")
def render_errors(form: TaskForm, location: str, swap_oob: bool = False) -> dict[str, Any]:
    messages = truncate_messages(form.errors_by_location.get(location, []))
    errors = [(message, _extract_error_excerpt(form, location, message)) for message in messages]
    return {"location": location, "errors": errors, "swap_oob": swap_oob}


def _extract_error_excerpt(form: TaskForm, location: str, message: str) -> tuple[str, str, str] | None:
    """Return the text before, at and after the character position in `message`."""
    match = re.match(r"(?:(.*?): )?At character (\d+):", message)
    if not (match and form.task):
        return None
    if location == "constants":
        text = str(form.task.constants.get(match[1], ""))
    elif location in ("equation", "exact"):
        text = getattr(form.task, location)
    else:
        text = form.get_value(location)
        if "\n" in text:
            return None
    start = int(match[2]) - 1
    token = re.compile(r"\w+|.", re.DOTALL).match(text, start)
    if token is None:
        return None
    return text[:start][-EXCERPT_CONTEXT_LENGTH:], token[0], text[token.end() :][:EXCERPT_CONTEXT_LENGTH]
