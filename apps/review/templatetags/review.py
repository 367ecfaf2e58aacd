from typing import Any

from django import template

from apps.engine.spec.plan import format_plan_label
from apps.experiments.models import Experiment
from apps.review.decision_outcomes import load_decision_outcomes
from apps.review.review_status import compute_review_status, compute_review_statuses

register = template.Library()
register.filter("plan_label", format_plan_label)


@register.inclusion_tag("review/badge.html", name="review_badge")
def render_review_badge(experiment: Experiment, out_of_band: bool = False) -> dict[str, Any]:
    """With `out_of_band`, htmx replaces the element that the page already has."""
    status = compute_review_statuses([experiment]).get(experiment.pk)
    return {"review_status": status, "out_of_band": out_of_band}


@register.inclusion_tag("review/log.html", name="review_log", takes_context=True)
def render_review_log(
    context: template.RequestContext, experiment: Experiment, out_of_band: bool = False
) -> dict[str, Any]:
    """Render each frozen decision of `experiment` with its log. Every role may read it."""
    decisions = experiment.decisions.order_by("pk").prefetch_related("log__reviewer")
    missing_digests = load_decision_outcomes(experiment).keys() - {decision.digest for decision in decisions}
    return {
        "user": context.request.user,
        "rows": [(decision, compute_review_status(decision)) for decision in decisions],
        "missing_count": len(missing_digests),
        "out_of_band": out_of_band,
    }
