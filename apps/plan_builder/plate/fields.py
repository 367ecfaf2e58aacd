"""The plate form's composite fields: a parameter's range and the table of alloys."""

import json
from itertools import zip_longest
from typing import Any

from django import forms

from apps.engine.execution.records import JsonObject
from apps.engine.spec.plate_task import MATERIAL_PROPERTIES, MaterialSpec
from apps.materials.formatting import PARAMETER_LABELS, PARAMETER_TITLES, convert_integral_floats
from apps.materials.models import list_library_materials
from apps.submissions.fields import create_number_field


class RangeWidget(forms.MultiWidget):
    def __init__(self, title: str) -> None:
        low = {"inputmode": "decimal", "aria-label": f"{title}: value or low end"}
        high = {"inputmode": "decimal", "aria-label": f"{title}: high end", "placeholder": "fixed"}
        super().__init__({"low": forms.TextInput(low), "high": forms.TextInput(high)})

    def decompress(self, value: Any) -> list[Any]:
        return [value, None]


class RangeField(forms.Field):
    """A fixed value, or the two bounds of a range."""

    def __init__(self, name: str) -> None:
        widget = RangeWidget(PARAMETER_TITLES[name])
        super().__init__(label=PARAMETER_LABELS[name], widget=widget, required=False)

    def clean(self, value: list[str | None]) -> float | list[float]:
        low, high = (create_number_field().clean((text or "").strip()) for text in value)
        if low is None:
            message = "Give a value in the first box, and a range's high end in the second."
            raise forms.ValidationError(message)
        return low if high is None else [low, high]


class MaterialsWidget(forms.Widget):
    def value_from_datadict(self, data: Any, files: Any, name: str) -> list[JsonObject]:
        """Return the non-blank cells of each row by key."""
        keys = list(MaterialSpec.model_fields)
        rows = zip_longest(*(data.getlist(f"{name}.{key}") for key in keys), fillvalue="")
        return [
            {key: cell.strip() for key, cell in zip(keys, row, strict=True) if cell.strip()} for row in rows
        ]


class MaterialsField(forms.Field):
    widget = MaterialsWidget
    default_error_messages = {"required": "Add at least one alloy."}

    def to_python(self, value: Any) -> list[JsonObject]:
        # A blank cell is an explicit None: an omitted key would take a built-in alloy's value.
        blank_cells = dict.fromkeys((*MATERIAL_PROPERTIES, "liquidus"))
        return [blank_cells | row for row in value if row]


def build_alloy_options() -> dict[str, str]:
    """Map the name of each alloy in the library to the JSON of its table row."""
    return {
        alloy.name: json.dumps(convert_integral_floats(alloy.model_dump(exclude_none=True)))
        for alloy in list_library_materials()
    }
