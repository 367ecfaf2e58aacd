"""The gallery's list of experiments as a table."""

from collections import defaultdict

from apps.experiments.models import ExperimentQuerySet, Label, LabelFacet
from apps.gallery.contents.artifacts import ExportTable

FIELDS_BY_HEADING = {
    "no.": "pk",
    "title": "title",
    "kind": "kind",
    "recipe": "recipe",
    "status": "status",
    "owner": "owner__username",
    "error": "error",
    "seconds": "seconds",
    "created": "created_at",
    "headline error": "headline_error",
    "headline measure": "headline_measure",
}
FACETS_BY_HEADING = {"task": LabelFacet.TASK, "materials": LabelFacet.MATERIAL, "tags": LabelFacet.TAG}


def build_listing_table(experiments: ExperimentQuerySet) -> ExportTable:
    labels = defaultdict(list)
    label_rows = Label.objects.filter(experiment__in=experiments).values_list("experiment", "facet", "value")
    for pk, facet, value in label_rows:
        labels[pk, facet].append(value)
    rows = []
    for row in experiments.values(*FIELDS_BY_HEADING.values()):
        row["created_at"] = row["created_at"].isoformat(timespec="seconds")
        label_cells = ("; ".join(labels[row["pk"], facet]) for facet in FACETS_BY_HEADING.values())
        rows.append((*(row[name] for name in FIELDS_BY_HEADING.values()), *label_cells))
    return ExportTable([*FIELDS_BY_HEADING, *FACETS_BY_HEADING], rows)
