"""The tasks, methods and saved plans that the equation form offers."""

import json
from dataclasses import dataclass
from typing import Any

from django.templatetags.static import static

from apps.engine.execution.records import JsonObject
from apps.engine.spec.builtin_tasks import BUILTIN_TASKS, POISSON_SUITE
from apps.engine.spec.rules import COMPARISON_METHODS, SAMPLING_RULES
from apps.plan_builder.models import SavedPlan
from apps.tasks.models import SavedTask

SAVED_TASK_KEY = "saved"
"""In the list of tasks, the entry `{"saved": pk}` refers to a saved task."""


@dataclass(frozen=True)
class FormChoice:
    entry: Any
    """The item that selecting this choice adds to the list field."""
    title: str
    summary: str = ""
    thumbnail_url: str = ""
    is_in_suite: bool = False
    is_saved: bool = False

    @property
    def entry_json(self) -> str:
        return json.dumps(self.entry)

    @property
    def is_search(self) -> bool:
        return is_search_method(self.entry)


def is_saved_task(entry: Any) -> bool:
    return isinstance(entry, dict) and isinstance(entry.get(SAVED_TASK_KEY), int)


def is_search_method(entry: Any) -> bool:
    """Return whether `entry`, a name or a table in `methods`, is a search."""
    name = entry.get("method") if isinstance(entry, dict) else entry
    return isinstance(name, str) and name in COMPARISON_METHODS and COMPARISON_METHODS[name].is_search


def build_choices_context(task_entries: list[Any], method_entries: list[Any]) -> dict[str, Any]:
    saved_plans = list(SavedPlan.objects.select_related("owner"))
    return {
        "tasks": _list_task_choices(task_entries),
        "method_groups": _group_method_choices(method_entries, saved_plans),
        "saved_plans": saved_plans,
    }


def _list_task_choices(entries: list[Any]) -> list[FormChoice]:
    """List the tasks that `entries` define inline, then the built-in tasks, then the saved tasks."""
    tables = [entry for entry in entries if isinstance(entry, dict) and "equation" in entry]
    choices = [FormChoice(table, table.get("name") or "Own task", table["equation"]) for table in tables]
    for name, task in BUILTIN_TASKS.items():
        thumbnail_url = static(f"tasks/{name}.png")
        choices.append(FormChoice(name, task.title, task.summary, thumbnail_url, name in POISSON_SUITE))
    for saved in SavedTask.objects.all():
        choices.append(FormChoice({SAVED_TASK_KEY: saved.pk}, saved.name, saved.keys["equation"]))
    return choices


def _group_method_choices(entries: list[Any], saved_plans: list[SavedPlan]) -> dict[str, list[FormChoice]]:
    saved_choices = [
        FormChoice({"label": plan.name, "plan": plan.keys}, plan.name, plan.label, is_saved=True)
        for plan in saved_plans
    ]
    saved_entries = [choice.entry for choice in saved_choices]
    tables = [entry for entry in entries if isinstance(entry, dict) and isinstance(entry.get("label"), str)]
    variants = [table for table in tables if table not in saved_entries]
    labels = {variant["label"] for variant in variants}
    return {
        "This experiment's variants": [
            FormChoice(variant, variant["label"], _describe_variant(variant)) for variant in variants
        ],
        "Published samplers and searches": [
            FormChoice(name, method.title, method.description) for name, method in COMPARISON_METHODS.items()
        ],
        "One rule throughout": [FormChoice(name, rule.title) for name, rule in SAMPLING_RULES.items()],
        "Saved plans": [choice for choice in saved_choices if choice.title not in labels],
    }


def _describe_variant(variant: JsonObject) -> str:
    settings = dict(variant)
    for table_name in ("training", "search"):
        if isinstance(variant.get(table_name), dict):
            settings |= settings.pop(table_name)
    return ", ".join(f"{key} = {json.dumps(value)}" for key, value in settings.items() if key != "label")
