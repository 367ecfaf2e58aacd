"""The `[search]` table."""

from typing import Annotated, Literal

from pydantic import Field, StrictBool, StrictInt

from apps.engine.spec.base import SpecTable
from apps.engine.spec.plan import BlendWeight, RuleName
from apps.engine.spec.validators import NO_DUPLICATES, NOT_EMPTY

PlanFamilyName = Literal["full", "short"]
PlanBudget = Annotated[StrictInt, Field(ge=1, le=5000)]
ReplicateCount = Annotated[StrictInt, Field(ge=0, le=100)]
PercentThreshold = Annotated[float, Field(ge=0, le=100, strict=True)]


class SearchSettings(SpecTable):
    """The `[search]` table. An omitted key defaults to the recipe's value."""

    bank: Annotated[tuple[RuleName, ...], NOT_EMPTY, NO_DUPLICATES] | None = None
    """The rules whose fixed plans are screened."""
    shortlist: Annotated[StrictInt, Field(ge=1, le=9)] | None = None
    """How many of the best rules are switched and blended."""
    weights: Annotated[tuple[BlendWeight, ...], Field(max_length=20), NOT_EMPTY, NO_DUPLICATES] | None = None
    """The fractions of a blend's points that come from its first rule."""
    stages: Annotated[StrictInt, Field(ge=2, le=4)] | None = None
    """Stages of a plan. The training steps are divided evenly among them."""
    family: PlanFamilyName | None = None
    """`short` composes only pairs of rules, with four schedules of weights, as the paper does for Burgers."""
    sobol_warm_up: StrictBool | None = None
    """Every plan trains its first stage on one shared Sobol set."""
    guard_threshold: PercentThreshold | None = None
    """Percent by which the best composed plan must improve on the best fixed plan."""
    anchor_threshold: PercentThreshold | None = None
    """Percent by which the guard's choice must improve on the recipe's default plan."""
    fixed_finalists: Annotated[StrictInt, Field(ge=1, le=11)] | None = None
    """Fixed plans that advance to confirmation."""
    composed_finalists: Annotated[StrictInt, Field(ge=1, le=50)] | None = None
    """Switched and blended plans that advance to confirmation."""
    confirmations: Annotated[StrictInt, Field(ge=1, le=4)] | None = None
    """Reruns of each finalist."""
    screening_share: Annotated[float, Field(ge=0.01, le=1, strict=True)] | None = None
    """The length of a screening training, as a fraction of the full training."""
