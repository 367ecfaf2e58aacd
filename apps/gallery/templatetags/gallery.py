from typing import Any

from django import template
from django.urls import reverse

from apps.engine.studies.formatting import MEASURE_LABELS
from apps.engine.studies.reports import RankingMetric
from apps.experiments.installation import find_write_outage
from apps.experiments.models import Experiment
from apps.experiments.service import can_modify_experiment
from apps.experiments.usage import measure_experiment
from apps.gallery.exports import list_export_options
from apps.gallery.forms import NotesForm

register = template.Library()


@register.inclusion_tag("gallery/panel.html", name="experiment_panel", takes_context=True)
def render_experiment_panel(context: template.RequestContext, experiment: Experiment) -> dict[str, Any]:
    user = context.request.user
    return {
        "experiment": experiment,
        "user": user,
        "form": NotesForm(experiment) if can_modify_experiment(user, experiment) else None,
        "export_options": list_export_options(experiment),
        "usage": measure_experiment(experiment.pk),
    }


@register.inclusion_tag("gallery/experiment_notices.html", name="experiment_notices")
def render_experiment_notices(experiment: Experiment) -> dict[str, Any]:
    return {"experiment": experiment, "missing_files": experiment.find_missing_files()}


@register.inclusion_tag("gallery/outage_notice.html", name="outage_notice", takes_context=True)
def render_outage_notice(context: template.RequestContext) -> dict[str, Any]:
    """Warn of a full or read-only disk, on which pages load but no experiment can start or finish."""
    return {"outage": find_write_outage(), "show_link": context.request.path != reverse("gallery:storage")}


@register.filter("measure_label")
def get_measure_label(measure: RankingMetric) -> str:
    return MEASURE_LABELS[measure]


@register.filter("deletable_by")
def can_delete_all(experiments: list[Experiment], user: Any) -> bool:
    return all(can_modify_experiment(user, experiment) for experiment in experiments)
