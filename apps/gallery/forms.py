"""The form for an experiment's title, tags and notes."""

import re
from typing import Any

from django import forms

from apps.experiments.models import Experiment
from apps.review.annotations import update_annotations
from apps.submissions.optimistic_locking import compute_version

MAX_TAG_COUNT, MAX_TAG_LENGTH, MAX_NOTES_LENGTH = 20, 40, 50_000


def _compute_notes_version(experiment: Experiment) -> str:
    return compute_version(experiment.title, experiment.tags, experiment.notes)


class NotesForm(forms.Form):
    title = forms.CharField(max_length=200)
    tags = forms.CharField(required=False, max_length=2000, help_text="Separated by commas.")
    notes = forms.CharField(required=False, max_length=MAX_NOTES_LENGTH, widget=forms.Textarea({"rows": 5}))
    version = forms.CharField(widget=forms.HiddenInput)

    def __init__(self, experiment: Experiment, data: Any = None) -> None:
        self.experiment = experiment
        values = {"title": experiment.title, "tags": ", ".join(experiment.tags), "notes": experiment.notes}
        initial = values | {"version": _compute_notes_version(experiment)}
        super().__init__(None if data is None else data.copy(), initial=initial, auto_id="record-%s")

    def clean_tags(self) -> list[str]:
        raw_tags = re.split("[,;，]", self.cleaned_data["tags"].lower())
        tags = list(dict.fromkeys(" ".join(tag.split()) for tag in raw_tags if tag.strip()))
        if len(tags) > MAX_TAG_COUNT:
            raise forms.ValidationError(f"Give at most {MAX_TAG_COUNT} tags, not {len(tags)}.")
        if any(len(tag) > MAX_TAG_LENGTH for tag in tags):
            raise forms.ValidationError(f"A tag may have at most {MAX_TAG_LENGTH} characters.")
        return tags

    def clean(self) -> None:
        if self.cleaned_data.get("version") != self.initial["version"]:
            self.data["version"] = self.initial["version"]  # type: ignore[index]
            stored_text = "Title: {title}\nTags: {tags}\nNotes: {notes}".format(**self.initial)
            raise forms.ValidationError(
                f"This was changed elsewhere meanwhile. Save again to replace it.\n\n{stored_text}"
            )

    def save(self, editor: Any) -> None:
        data = self.cleaned_data
        update_annotations(self.experiment, editor, data["title"], data["tags"], data["notes"])
