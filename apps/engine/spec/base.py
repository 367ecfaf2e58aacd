"""The base model of the experiment file's tables, and validation errors by field path."""

import json
import re
from collections import Counter
from difflib import get_close_matches
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails

UNKNOWN_KEY_MESSAGE = "Unknown key."
MAX_LISTED_ERRORS = 10
MAX_PATH_LENGTH = 250
MAX_MESSAGE_LENGTH = 1500
MAX_VALUE_LENGTH = 80
MESSAGES_BY_ERROR_TYPE = {
    "missing": "Give a value.",
    "tuple_type": "Give a list, in square brackets.",
    "dict_type": "Give a table, such as {{ name = value }}.",
    "model_type": "Give a table, such as {{ name = value }}.",
    "string_type": "Give text, in quotes.",
    "int_type": "Give an integer, without quotes or a decimal point.",
    "float_type": "Give a number, without quotes.",
    "bool_type": "Give true or false, without quotes.",
    "too_short": "The list is too short: give at least {min_length}.",
    "too_long": "The list is too long: give at most {max_length}.",
}
"""Replacements for pydantic's messages, which name Python types instead of TOML types."""


class InputValidationError(ValueError):
    """Invalid input. `all_errors` maps each field's dotted path to its error message.

    `faults` and the exception's message are truncated for display, with a count of the omitted errors.
    Raised inside a validator, the paths are relative to the table being validated.
    """

    def __init__(self, errors: dict[str, str]) -> None:
        self.all_errors = errors
        self.faults = _truncate_errors(errors)
        lines = [f"{path}: {message}" if path else message for path, message in self.faults.items()]
        super().__init__("\n".join(lines))

    def prefix_paths(self, prefix: str) -> "InputValidationError":
        """Return the same errors with `prefix` prepended to each path."""
        errors = {f"{prefix}.{path}".strip("."): message for path, message in self.all_errors.items()}
        return InputValidationError(errors)

    @classmethod
    def from_pydantic_error(cls, error: ValidationError) -> "InputValidationError":
        errors: dict[str, str] = {}
        for detail in error.errors():
            if detail["type"] == "too_short" and len(detail["input"]) >= detail["ctx"]["min_length"]:
                continue  # pydantic counts only the valid entries, and reports the invalid ones separately.
            cause = detail.get("ctx", {}).get("error")
            if isinstance(cause, InputValidationError):
                nested_errors = cause.all_errors
            else:
                nested_errors = {"": str(cause or _format_pydantic_error(detail))}
            for path, message in nested_errors.items():
                full_path = ".".join(str(part) for part in (*detail["loc"], path) if part != "")
                errors.setdefault(full_path, message)
        return cls(errors)


def _truncate_errors(errors: dict[str, str]) -> dict[str, str]:
    """Keep `MAX_LISTED_ERRORS` of `errors` and add a count of the others. Idempotent."""
    omitted_paths: set[str] = set()
    if len(errors) > MAX_LISTED_ERRORS + 1:
        # Each top-level key's first error ranks before any key's second, so one long list hides no other key.
        counts: Counter[str] = Counter()
        ranks = {}
        for path in errors:
            key = path.partition(".")[0]
            counts[key] += 1
            ranks[path] = counts[key]
        omitted_paths = set(sorted(errors, key=ranks.__getitem__)[MAX_LISTED_ERRORS:])
    listed_errors = {
        _shorten_text(path, MAX_PATH_LENGTH): _shorten_text(message, MAX_MESSAGE_LENGTH)
        for path, message in errors.items()
        if path not in omitted_paths
    }
    if omitted_paths:
        keys = {path.partition(".")[0] for path in omitted_paths}
        count_path = _shorten_text(keys.pop(), MAX_PATH_LENGTH) if len(keys) == 1 else ""
        count_message = _describe_omitted_errors(len(omitted_paths))
        listed_errors[count_path] = f"{listed_errors.get(count_path, '')} {count_message}".strip()
    return listed_errors


def truncate_messages(messages: list[str]) -> list[str]:
    """Apply the display limits of `InputValidationError` to the `messages` of one form field."""
    if len(messages) > MAX_LISTED_ERRORS + 1:
        count_message = _describe_omitted_errors(len(messages) - MAX_LISTED_ERRORS)
        messages = [*messages[:MAX_LISTED_ERRORS], count_message]
    return [_shorten_text(message, MAX_MESSAGE_LENGTH) for message in messages]


def _describe_omitted_errors(count: int) -> str:
    return f"{count:,} more errors are not listed."


def _shorten_text(text: str, max_length: int) -> str:
    """Elide the middle of `text`, since a message that quotes a long input ends with the remedy."""
    half = max_length // 2 - 1
    return text if len(text) <= max_length else f"{text[:half]}…{text[-half:]}"


def _format_pydantic_error(detail: ErrorDetails) -> str:
    if template := MESSAGES_BY_ERROR_TYPE.get(detail["type"]):
        message = template.format_map(detail.get("ctx", {}))
    else:
        message = detail["msg"].replace("Input should", "It must").replace("'", '"') + "."
    return append_invalid_value(message, detail["input"])


def append_invalid_value(message: str, value: object) -> str:
    """Add `value` to `message` in TOML notation, if it is a scalar."""
    if not isinstance(value, str | int | float):
        return message
    literal = json.dumps(value, ensure_ascii=False)
    return f"{message} The value is {_shorten_text(literal, MAX_VALUE_LENGTH)}."


def suggest_closest_name(name: str, choices: list[str]) -> str:
    """Return a sentence that suggests the closest match for `name`, or lists all `choices`."""
    # Symbols that differ by case or by an index, as T and t or T0 and T1, are different quantities.
    is_symbol = re.fullmatch(r"..?|.(_.*|\d+)", name)
    if not is_symbol and (matches := get_close_matches(name.lower(), choices, n=1)):
        return f'Did you mean "{matches[0]}"?'
    return f"The choices are {', '.join(choices)}."


def reject_unknown_keys(data: Any, known_keys: list[str], message: str) -> Any:
    """Raise `message`, with a suggestion, for each key of `data` that is not in `known_keys`."""
    keys = [str(key) for key in data if key not in known_keys] if isinstance(data, dict) else []
    if keys:
        errors = {key: f"{message} {suggest_closest_name(key, known_keys)}" for key in keys}
        raise InputValidationError(errors)
    return data


class SpecTable(BaseModel):
    """One table of the experiment file."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, data: Any) -> Any:
        return reject_unknown_keys(data, list(cls.model_fields), UNKNOWN_KEY_MESSAGE)
