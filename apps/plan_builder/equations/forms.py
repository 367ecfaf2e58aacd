"""The form that trains a plan, searches, compares methods or solves, on equations."""

import re
from typing import Any

from django import forms
from django.core.exceptions import BadRequest
from django.http import QueryDict

from apps.engine.execution.records import JsonObject
from apps.engine.spec.base import InputValidationError
from apps.engine.spec.builtin_tasks import BUILTIN_TASKS
from apps.engine.spec.equation_experiment import KINDS_BY_KEY, EquationExperiment
from apps.engine.spec.rules import KEEP_STEP, SAMPLING_RULES, SamplingRuleMetadata, get_method_title
from apps.engine.spec.search import SearchSettings
from apps.plan_builder.equations import choices, cost_estimate
from apps.plan_builder.fields import build_schema_fields
from apps.plan_builder.initial_data import get_row_by_id
from apps.plan_builder.spec_form import SpecForm
from apps.submissions.fields import create_number_field
from apps.tasks.models import ReferenceFile, SavedTask

KIND_LABELS = {
    "search": "Auto-search",
    "train": "Build a plan",
    "compare": "Compare methods",
    "reference": "Reference only",
}
DEFAULT_SPEC_DATA = {"kind": "search", "task": "thin-ring", "recipe": "accurate", "seeds": [29]}
KEEP_RULE = SamplingRuleMetadata("Keep", "Carries the points of the stage before into this one.")
SEARCH_KEYS = ("budget", "race", "replicate", "search")
SEARCH_LABELS = {
    "shortlist": "Shortlist size",
    "weights": "Blend weights",
    "guard_threshold": "Guard threshold (%)",
    "anchor_threshold": "Anchor threshold (%)",
    "sobol_warm_up": "Sobol warm-up",
}
MAIN_SEARCH_FIELDS = (
    "budget",
    "search.shortlist",
    "search.weights",
    "search.guard_threshold",
    "search.anchor_threshold",
    "replicate",
    "race",
)


class JsonListField(forms.JSONField):
    """A JSON list that the page's script maintains, in selection order."""

    widget = forms.HiddenInput
    empty_values = [None, ""]

    def validate(self, value: Any) -> None:
        if value is not None and not isinstance(value, list):
            raise forms.ValidationError("Give a list.")


class EquationForm(SpecForm[EquationExperiment]):
    family = "equation"
    page_url_name = "plans:new"
    page_template = "plan_builder/equation_form.html"

    kind = forms.ChoiceField(choices=KIND_LABELS, widget=forms.RadioSelect)
    tasks = JsonListField(required=False, label="Task")
    plan = JsonListField(required=False)
    methods = JsonListField(required=False)
    budget = create_number_field(
        is_integer=True, help_text="Plans screened. The paper's smaller searches take 40 or 70."
    )
    race = forms.BooleanField(required=False, label="Race", help_text="Drop hopeless plans early.")

    def __init__(self, data: Any = None, spec_data: JsonObject | None = None) -> None:
        spec_data = spec_data or {}
        defaults = {"tasks": [spec_data.get("task")], "methods": ["standard", "rad-published"]}
        super().__init__(data, defaults | spec_data)
        self.saved_tasks: list[SavedTask] = []

    @classmethod
    def build_default_data(cls, query: QueryDict) -> JsonObject:
        spec_data: JsonObject = dict(DEFAULT_SPEC_DATA)
        if query.get("task") in BUILTIN_TASKS:
            spec_data["task"] = query["task"]
        if task_id := query.get("saved_task"):
            task = get_row_by_id(SavedTask.objects.all(), task_id)
            spec_data |= {"kind": "train", "task": {choices.SAVED_TASK_KEY: task.pk}}
        if query.get("kind") in KIND_LABELS:
            spec_data["kind"] = query["kind"]
        return spec_data

    def build_page_context(self) -> dict[str, Any]:
        search_fields, listed_names = self.get_table_fields("search"), (*MAIN_SEARCH_FIELDS, "search.bank")
        return {
            **choices.build_choices_context(self.initial["tasks"], self.initial["methods"]),
            "rules": SAMPLING_RULES,
            "palette": {**SAMPLING_RULES, KEEP_STEP: KEEP_RULE},
            "bank_field": self["search.bank"],
            "main_search_fields": [self[name] for name in MAIN_SEARCH_FIELDS],
            "other_search_fields": [field for field in search_fields if field.name not in listed_names],
        }

    def build_table_fields(self) -> dict[str, forms.Field]:
        fields = super().build_table_fields() | build_schema_fields(SearchSettings, "search", SEARCH_LABELS)
        return fields | {"search.bank": JsonListField(required=False, label="Rule bank")}

    def get_posted_entries(self, name: str) -> list[Any]:
        """Return the posted entries of the list field `name`, without validating the other fields."""
        try:
            return self.fields[name].clean(self.data.get(name)) or []
        except forms.ValidationError:
            raise BadRequest(f"The field {name} must hold a JSON list.") from None

    def clean_tasks(self) -> list[Any] | None:
        entries = self.cleaned_data["tasks"]
        if entries and self.cleaned_data.get("kind") != "compare":
            entries = entries[:1]
        return entries and [self._resolve_task_entry(entry) for entry in entries]

    def _resolve_task_entry(self, entry: Any) -> Any:
        if not choices.is_saved_task(entry):
            return entry
        task_id = entry[choices.SAVED_TASK_KEY]
        task = SavedTask.objects.filter(pk=task_id).first()
        if task is None:
            raise forms.ValidationError(f"Saved task {task_id} has been deleted. Pick another.")
        self.saved_tasks.append(task)
        return task.keys

    def clean_methods(self) -> list[Any] | None:
        """Relabel each built-in method whose name or title is the label of a selected plan."""
        entries: list[Any] | None = self.cleaned_data["methods"]
        if not entries:
            return entries
        plan_labels = [entry.get("label") for entry in entries if isinstance(entry, dict) and "plan" in entry]
        for index, entry in enumerate(entries):
            if isinstance(entry, str) and (entry in plan_labels or get_method_title(entry) in plan_labels):
                entries[index] = {"label": f"{get_method_title(entry)} (built-in)", "method": entry}
        return entries

    def get_hidden_keys(self) -> set[str]:
        kind, methods = self.cleaned_data.get("kind"), self.cleaned_data.get("methods") or []
        hidden_keys = {key for key, kinds in KINDS_BY_KEY.items() if kind not in kinds} - {"tasks"}
        if kind == "compare" and not any(map(choices.is_search_method, methods)):
            hidden_keys |= set(SEARCH_KEYS)
        return hidden_keys | super().get_hidden_keys()

    def clean(self) -> JsonObject:
        super().clean()
        for name, noun in (("tasks", "task"), ("methods", "method"), ("search.bank", "rule")):
            if self.cleaned_data.get(name) == []:
                self.add_error(name, f"Pick at least one {noun}.")
        return self.cleaned_data

    def build_spec_data(self) -> JsonObject:
        spec_data = super().build_spec_data()
        if spec_data.get("kind") != "compare" and "tasks" in spec_data:
            spec_data["task"] = spec_data.pop("tasks")[0]
        return spec_data

    def add_spec_errors(self, messages_by_path: dict[str, str]) -> None:
        """The field `tasks` also holds the key `task`."""
        super().add_spec_errors(
            {re.sub(r"^task(?=\.|$)", "tasks", path): message for path, message in messages_by_path.items()}
        )

    def read_saved_uploads(self) -> dict[str, bytes]:
        contents: dict[str, bytes] = {}
        tasks_by_file = {task.file_id: task for task in self.saved_tasks}  # A shared file is read once.
        for task in tasks_by_file.values():
            for name, content in task.read_uploads().items():
                if contents.setdefault(name, content) != content:
                    raise InputValidationError({"tasks": f'Two tasks have different files named "{name}".'})
        return contents

    def get_saved_file_ids(self, changed_names: set[str]) -> dict[str, str]:
        if "tasks" not in changed_names:
            return {}
        entries = self.get_posted_entries("tasks")
        task_ids = [entry[choices.SAVED_TASK_KEY] for entry in entries if choices.is_saved_task(entry)]
        return {file.name: str(file.pk) for file in ReferenceFile.objects.filter(tasks__in=task_ids)}

    def check_spec(self, spec: EquationExperiment) -> list[str]:
        return cost_estimate.validate_spec_without_uploads(spec)

    def build_summary_context(self, spec: EquationExperiment) -> dict[str, Any]:
        return cost_estimate.compute_experiment_size(spec)

    def build_hints(self, spec: EquationExperiment | None) -> JsonObject:
        return cost_estimate.resolve_default_values(spec) if spec else {}
