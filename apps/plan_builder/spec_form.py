"""The base class of the forms that edit an experiment spec."""

import re
from typing import Any, ClassVar, cast

from django import forms
from django.http import QueryDict

from apps.engine.execution.records import JsonObject
from apps.engine.problems.experiment_validation import validate_experiment
from apps.engine.spec.base import InputValidationError
from apps.engine.spec.experiment_base import DEFAULT_REPLICATE_COUNT, ExperimentSpec
from apps.engine.spec.training import TrainingConfig, TrainingOverrides
from apps.engine.studies.study import check_experiment
from apps.plan_builder.fields import BOOLEAN_LABELS, NumberListField, ProbesField, build_schema_fields
from apps.submissions.fields import create_number_field

ControlValues = dict[str, list[str]]
"""The values of HTML controls by name, as in `static/js/forms/values.js`."""


def build_training_defaults(training: TrainingConfig) -> JsonObject:
    """Return, by field name, the value that each blank field of the `training` table resolves to."""
    values = training.model_dump() | training.phases[-1].model_dump()
    values |= {
        "steps": training.steps,
        "learning_rate": training.phases[0].learning_rate,
        "finish": BOOLEAN_LABELS[bool(training.finish)],
        "finish_steps": training.finish.steps if training.finish else None,
    }
    return {f"training.{key}": values[key] for key in TrainingOverrides.model_fields}


class SpecForm[Spec: ExperimentSpec](forms.Form):
    """Field names are the spec's keys, dotted inside a table. A blank field selects the default."""

    family: ClassVar[str]
    page_url_name: ClassVar[str]
    page_template: ClassVar[str]
    """Extends `plan_builder/form_page.html`."""

    name = forms.CharField(required=False, widget=forms.TextInput({"placeholder": "optional"}))
    recipe = forms.ChoiceField(choices={"accurate": "Accurate", "paper": "Paper"}, widget=forms.RadioSelect)
    seeds = NumberListField(is_integer=True, help_text="One run for each, such as 29, 37, 47.")
    replicate = create_number_field(
        is_integer=True,
        initial=DEFAULT_REPLICATE_COUNT,
        label="Replication",
        help_text="Fresh seeds on which the frozen choice is tested.",
    )
    device = forms.ChoiceField(choices={"auto": "A GPU if there is one", "cpu": "CPU"}, required=False)
    probes = ProbesField(required=False, help_text="Report the solution here. One a line: x = 0.5, y = 0.25")

    def __init__(self, data: Any = None, spec_data: JsonObject | None = None) -> None:
        """Bind the posted `data`, or take the initial values from `spec_data`."""
        super().__init__(data)
        self.fields |= self.build_table_fields()
        spec_data = spec_data or {}
        for path in self.fields:
            table_name, _, key = path.rpartition(".")
            table = spec_data.get(table_name, {}) if table_name else spec_data
            if key in table:
                self.initial[path] = table[key]

    @classmethod
    def build_default_data(cls, query: QueryDict) -> JsonObject:
        """Return the spec data of a page whose `query` names no experiment."""
        raise NotImplementedError

    def build_page_context(self) -> dict[str, Any]:
        return {}

    def build_table_fields(self) -> dict[str, forms.Field]:
        return build_schema_fields(TrainingOverrides, "training")

    def get_table_fields(self, table_name: str) -> list[forms.BoundField]:
        return [self[path] for path in self.fields if path.startswith(f"{table_name}.")]

    @property
    def training_fields(self) -> list[forms.BoundField]:
        return self.get_table_fields("training")

    def get_control_values(self, field: forms.BoundField) -> ControlValues:
        value = field.value()
        if field.widget_type == "checkbox":
            return {field.name: ["on"] if value else []}
        if isinstance(field.field, forms.MultipleChoiceField):
            return {field.name: sorted(value or [])}
        return {field.name: ["" if value is None else str(value)]}

    def get_hidden_keys(self) -> set[str]:
        """Return the fields, and tables of fields, that the page hides for the selected kind."""
        return {"recipe", "seeds", "training"} if self.cleaned_data.get("kind") == "reference" else set()

    def clean(self) -> JsonObject:
        """Drop the hidden fields and their errors: a value that the user cannot see must have no effect."""
        hidden_keys = self.get_hidden_keys()
        for name in self.fields:
            if name in hidden_keys or name.partition(".")[0] in hidden_keys:
                self.cleaned_data.pop(name, None)
                self.errors.pop(name, None)
        return self.cleaned_data

    def build_spec_data(self) -> JsonObject:
        """Nest the cleaned values as in an experiment file, without the blank and the invalid fields."""
        self.is_valid()
        spec_data: JsonObject = {}
        for path, value in self.cleaned_data.items():
            if value not in (None, ""):
                table_name, _, key = path.rpartition(".")
                table = spec_data.setdefault(table_name, {}) if table_name else spec_data
                table[key] = value
        return spec_data

    def build_spec(self) -> Spec | None:
        """Return the validated spec, or None after adding its errors to the form."""
        try:
            spec = validate_experiment(self.build_spec_data())
        except InputValidationError as error:
            self.add_spec_errors(error.faults)
            return None
        if spec.family != self.family and not self.errors:
            self.add_error(None, f'This form edits tasks of family "{self.family}", not "{spec.family}".')
        return None if self.errors else cast(Spec, spec)

    def add_spec_errors(self, messages_by_path: dict[str, str]) -> None:
        """Add each message to the field that contains its key path, unless that field failed to parse."""
        unparsed_names = set(self.errors) & set(self.fields)
        for path, message in messages_by_path.items():
            name = next((name for name in self.fields if f"{path}.".startswith(f"{name}.")), None)
            if name in unparsed_names:
                continue
            subpath = path.removeprefix(name or "").strip(".")
            location = re.sub(r"(?<![^.])(\d+)(?![^.])", lambda match: f"no. {int(match[1]) + 1}", subpath)
            location = re.sub(r"\.(?! )", ", ", location)
            text = f"{location}: {message}" if location else message
            self.add_error(name, self.replace_keys_with_labels(text))

    def serialize_errors(self) -> dict[str, list[str]]:
        """Return the messages by field name, or by `name[index]` for a control with a repeated name."""
        return {name: list(map(str, messages)) for name, messages in self.errors.items()}

    def replace_keys_with_labels(self, text: str) -> str:
        """For example, "Make task.density a range" becomes "Make “Density” a range"."""

        def get_label(match: re.Match[str]) -> str:
            if match[0] not in self.fields:
                return match[0]
            label_without_unit = str(self[match[0]].label).partition(",")[0]
            return f"“{label_without_unit}”"

        return re.sub(r"\b[a-z]+[._][a-z_]+\b", get_label, text)

    def read_saved_uploads(self) -> dict[str, bytes]:
        """Return, by name, the files of the saved tasks that the cleaned form refers to."""
        return {}

    def get_saved_file_ids(self, changed_names: set[str]) -> dict[str, str]:
        """Return, by name, the saved tasks' files to attach when `changed_names` are overwritten."""
        return {}

    def check_spec(self, spec: Spec) -> list[str]:
        """Return the warnings for `spec`, or raise InputValidationError. This runs on every keystroke."""
        return check_experiment(spec, {})

    def build_summary_context(self, spec: Spec) -> dict[str, Any]:
        """Return the optional variables of the partial `form_page.html#summary`."""
        return {}

    def build_hints(self, spec: Spec | None) -> JsonObject:
        """Return data for the page's scripts, such as `defaults`. `spec` is None after an error."""
        return {}
