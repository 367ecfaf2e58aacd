"""Rewrites the reference in experiment-file.md from the schema: `make docs`."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from apps.engine.spec.equation_experiment import EquationExperiment
from apps.engine.spec.experiment_base import ExperimentSpec
from apps.engine.spec.plate_experiment import PlateExperiment

PAGE_PATH = Path(__file__).with_name("experiment-file.md")
GENERATED_SECTION_MARKER = "<!-- `make docs` writes the rest of this page from the schema. -->\n"
MODELS_BY_SECTION_TITLE = {
    "Keys of every experiment": ExperimentSpec,
    "Keys of an experiment on equations": EquationExperiment,
    "Keys of an experiment on the plate": PlateExperiment,
}
BOUND_SYMBOLS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
TYPE_LABELS = {
    "string": "text",
    "integer": "whole number",
    "number": "number",
    "boolean": "`true` or `false`",
}
JsonSchema = dict[str, Any]


def render_reference_page() -> str:
    sections = [
        line
        for title, model in MODELS_BY_SECTION_TITLE.items()
        for line in _render_model_section(title, model)
    ]
    return (
        PAGE_PATH.read_text().partition(GENERATED_SECTION_MARKER)[0]
        + GENERATED_SECTION_MARKER
        + "\n".join(sections)
        + "\n"
    )


def _render_model_section(title: str, model: type[ExperimentSpec]) -> Iterator[str]:
    schema = model.model_json_schema()
    inherited_keys = () if model is ExperimentSpec else ExperimentSpec.model_fields
    fields = {key: field for key, field in schema["properties"].items() if key not in inherited_keys}
    yield from ["", f"## {title}", *_render_key_table(fields, schema["required"])]
    for name, path in _find_nested_tables(fields, schema["$defs"], "").items():
        table = schema["$defs"][name]
        heading = f"### Keys of `{path}`" + (" on the plate" if model is PlateExperiment else "")
        yield from ["", heading, *_render_key_table(table["properties"], table.get("required", []))]


def _find_nested_tables(fields: JsonSchema, definitions: JsonSchema, prefix: str) -> dict[str, str]:
    """Return the first key path of each nested table, by definition name. Skip those of other sections."""
    paths: dict[str, str] = {}
    for key, field in fields.items():
        for name in re.findall(r'"#/\$defs/(\w+)"', json.dumps(field)):
            if not (prefix and key in {*ExperimentSpec.model_fields, *EquationExperiment.model_fields}):
                nested = _find_nested_tables(definitions[name]["properties"], definitions, f"{prefix}{key}.")
                for table_name, path in {name: prefix + key, **nested}.items():
                    paths.setdefault(table_name, path)
    return paths


def _render_key_table(fields: JsonSchema, required: list[str]) -> Iterator[str]:
    yield from ["", "| Key | Value | Default | Meaning |", "|---|---|---|---|"]
    for key, field in fields.items():
        description = " ".join(field.get("description", "").split()).replace("|", r"\|")
        default = "required" if key in required else _format_default(field)
        yield f"| `{key}` | {_format_field_type(field)} | {default} | {description} |"


def _format_default(field: JsonSchema) -> str:
    value = field.get("default")
    if isinstance(value, list):
        value = [entry.get("name", entry) if isinstance(entry, dict) else entry for entry in value]
    return "" if value in (None, "", []) or isinstance(value, dict) else f"`{json.dumps(value)}`"


def _format_field_type(field: JsonSchema) -> str:
    if choices := field.get("enum") or ("const" in field and [field["const"]]):
        return ", ".join(f"`{json.dumps(choice)}`" for choice in choices)
    if "anyOf" in field:
        return " or ".join(
            dict.fromkeys(_format_field_type(part) for part in field["anyOf"] if part.get("type") != "null")
        )
    if "prefixItems" in field:
        return f"[{', '.join(map(_format_field_type, field['prefixItems']))}]"
    if field.get("type") == "array":
        limit = f"up to {field['maxItems']:,}: " if "maxItems" in field else ""
        return f"list ({limit}{_format_field_type(field['items'])})"
    limits = [f"{sign} {field[bound]:,.10g}" for bound, sign in BOUND_SYMBOLS.items() if bound in field]
    return f"{TYPE_LABELS.get(field.get('type', ''), 'table')} {', '.join(limits)}".strip()


if __name__ == "__main__":
    PAGE_PATH.write_text(render_reference_page())
