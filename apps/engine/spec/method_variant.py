"""A method in a comparison, with overrides of the experiment's settings."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, StrictBool, model_validator

from apps.engine.spec.base import InputValidationError, SpecTable
from apps.engine.spec.plan import Plan
from apps.engine.spec.rules import COMPARISON_METHODS, SAMPLING_RULES
from apps.engine.spec.search import PlanBudget, SearchSettings
from apps.engine.spec.training import RecipeName, TrainingOverrides
from apps.engine.spec.validators import build_choice_validator

validate_method_name = build_choice_validator(lambda: (*COMPARISON_METHODS, *SAMPLING_RULES), "method")


class MethodVariant(SpecTable):
    """A table in `methods`. An omitted key defaults to the experiment's value."""

    label: Annotated[str, Field(min_length=1, max_length=80, pattern=r"\S")]
    """The method's name in results."""
    method: Annotated[str, AfterValidator(validate_method_name)] | None = None
    """A comparator, a rule or `search`. Give this or `plan`."""
    plan: Plan | None = None
    """A plan to train."""
    recipe: RecipeName | None = None
    """Overrides the experiment's recipe."""
    training: TrainingOverrides = TrainingOverrides()
    """Overrides of the recipe's settings."""
    budget: PlanBudget | None = None
    """The number of plans that a search screens."""
    race: StrictBool | None = None
    """Stop the worst plans early, by successive halving."""
    search: SearchSettings = SearchSettings()
    """Overrides of the search's settings."""

    @property
    def is_search(self) -> bool:
        method = COMPARISON_METHODS.get(self.method or "")
        return method is not None and method.is_search

    @model_validator(mode="after")
    def _validate_key_combinations(self) -> Self:
        if (self.method is None) == (self.plan is None):
            raise InputValidationError({"method": "Give either a method or a plan."})
        values = {"budget": self.budget, "race": self.race, "search": self.search != SearchSettings()}
        search_keys = [key for key, value in values.items() if value]
        if search_keys and not self.is_search:
            message = f'This applies only to a method that searches, and "{self.label}" does not.'
            raise InputValidationError(dict.fromkeys(search_keys, message))
        return self
