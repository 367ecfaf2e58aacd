"""The review queue. Its views read decisions and append to their logs, and cannot modify either."""

from typing import Any

from django.contrib import admin, messages
from django.db import transaction
from django.db.models import OuterRef, Q, QuerySet, Subquery, Value
from django.db.models.functions import Coalesce
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.template.response import TemplateResponse
from django.urls import path

from apps.review.admin_site import site
from apps.review.decision_outcomes import load_decision_outcomes
from apps.review.forms import ReviewForm
from apps.review.models import VERDICT_EVENTS, DecisionEvent, Entry, FrozenDecision
from apps.review.review_context import build_review_context
from apps.review.review_status import (
    REVIEW_STATES,
    STATE_PENDING,
    compute_review_status,
    find_integrity_errors,
    find_last_verdict,
)


class VerdictFilter(admin.SimpleListFilter):
    title = parameter_name = "verdict"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [(state, REVIEW_STATES[state][0]) for state in (STATE_PENDING, *VERDICT_EVENTS)]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return queryset.filter(verdict=self.value()) if self.value() in REVIEW_STATES else queryset


@admin.register(FrozenDecision, site=site)
class FrozenDecisionAdmin(admin.ModelAdmin):
    change_list_template = "review/queue.html"
    actions = None
    list_filter = (VerdictFilter,)
    list_per_page = 50
    list_max_show_all = 0
    search_fields = ("name", "digest", "experiment__title", "experiment__owner__username")
    show_facets = admin.ShowFacets.NEVER

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return request.user.is_staff

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    has_add_permission = has_delete_permission = has_change_permission

    def get_urls(self) -> list[Any]:
        protect_view = self.admin_site.admin_view
        return [
            path(
                "frozendecision/", protect_view(self.changelist_view), name="review_frozendecision_changelist"
            ),
            path(
                "frozendecision/<int:pk>/",
                protect_view(self.review_decision),
                name="review_frozendecision_change",
            ),
        ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        verdicts = Entry.objects.filter(decision=OuterRef("pk"), event__in=VERDICT_EVENTS).order_by("-pk")
        return (
            FrozenDecision.objects.annotate(
                verdict=Coalesce(Subquery(verdicts.values("event")[:1]), Value(STATE_PENDING))
            )
            .annotate(reviewed=~Q(verdict=STATE_PENDING))
            .order_by("reviewed", "-pk")
            .only("pk")  # Keeps the large text columns out of the sort.
        )

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        response = super().changelist_view(request, extra_context)
        context = getattr(response, "context_data", {})
        changelist = context.get("cl")
        if changelist is None:
            return redirect(request.path)  # The query string has an invalid filter or page number.
        ids = [decision.pk for decision in changelist.result_list]
        decisions = FrozenDecision.objects.prefetch_related("experiment__owner", "log").in_bulk(ids)
        context["rows"] = [
            (decision, decision.parse_selection(include_plans=False), compute_review_status(decision))
            for decision in (decisions[pk] for pk in ids)
        ]
        context["page"] = changelist.paginator.get_page(changelist.page_num)
        context["tabs"] = changelist.filter_specs[0].choices(changelist)
        return response

    def review_decision(self, request: HttpRequest, pk: int) -> HttpResponse:
        decision = get_object_or_404(FrozenDecision.objects.prefetch_related("log__reviewer"), pk=pk)
        siblings = decision.experiment.decisions.prefetch_related("log")
        form = ReviewForm(request.POST if request.method == "POST" else None, siblings.count())
        current_verdict = find_last_verdict(decision)
        superseded = [current_verdict] if current_verdict and current_verdict.reviewer != request.user else []
        edits = [entry for entry in decision.log.all() if entry.event == DecisionEvent.EDITED]
        unseen = []
        if form.is_valid():
            targets = siblings if form.cleaned_data.get("whole_experiment") else siblings.filter(pk=pk)
            with transaction.atomic():
                # The row locks prevent another log entry between the check and the append.
                locked = list(targets.select_for_update().order_by("pk"))
                superseded = _find_superseded_verdicts(
                    locked, decision, form.cleaned_data["verdict"], request.user
                )
                edits = list(decision.log.filter(event=DecisionEvent.EDITED))
                unseen = [entry for entry in (*superseded, *edits) if not form.is_entry_shown(entry)]
                if not unseen and _record_verdict(request, form, locked):
                    return redirect(decision)
        form.mark_entries_shown([*superseded, *edits])
        pending = self.get_queryset(request).filter(verdict=STATE_PENDING).exclude(pk=pk)
        context = {
            **build_review_context(decision, request.GET.get("p")),
            "form": form,
            "superseded": superseded,
            "unseen_edits": [entry for entry in edits if entry in unseen],
            "needs_confirmation": any(entry in unseen for entry in superseded),
            "next_pending": pending.first(),
        }
        return TemplateResponse(request, "review/decision.html", context)


def _record_verdict(request: Any, form: ReviewForm, decisions: list[FrozenDecision]) -> bool:
    """Return False, and add a form error, if the verdict approves a decision that fails verification."""
    verdict = form.cleaned_data["verdict"]
    outcomes = load_decision_outcomes(decisions[0].experiment)
    for decision in decisions:
        if verdict == DecisionEvent.APPROVED and find_integrity_errors(
            decision, outcomes.get(decision.digest)
        ):
            form.add_error("verdict", f"{decision.name} does not verify, so it cannot be approved.")
            return False
    for decision in decisions:
        decision.append_log_entry(verdict, request.user, form.cleaned_data["comment"])
    messages.success(request, f"{verdict.label}. Your review is in the log.")
    return True


def _find_superseded_verdicts(
    decisions: list[FrozenDecision], displayed: FrozenDecision, verdict: DecisionEvent, reviewer: Any
) -> list[Entry]:
    """Return the current verdicts that `verdict` would reverse, except `reviewer`'s own on `displayed`."""
    current_verdicts = filter(None, map(find_last_verdict, decisions))
    return [
        entry
        for entry in current_verdicts
        if entry.event != verdict and not (entry.decision == displayed and entry.reviewer == reviewer)
    ]
