"""Field validators that several tables share."""

from collections.abc import Callable, Collection
from typing import Any

from pydantic import AfterValidator, BeforeValidator

from apps.engine.spec.base import SpecTable, append_invalid_value, suggest_closest_name


def build_choice_validator(list_choices: Callable[[], Collection[str]], noun: str) -> Callable[[str], str]:
    """`list_choices` is called at each validation, so that it may read a registry table."""

    def validate_choice(name: str) -> str:
        if name not in list_choices():
            suggestion = suggest_closest_name(name[:80], list(list_choices()))
            raise ValueError(f'There is no {noun} "{name[:80]}". {suggestion}')
        return name

    return validate_choice


def build_name_or_table_validator(
    validate_name: Callable[[str], str], table_class: type[SpecTable], expected: str
) -> BeforeValidator:
    """Validate a union by the value's own type, so that there is one error, not one for each member."""

    def validate_union(value: Any) -> Any:
        if isinstance(value, str):
            return validate_name(value)
        if not isinstance(value, (dict, table_class)):
            raise ValueError(append_invalid_value(f"Give {expected}.", value))
        return table_class.model_validate(value)

    return BeforeValidator(validate_union)


def _reject_empty_list(entries: tuple[Any, ...]) -> tuple[Any, ...]:
    if not entries:
        raise ValueError("The list is empty.")
    return entries


def _reject_duplicate_entries(entries: tuple[Any, ...]) -> tuple[Any, ...]:
    for index, entry in enumerate(entries):
        first_index = entries.index(entry)
        if first_index < index:
            raise ValueError(f"Entry {index + 1} repeats entry {first_index + 1}, and would run twice.")
    return entries


NOT_EMPTY = AfterValidator(_reject_empty_list)
"""Unlike `min_length`, this adds no second error for a list whose only entry is invalid."""
NO_DUPLICATES = AfterValidator(_reject_duplicate_entries)
