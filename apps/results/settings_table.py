"""The resolved settings of an experiment: those that all its trials share, and those that differ."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from apps.engine.spec.plan import format_plan_label
from apps.engine.studies.formatting import flatten_settings
from apps.engine.studies.reports import TrialSettings
from apps.engine.studies.result import ExperimentResult

type Setting = tuple[str, str]
"""A dotted key and its formatted value."""


@dataclass(frozen=True)
class SettingsTable:
    shared: list[Setting]
    differences: list[tuple[str, list[str], tuple[Setting, ...]]]
    """A method's title, the tasks on which it has equal settings, and those settings."""


def build_settings_table(result: ExperimentResult[Any]) -> SettingsTable:
    trial_settings = list(map(_list_settings, result.settings))
    first_settings = trial_settings[0] if trial_settings else []
    shared = [setting for setting in first_settings if all(setting in other for other in trial_settings)]
    task_names = defaultdict(list)
    for trial, settings in zip(result.settings, trial_settings, strict=True):
        if differences := tuple(setting for setting in settings if setting not in shared):
            task_names[result.get_method(trial.method).title, differences].append(trial.task)
    return SettingsTable(
        shared, [(title, names, settings) for (title, settings), names in task_names.items()]
    )


def _list_settings(trial: TrialSettings) -> list[Setting]:
    settings = flatten_settings(trial.model_dump(mode="json", include={"training", "sampling", "search"}))
    plan = [("plan", format_plan_label(trial.plan))] if trial.plan else []
    return [*plan, *(setting for setting in settings if setting[1] not in ("null", "[]"))]
