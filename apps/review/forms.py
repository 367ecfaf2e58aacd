from typing import Any

from django import forms

from apps.review.models import DecisionEvent, Entry

MAX_COMMENT_LENGTH = 10_000


class ReviewForm(forms.Form):
    verdict = forms.TypedChoiceField(
        choices={
            DecisionEvent.APPROVED: "Approve",
            DecisionEvent.REJECTED: "Reject",
            DecisionEvent.RERUN: "Ask for a rerun",
        },
        coerce=DecisionEvent,
        widget=forms.RadioSelect,
    )
    comment = forms.CharField(
        max_length=MAX_COMMENT_LENGTH,
        widget=forms.Textarea({"rows": 4}),
        help_text="Everyone in the lab can read it. It cannot be edited afterwards.",
    )
    whole_experiment = forms.BooleanField(required=False)
    shown_entries = forms.CharField(required=False, widget=forms.HiddenInput)
    """The space-separated ids of the verdicts and edits that the page displayed."""

    def __init__(self, data: Any, decision_count: int) -> None:
        super().__init__(None if data is None else data.copy())
        if decision_count > 1:
            self.fields[
                "whole_experiment"
            ].label = f"Apply to all {decision_count} decisions of this experiment"
        else:
            del self.fields["whole_experiment"]

    def mark_entries_shown(self, entries: list[Entry]) -> None:
        """Record `entries` as displayed, so that the next submission needs no confirmation for them."""
        entry_ids = " ".join(str(entry.pk) for entry in entries)
        self.initial["shown_entries"] = entry_ids
        if self.is_bound:
            self.data["shown_entries"] = entry_ids  # type: ignore[index]

    def is_entry_shown(self, entry: Entry) -> bool:
        return str(entry.pk) in self.cleaned_data["shown_entries"].split()
