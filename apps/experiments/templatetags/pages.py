"""Template tags and filters that all pages share."""

import math
from functools import lru_cache
from typing import Any, TypeGuard

from django import template
from django.urls import reverse
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

from apps.engine.number_format import format_number, format_percentage
from apps.engine.spec.plan import MixtureStep, PlanStep, RuleBlend, SamplingPlan
from apps.engine.spec.rules import SAMPLING_RULES
from apps.engine.studies.formatting import format_count_with_noun, format_p_value

register = template.Library()
register.filter("counted", format_count_with_noun)

MISSING_VALUE_TEXT = "–"
RULE_COLOUR_COUNT = 11
NAVIGATION_URL_NAMES = {
    "New": "plans:new",
    "Plate": "plans:new-plate",
    "Gallery": "gallery:index",
    "Tasks": "problems:index",
    "Materials": "materials:index",
    "Queue": "gallery:queue",
}
STAFF_URL_NAMES = {"Review": "admin:review_frozendecision_changelist"}
BADGE_CLASSES = {
    "done": "good",
    "failed": "bad",
    "running": "info",
    "cancelled": "warn",
    "better": "good",
    "worse": "bad",
    "fails more often": "warn",
    "fails less often": "info",
}
"""By execution status or verdict."""

type TemplateNumber = float | str | None
"""Django passes an empty string for a variable that is missing."""


@register.simple_tag(name="navigation", takes_context=True)
def list_navigation_links(context: template.RequestContext) -> list[dict[str, Any]]:
    path = context.request.path
    url_names = NAVIGATION_URL_NAMES | (STAFF_URL_NAMES if context.request.user.is_staff else {})
    urls = {label: reverse(name) for label, name in url_names.items()}
    matching_urls = (url for url in urls.values() if path == url or (url != "/" and path.startswith(url)))
    current_url = max(matching_urls, key=len, default=None)
    return [{"label": label, "url": url, "current": url == current_url} for label, url in urls.items()]


def _is_finite(value: TemplateNumber) -> TypeGuard[float]:
    return isinstance(value, int | float) and math.isfinite(value)


@register.filter("number")
def format_optional_number(value: TemplateNumber, digits: int = 3) -> str:
    """Format `value` to `digits` significant digits, in scientific notation outside 0.001 to 1e6."""
    return format_number(value, digits) if _is_finite(value) else MISSING_VALUE_TEXT


@register.filter("error")
def format_relative_error(fraction: TemplateNumber, digits: int = 3) -> str:
    return format_percentage(fraction, digits) if _is_finite(fraction) else MISSING_VALUE_TEXT


@register.simple_tag(name="score")
def format_score(value: TemplateNumber, measure: str, digits: int = 3) -> str:
    """Format `value` as a plain number if `measure` is "residual", and otherwise as a percentage."""
    formatter = format_optional_number if measure == "residual" else format_relative_error
    return formatter(value, digits)


@register.filter("percent")
def format_fraction(fraction: TemplateNumber, sign: str = "") -> str:
    """Format `fraction` as a percentage. `sign` is the prefix of a positive one."""
    return (sign if _is_finite(fraction) and fraction > 0 else "") + format_relative_error(fraction)


@register.filter("gain")
def format_signed_gain(percentage: TemplateNumber) -> str:
    if not _is_finite(percentage):
        return MISSING_VALUE_TEXT
    return f"{percentage:+,.1f}%".replace("-", "−") if percentage else "0%"


@register.filter("interval")
def format_gain_range(interval: tuple[float, float] | None) -> str:
    return " to ".join(map(format_signed_gain, interval)) if interval else MISSING_VALUE_TEXT


@register.filter("p_value")
def format_optional_p_value(p_value: TemplateNumber) -> str:
    return format_p_value(p_value) if _is_finite(p_value) else MISSING_VALUE_TEXT


@register.filter("duration")
def format_duration(seconds: TemplateNumber) -> str:
    if not _is_finite(seconds):
        return MISSING_VALUE_TEXT
    if seconds < 9.95:
        return f"{seconds:.1f} s"
    minutes, remaining_seconds = divmod(round(seconds), 60)
    if minutes < 10:
        return f"{minutes} min {remaining_seconds} s" if minutes else f"{remaining_seconds} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    if hours >= 48:
        return f"{seconds / 86_400:,.1f} days"
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"


@register.filter("tone")
def get_badge_class(status: str) -> str:
    return BADGE_CLASSES.get(status, "")


@register.filter("hue")
def get_rule_colour(rule: str) -> str:
    if rule not in SAMPLING_RULES:
        return "var(--line-strong)"
    return f"var(--c{list(SAMPLING_RULES).index(rule) % RULE_COLOUR_COUNT + 1})"


@register.simple_tag(name="rule_chip")
def render_rule_chip(rule: str, prefix: str = "") -> SafeString:
    return format_html(
        '<span class="chip" style="--hue: {}">{}{}</span>', get_rule_colour(rule), prefix, rule
    )


@lru_cache(maxsize=1024)
def _render_step_chips(step: PlanStep | MixtureStep) -> SafeString:
    if isinstance(step, MixtureStep):
        return format_html("{}", step.label)
    if not isinstance(step, RuleBlend):
        return render_rule_chip(step)
    prefixes = (f"{round(100 * weight, 4):g}% " for weight in (step.weight, 1 - step.weight))
    return format_html("{} {}", *map(render_rule_chip, step.blend, prefixes))


@register.simple_tag(name="plan_chips")
def render_plan_chips(plan: SamplingPlan) -> SafeString:
    stages = format_html_join(" ", "<span>{}</span>", ([_render_step_chips(step)] for step in plan))
    return format_html('<span class="plan">{}</span>', stages)
