"""The gallery's query parameters: filters, sort order and view."""

import re
from typing import Any, get_args

from django import forms
from django.contrib.auth.models import User
from django.db.models import Count, F, Q
from django.http import QueryDict

from apps.engine.spec.experiment_base import ExperimentKind
from apps.experiments.models import ExecutionStatus, Experiment, ExperimentQuerySet, Label, LabelFacet
from apps.review.review_status import REVIEW_STATES, compute_review_statuses

MAX_SEARCH_WORDS = 12
MAX_FILTER_OPTIONS = 200
SORT_CHOICES = {
    "": "Newest first",
    "oldest": "Oldest first",
    "error": "Lowest error",
    "-error": "Highest error",
}
ARCHIVED_FILTER_CHOICES = {"": "Not archived", "only": "Archived", "too": "Both"}


def _parse_experiment_id(text: str) -> int | None:
    return int(text) if re.fullmatch(r"[0-9]{1,15}", text) else None


def parse_experiment_ids(query: QueryDict) -> list[int]:
    """Return the distinct valid values of the parameter `id`."""
    return list(dict.fromkeys(pk for pk in map(_parse_experiment_id, query.getlist("id")) if pk is not None))


class GalleryFilterForm(forms.Form):
    """An invalid field is reported and ignored; the others still apply."""

    q = forms.CharField(label="Search", required=False, max_length=200)
    task = forms.CharField(required=False)
    material = forms.CharField(required=False)
    kind = forms.ChoiceField(required=False, choices=[(kind, kind) for kind in get_args(ExperimentKind)])
    owner = forms.CharField(required=False)
    tag = forms.CharField(required=False)
    status = forms.ChoiceField(required=False, choices=ExecutionStatus)
    review = forms.ChoiceField(
        required=False, choices={state: label for state, (label, _) in REVIEW_STATES.items()}
    )
    archived = forms.ChoiceField(required=False, choices=ARCHIVED_FILTER_CHOICES)
    sort = forms.ChoiceField(required=False, choices=SORT_CHOICES)
    view = forms.ChoiceField(required=False, choices={"": "Cards", "table": "Table"})

    def clean_q(self) -> str:
        if len(self.cleaned_data["q"].split()) > MAX_SEARCH_WORDS:
            raise forms.ValidationError(f"Search for at most {MAX_SEARCH_WORDS} words.")
        return str(self.cleaned_data["q"])

    def clean(self) -> None:
        for name in (*LabelFacet.values, "owner"):
            if value := self.cleaned_data.get(name):
                self.cleaned_data[name] = _match_stored_value(name, value)

    @property
    def parameters(self) -> dict[str, str]:
        self.is_valid()
        return {name: value for name, value in self.cleaned_data.items() if value}

    @property
    def is_filtered(self) -> bool:
        return bool(self.parameters.keys() - {"sort", "view"})

    def build_query(self) -> QueryDict:
        query = QueryDict(mutable=True)
        query.update(self.parameters)
        return query

    def filter_experiments(self, error_column: str = "headline_error") -> ExperimentQuerySet:
        """`error_column` is the column that `sort=error` orders by."""
        parameters, experiments = self.parameters, Experiment.objects.all()
        if parameters.get("archived") != "too":
            experiments = experiments.filter(archived="archived" in parameters)
        for facet in parameters.keys() & set(LabelFacet.values):
            experiments = experiments.filter_by_label(facet, parameters[facet])
        for name, column in {"kind": "kind", "status": "status", "owner": "owner__username"}.items():
            if name in parameters:
                experiments = experiments.filter(**{column: parameters[name]})
        for word in parameters.get("q", "").split():
            experiments = experiments.filter(_build_search_condition(word))
        if "review" in parameters:
            # Applied last and in Python, since the state depends on each decision's HMAC.
            statuses = compute_review_statuses(experiments)
            ids = [pk for pk, status in statuses.items() if status.state == parameters["review"]]
            experiments = experiments.filter(pk__in=ids)
        orderings = {
            "": F("created_at").desc(),
            "oldest": F("created_at").asc(),
            "error": F(error_column).asc(nulls_last=True),
            "-error": F(error_column).desc(nulls_last=True),
        }
        return experiments.order_by(orderings[parameters.get("sort", "")], "-pk")

    def build_filter_menus(self) -> list[dict[str, Any]]:
        """Return each filter's `MAX_FILTER_OPTIONS` most used values."""
        values: dict[str, list[str]] = {facet: [] for facet in LabelFacet.values}
        labels = Label.objects.exclude(experiment__in=Experiment.all_objects.exclude(deleted_at=None))
        counts = labels.values_list("facet", "value").annotate(count=Count("pk")).order_by("-count", "value")
        for facet, value, _ in counts:
            values[facet].append(value)
        values["owner"] = list(User.objects.order_by("-is_active").values_list("username", flat=True))
        values |= {"kind": list(get_args(ExperimentKind)), "status": ExecutionStatus.values}
        menus = []
        for name in ("task", "material", "kind", "owner", "tag", "status"):
            selected = self.parameters.get(name, "")
            options = sorted({*values[name][:MAX_FILTER_OPTIONS], selected} - {""}, key=str.casefold)
            omitted_count = len(set(values[name]) - set(options))
            menus.append(
                {"name": name, "selected": selected, "options": options, "omitted_count": omitted_count}
            )
        return menus


def _match_stored_value(name: str, value: str) -> str:
    """Return the stored value of the filter `name` that matches `value`, ignoring case and spacing."""
    if name == "owner":
        candidates = set(User.objects.values_list("username", flat=True))
    else:
        labels = Label.objects.filter(facet=name).order_by()
        candidates = set(labels.values_list("value", flat=True).distinct())
    if value in candidates:
        return value
    words = value.casefold().split()
    matches = (candidate for candidate in candidates if candidate.casefold().split() == words)
    return min(matches, default=value)


def _build_search_condition(word: str) -> Q:
    # SQLite's LIKE ignores case only within ASCII.
    lookup, pattern = ("icontains", word) if word.isascii() else ("iregex", re.escape(word))
    labelled_ids = Label.objects.filter(**{f"value__{lookup}": pattern}).values("experiment")
    owners = User.objects.filter(**{f"username__{lookup}": pattern})
    condition = Q(pk__in=labelled_ids) | Q(owner__in=owners) | Q(kind=word.lower()) | Q(recipe=word.lower())
    for column in ("title", "notes", "conclusion"):
        condition |= Q(**{f"{column}__{lookup}": pattern})
    pk = _parse_experiment_id(word.removeprefix("#"))
    return condition if pk is None else condition | Q(pk=pk)
