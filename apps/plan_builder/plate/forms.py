"""The form for experiments on the laser plate."""

import re
from decimal import ROUND_DOWN, Context
from typing import Any

from django import forms
from django.http import QueryDict
from django.template.loader import render_to_string
from pydantic import ValidationError

from apps.engine.execution.records import JsonObject
from apps.engine.laser.recipes import PlateTrainingConfig
from apps.engine.spec.experiment_file import dump_experiment
from apps.engine.spec.plate_experiment import UNUSED_TRAINING_KEYS, PlateExperiment
from apps.engine.spec.plate_task import PLATE_PARAMETERS, PlateTask
from apps.figures.plate.time_steps import MAX_TIME_STEP, MID_SCAN_STEP
from apps.materials.formatting import MATERIAL_LABELS, convert_integral_floats
from apps.plan_builder.fields import NumberListField
from apps.plan_builder.plate.fields import MaterialsField, RangeField, build_alloy_options
from apps.plan_builder.spec_form import ControlValues, SpecForm, build_training_defaults
from apps.submissions.fields import create_number_field

KIND_LABELS = {"cfm": "Train a model", "compare": "Compare methods", "reference": "Reference only"}
METHOD_LABELS = {
    "n-pinn": "N-PINN, one for each alloy",
    "static": "Static base (AP-PINN)",
    "cfm": "Flow-matching sampler",
}
BASE_LABELS = {"domain-informed": "Domain-informed base", "uniform": "Uniform base"}
TASK_FIELD_GROUPS = {
    "Plate": {
        "length": "Length, mm",
        "width": "Width, mm",
        "thickness": "Thickness, mm",
        "duration": "Duration, s",
    },
    "Beam": {
        "radius": "Radius at 1/e², mm",
        "absorptivity": "Absorptivity",
        "start_x": "Starts at x, mm",
        "start_y": "Runs along y, mm",
    },
    "Losses": {
        "ambient": "Ambient, K (or 25 C)",
        "convection": "Convection, W/(m² K)",
        "emissivity": "Emissivity",
    },
}
PROBES_HELP_TEXT = "Report the temperature here, in mm and s. One a line: x = 10, y = 5, z = 6, t = 0.5"


class PlateForm(SpecForm[PlateExperiment]):
    family = "plate"
    page_url_name = "plans:new-plate"
    page_template = "plan_builder/plate_form.html"

    kind = forms.ChoiceField(label="What to do", choices=KIND_LABELS, widget=forms.RadioSelect)
    methods = forms.MultipleChoiceField(
        label="Methods, at one budget",
        choices=METHOD_LABELS,
        widget=forms.CheckboxSelectMultiple,
        error_messages={"required": "Choose at least one method."},
    )
    materials = MaterialsField(label="Alloys")
    budget_scale = create_number_field(
        label="Share of the recipe's budget", help_text="1 is the whole; 0.05 gives a quick look."
    )

    def __init__(self, data: Any = None, spec_data: JsonObject | None = None) -> None:
        super().__init__(data, convert_integral_floats(spec_data))
        self.fields["probes"].help_text = PROBES_HELP_TEXT
        self.cell_errors: dict[str, list[str]] = {}

    @classmethod
    def build_default_data(cls, query: QueryDict) -> JsonObject:
        return dump_experiment(PlateExperiment(kind="cfm"))

    def build_page_context(self) -> dict[str, Any]:
        mixture_fields = self.get_table_fields("mixture")
        return {
            "range_fields": [self[f"task.{name}"] for name in PLATE_PARAMETERS],
            "task_field_groups": {
                title: [self[f"task.{key}"] for key in labels] for title, labels in TASK_FIELD_GROUPS.items()
            },
            "mixture": {field.name.removeprefix("mixture."): field for field in mixture_fields},
            "alloy_options": build_alloy_options(),
            "alloy_columns": MATERIAL_LABELS,
            "alloy_rows": [_build_alloy_cells(row) for row in self["materials"].value()],
            "blank_alloy_row": _build_alloy_cells({}),
            "max_time_step": MAX_TIME_STEP,
            "initial_time_step": MID_SCAN_STEP,
        }

    def build_table_fields(self) -> dict[str, forms.Field]:
        fields = super().build_table_fields()
        for key in UNUSED_TRAINING_KEYS:
            del fields[f"training.{key}"]
        for name in PLATE_PARAMETERS:
            fields[f"task.{name}"] = RangeField(name)
        for labels in TASK_FIELD_GROUPS.values():
            for key, label in labels.items():
                # The ambient temperature may have a unit.
                field = forms.CharField(label=label) if key == "ambient" else create_number_field(label=label)
                field.required = key != "start_y"
                field.error_messages["required"] = "Give a value."
                fields[f"task.{key}"] = field
        fields["task.start_y"].widget.attrs["placeholder"] = "the centre line"
        return fields | {
            "mixture.base": forms.MultipleChoiceField(
                label="Base", choices=BASE_LABELS, error_messages={"required": "Choose at least one base."}
            ),
            "mixture.alpha": NumberListField(
                label="Alpha, the base's share", help_text="Several values, such as 0.2, 0.6, make a sweep."
            ),
            "mixture.search": forms.BooleanField(required=False, label="Auto-search"),
            "mixture.required_gain": create_number_field(
                label="Required gain", help_text="Over the static base, as a share: 0.05 is 5%."
            ),
        }

    def get_control_values(self, field: forms.BoundField) -> ControlValues:
        value = field.value()
        if field.name == "materials":
            return {f"materials.{key}": [str(row.get(key, "")) for row in value] for key in MATERIAL_LABELS}
        if field.name == "mixture.search":
            return {field.name: ["true" if value else "false"]}
        if isinstance(field.field, RangeField):
            low, high = value if isinstance(value, list) else (value, "")
            return {f"{field.name}_low": [str(low)], f"{field.name}_high": [str(high)]}
        return super().get_control_values(field)

    def get_hidden_keys(self) -> set[str]:
        kind, hidden_keys = self.cleaned_data.get("kind"), super().get_hidden_keys()
        if kind != "compare":
            hidden_keys |= {"methods"}
        if kind == "reference":
            hidden_keys |= {"budget_scale", "mixture"}
        if kind != "cfm" or not self.cleaned_data.get("mixture.search"):
            hidden_keys |= {"mixture.search", "mixture.required_gain", "replicate"}
        return hidden_keys

    def build_spec_data(self) -> JsonObject:
        spec_data = super().build_spec_data()
        spec_data.setdefault("task", {})["base"] = "plate"
        return spec_data

    def build_task(self) -> PlateTask | None:
        """Return the task if its own fields are valid, whatever the other fields hold."""
        try:
            task = PlateTask.model_validate(self.build_spec_data()["task"])
        except ValidationError:
            return None
        return None if any(name.startswith("task.") for name in self.errors) else task

    def add_spec_errors(self, messages_by_path: dict[str, str]) -> None:
        """Assign the errors of an alloy's keys to their cells."""
        # The spec omits the blank rows.
        row_indices = [index for index, row in enumerate(self["materials"].data) if row]
        other_messages = {}
        for path, message in messages_by_path.items():
            if match := re.fullmatch(r"materials\.(\d+)\.(\w+)", path):
                cell_name = f"materials.{match[2]}[{row_indices[int(match[1])]}]"
                self.cell_errors[cell_name] = [self.replace_keys_with_labels(message)]
            else:
                other_messages[path] = message
        if self.cell_errors:
            other_messages["materials"] = "Correct the marked values."
        super().add_spec_errors(other_messages)

    def serialize_errors(self) -> dict[str, list[str]]:
        return self.cell_errors | super().serialize_errors()

    def build_hints(self, spec: PlateExperiment | None) -> JsonObject:
        hints: JsonObject = {"beam_exit_notice": self._render_beam_exit_notice()}
        if spec and spec.kind != "reference":
            hints["defaults"] = build_training_defaults(PlateTrainingConfig(spec).final_setup.training)
        return hints

    def _render_beam_exit_notice(self) -> str:
        task = self.build_task()
        if task is None or not task.beam_exit_time:
            return ""
        exit_time = float(Context(prec=4, rounding=ROUND_DOWN).create_decimal(repr(task.beam_exit_time)))
        context = {
            "duration": task.duration,
            "max_speed": task.get_parameter_bounds("speed")[1],
            "exit_time": convert_integral_floats(exit_time),
        }
        return render_to_string(f"{self.page_template}#beam_exit_notice", context)


def _build_alloy_cells(row: JsonObject) -> list[tuple[str, str, Any]]:
    return [(key, label, row.get(key, "")) for key, label in MATERIAL_LABELS.items()]
