"""The table of the compared experiments' settings."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from apps.engine.execution.records import JsonObject
from apps.engine.spec.plan import format_plan_label
from apps.engine.studies.reports import TrialSettings
from apps.experiments.task_identity import compute_upload_digests, identify_tasks
from apps.gallery.compare.selection import ComparedExperiment
from apps.gallery.contents.artifacts import TableCellValue, TableRecord

MAX_LISTED_PROBES = 8
DECIMAL_PATTERN = re.compile(r"\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\s*")


@dataclass(frozen=True)
class SettingRow:
    name: str
    cells: list[TableCellValue]
    """Numbers stay numeric for the exports."""

    @property
    def values(self) -> list[str | None]:
        return [None if cell is None else _format_inline_value(cell) for cell in self.cells]

    @property
    def has_differences(self) -> bool:
        return len(set(self.values)) > 1


def build_setting_rows(experiments: Sequence[ComparedExperiment]) -> list[SettingRow]:
    columns = list(map(_collect_settings, experiments))
    names = dict.fromkeys(name for column in columns for name in column)
    groups = list(dict.fromkeys(name.split(".")[0] for name in names))
    sorted_names = sorted(names, key=lambda name: groups.index(name.split(".")[0]))
    return [SettingRow(name, [column.get(name) for column in columns]) for name in sorted_names]


def _collect_settings(compared: ComparedExperiment) -> TableRecord:
    """Return the experiment's keys, overlaid with the resolved settings of its selected method."""
    experiment = compared.experiment
    spec_data = {name: value for name, value in experiment.keys.items() if name != "name"}
    if plan := getattr(experiment.spec, "plan", None):
        spec_data["plan"] = format_plan_label(plan)
    probes = spec_data["probes"]
    if len(probes) > MAX_LISTED_PROBES:
        digest = hashlib.sha256(repr(probes).encode()).hexdigest()
        spec_data["probes"] = f"{len(probes):,} points ({_format_digest(digest)})"
    task_digests = (identity.digest for identity in identify_tasks(experiment).values())
    spec_data["task content"] = ", ".join(map(_format_digest, task_digests))
    if upload_digests := compute_upload_digests(experiment):
        spec_data["upload content"] = ", ".join(map(_format_digest, upload_digests.values()))
    column = dict(_flatten_settings(spec_data))
    if compared.contents and compared.method:
        result = compared.contents.result
        column["test set"] = ", ".join(dict.fromkeys(task.test_set for task in result.tasks))
        trials = [entry for entry in result.settings if entry.method == compared.method]
        if trials:  # Their resolved training replaces the experiment's overrides.
            column = {name: value for name, value in column.items() if not name.startswith("training.")}
        column |= _merge_trial_settings(trials)
    environment = {"ran on": experiment.device or None, "version": experiment.versions}
    return column | dict(_flatten_settings(environment))


def _format_digest(digest: str) -> str:
    return digest if digest.startswith("missing") else f"sha256:{digest[:8]}"


def _merge_trial_settings(trials: Sequence[TrialSettings]) -> TableRecord:
    """List a setting by task, unless it is equal on all tasks."""
    records = {trial.task: dict(_flatten_settings(_dump_trial_settings(trial))) for trial in trials}
    merged: TableRecord = {}
    for name in dict.fromkeys(name for record in records.values() for name in record):
        values = {task: record[name] for task, record in records.items() if name in record}
        is_uniform = len(values) == len(records) and len(set(values.values())) == 1
        merged[name] = next(iter(values.values())) if is_uniform else _format_inline_value(values)
    return merged


def _dump_trial_settings(trial: TrialSettings) -> JsonObject:
    data = trial.model_dump(mode="json", include={"training", "sampling", "search"})
    training = data["training"]
    phases = training.pop("phases")
    training |= phases[0] if len(phases) == 1 else {"phases": dict(enumerate(phases, 1))}
    training["steps"] = trial.training.steps
    return data | {"recipe": training.pop("recipe"), "plan": trial.plan and format_plan_label(trial.plan)}


def _flatten_settings(table: JsonObject, prefix: str = "") -> Iterator[tuple[str, TableCellValue]]:
    for name, value in table.items():
        if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
            names = [str(item.get("name") or item.get("label") or "") for item in value]
            labels = names if all(names) and len(set(names)) == len(names) else range(1, len(value) + 1)
            for label, item in zip(labels, value, strict=True):
                yield f"{prefix}{name}.{label}", _format_inline_value(item)
        elif isinstance(value, dict):
            yield from _flatten_settings(value, f"{prefix}{name}.")
        elif value is not None and value != []:
            yield f"{prefix}{name}", _convert_to_cell(value, is_formula=prefix == "task.constants.")


def _convert_to_cell(value: Any, is_formula: bool) -> TableCellValue:
    if is_formula and isinstance(value, str) and DECIMAL_PATTERN.fullmatch(value):
        value = float(value)
    if isinstance(value, bool) or not isinstance(value, int | float):
        return _format_inline_value(value)
    return int(value) if abs(value) < 1e15 and value == int(value) else value


def _format_inline_value(value: Any) -> str:
    if isinstance(value, dict):
        items = (f"{name} = {_format_inline_value(item)}" for name, item in value.items() if item != {})
        return ", ".join(items)
    if isinstance(value, list):
        return f"[{', '.join(map(_format_inline_value, value))}]"
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return str(value).lower() if isinstance(value, bool) else str(value)
