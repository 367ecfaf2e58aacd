"""Form fields for the keys of an experiment file. They only parse text; the spec validates the values."""

import re
from functools import cache
from typing import Any

from django import forms

from apps.engine.execution.records import JsonObject
from apps.engine.spec.base import SpecTable, truncate_messages
from apps.submissions.fields import create_number_field

BOOLEAN_LABELS = {True: "yes", False: "no"}


class NumberListField(forms.CharField):
    def __init__(self, *, is_integer: bool = False, **options: Any) -> None:
        super().__init__(required=False, **options)
        self.item_field = create_number_field(is_integer=is_integer)

    def prepare_value(self, value: Any) -> Any:
        return ", ".join(map(str, value)) if isinstance(value, list) else value

    def clean(self, value: Any) -> list[Any] | None:
        tokens = re.findall(r"[^\s,;\[\]]+", super().clean(value))
        return [self.item_field.clean(token) for token in tokens] or None


class ProbesField(forms.CharField):
    widget = forms.Textarea({"rows": 2, "class": "mono", "spellcheck": "false"})

    def prepare_value(self, value: Any) -> Any:
        if not isinstance(value, list):
            return value
        return "\n".join(", ".join(f"{axis} = {probe[axis]}" for axis in probe) for probe in value)

    def clean(self, value: Any) -> list[JsonObject] | None:
        probes, errors = [], []
        for line_number, line in enumerate(super().clean(value).splitlines(), start=1):
            pairs = [pair.split("=") for pair in re.split("[,;]", line.strip("{},; \t")) if pair]
            probe = {pair[0].strip(' "'): _parse_coordinate(pair[1]) for pair in pairs if len(pair) == 2}
            if len(probe) < len(pairs):
                errors.append(f"Write line {line_number} like x = 0.5, y = 0.25, with each axis once.")
            elif probe:
                probes.append(probe)
        if errors:
            raise forms.ValidationError(truncate_messages(errors))
        return probes or None


def _parse_coordinate(text: str) -> float | str:
    """Return a float, or else `text` as a formula, such as `L/2`, for the spec to evaluate."""
    try:
        return float(text)
    except ValueError:
        return text.strip(' "')


class OptionalBooleanField(forms.TypedChoiceField):
    def __init__(self, **options: Any) -> None:
        choices = [("", "default"), *((label, label) for label in BOOLEAN_LABELS.values())]
        super().__init__(choices=choices, coerce="yes".__eq__, empty_value=None, required=False, **options)

    def prepare_value(self, value: Any) -> Any:
        return BOOLEAN_LABELS[value] if isinstance(value, bool) else value


@cache
def _get_property_schemas(table: type[SpecTable]) -> dict[str, JsonObject]:
    return table.model_json_schema()["properties"]


def build_schema_fields(
    table: type[SpecTable], prefix: str, labels: dict[str, str] | None = None
) -> dict[str, forms.Field]:
    """Build a field named `prefix.key` for each key of `table`, so that a new setting needs no form code."""
    fields: dict[str, forms.Field] = {}
    for key, schema in _get_property_schemas(table).items():
        value_schema = schema.get("anyOf", [schema])[0]
        label = (labels or {}).get(key, key.replace("_", " ").capitalize())
        options: dict[str, Any] = {"label": label, "help_text": schema["description"].replace("`", '"')}
        field: forms.Field
        if "enum" in value_schema:
            choices = [("", "default"), *((choice, choice) for choice in value_schema["enum"])]
            field = forms.ChoiceField(choices=choices, required=False, **options)
        elif value_schema["type"] == "boolean":
            field = OptionalBooleanField(**options)
        elif value_schema["type"] == "array":
            field = NumberListField(is_integer=value_schema["items"]["type"] == "integer", **options)
        else:
            field = create_number_field(is_integer=value_schema["type"] == "integer", **options)
        fields[f"{prefix}.{key}"] = field
    return fields
