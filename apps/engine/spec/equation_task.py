"""The `[task]` table of an equation. `problems.parsing.parse_problem` parses its formulas."""

import json
import math
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, JsonValue

from apps.engine.spec.base import SpecTable, append_invalid_value, reject_unknown_keys
from apps.engine.spec.search import PlanFamilyName
from apps.engine.spec.training import PointCount, PoolSize, Precision, StepCount

MAX_FORMULA_LENGTH = 2000
MAX_CONSTANTS = 60
ALLOWED_COORDINATES = ("x", "y", "z", "t")
OPERATOR_SPACING_PATTERN = re.compile(r" *([-+=]) *")
UPLOAD_READING_KEYS = {"reference_columns", "reference_units", "reference_decimal", "reference_table"}
NON_DEFINING_KEYS = {"name", "paper", "reference", *UPLOAD_READING_KEYS}
"""The keys of `EquationTask` that do not affect the solution. Every other key is part of its definition."""


def _validate_formula_length(value: Any) -> Any:
    if isinstance(value, str) and len(value) > MAX_FORMULA_LENGTH:
        raise ValueError(f"A formula may have at most {MAX_FORMULA_LENGTH:,} characters, not {len(value):,}.")
    return value


def validate_number_or_formula(value: Any) -> Any:
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        raise ValueError(append_invalid_value('Give a number, or a formula in quotes such as "2*pi".', value))
    if not isinstance(value, str) and not (abs(value) < 1e300 and math.isfinite(value)):
        raise ValueError("Give a finite number.")
    return _validate_formula_length(value)


def _convert_number_to_text(value: Any) -> Any:
    return str(value) if isinstance(value, int | float) and not isinstance(value, bool) else value


def _validate_interval(value: Any) -> Any:
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise ValueError(append_invalid_value("Give the two ends, as in [0, 1].", value))
    return tuple(validate_number_or_formula(bound) for bound in value)


def _validate_constant(value: Any) -> Any:
    return _validate_interval(value) if isinstance(value, list | tuple) else validate_number_or_formula(value)


def _validate_coordinate_names(value: Any) -> Any:
    if value == {}:
        raise ValueError("Give at least one of x, y, z and t, as in { x = [0, 1] }.")
    return reject_unknown_keys(value, list(ALLOWED_COORDINATES), "Not a coordinate.")


OMIT_IF_NONE = Field(exclude_if=lambda value: value is None)
FormulaText = Annotated[str, BeforeValidator(_validate_formula_length)]
LabelText = Annotated[str, Field(max_length=200)]
IntervalSpec = Annotated[tuple[float | str, float | str], BeforeValidator(_validate_interval)]
ConstantSpec = Annotated[float | str | tuple[float | str, float | str], BeforeValidator(_validate_constant)]


class FaceCondition(SpecTable):
    on: FormulaText
    """A face such as `x = 0` or `t = 0`, or `boundary`: every spatial face that no other condition names."""
    equation: Annotated[FormulaText, BeforeValidator(_convert_number_to_text)]
    """An equation or a value of u. `u_n` is the outward normal derivative, and `exact` the known solution."""


class PaperSettings(SpecTable):
    """The `paper` recipe's per-task settings. The defaults are those of the Poisson tasks."""

    steps: StepCount = 360
    """Total Adam steps."""
    points: PointCount = 384
    """Interior collocation points."""
    pool: PoolSize = 1536
    """Candidates that a rule scores."""
    precision: Precision = "float32"
    """Floating-point precision of the training."""
    sobol_warm_up: bool = False
    """Every plan trains its first stage on one shared Sobol set."""
    family: PlanFamilyName = "full"
    """The plans searched: 8 fixed, 32 switching and 100 blended, or 8, 6 and 12."""
    measurement_seed: Annotated[int, Field(ge=0, lt=2**31)] = 20260418
    """Scramble seed of the six measurement sets."""


class EquationTask(SpecTable):
    name: LabelText = ""
    """The task's name in results."""
    domain: Annotated[dict[str, IntervalSpec], BeforeValidator(_validate_coordinate_names)]
    """The bounds of each coordinate: x, y and z are space, and t is time."""
    constants: Annotated[dict[LabelText, ConstantSpec], Field(max_length=MAX_CONSTANTS)] = {}
    """Numbers, ranges `[low, high]` that the model learns, and formulas such as `"k(u)" = "1 + u^2"`."""
    equation: FormulaText
    """The equation for u. Where `exact` is given and `f` is not, the forcing `f` is derived."""
    conditions: Annotated[tuple[FaceCondition, ...], Field(max_length=16)] = ()
    """Initial and boundary conditions."""
    periodic: Annotated[tuple[Literal["x", "y", "z"], ...], Field(max_length=3)] = ()
    """Coordinates along which the solution repeats."""
    units: Annotated[dict[LabelText, LabelText], Field(max_length=70)] = {}
    """Units of the coordinates, ranges and u. They label the axes and convert an uploaded file."""
    exact: FormulaText | None = None
    """A known solution."""
    reference: Annotated[str, Field(min_length=1, max_length=255)] | None = None
    """A file with the solution. With neither this nor `exact`, a reference is computed."""
    reference_columns: Annotated[dict[LabelText, LabelText], Field(max_length=70)] = {}
    """The file's column for each coordinate and for u, where the column names are ambiguous."""
    reference_units: Annotated[dict[LabelText, LabelText], Field(max_length=70)] = {}
    """The file's units, if it does not declare them."""
    # Omitted from dumps while unset, since digests of stored decisions and work units hash the dump.
    reference_decimal: Annotated[Literal[".", ","] | None, OMIT_IF_NONE] = None
    """The file's decimal mark, where numbers such as `1.200` are ambiguous."""
    reference_table: Annotated[LabelText | None, OMIT_IF_NONE] = None
    """The sheet or table to read, where several in the file match the task."""
    paper: PaperSettings = PaperSettings()
    """The `paper` recipe's per-task settings."""

    @property
    def upload_names(self) -> list[str]:
        return [self.reference] if self.reference else []

    def dump_definition(self) -> dict[str, JsonValue]:
        """Return the keys that determine the solution, as JSON for cache keys and digests.

        Default values are omitted, so that adding a key changes no stored digest. The exceptions are
        `always_hashed`, which those digests already include.
        """
        always_hashed = {"constants", "conditions", "periodic", "units", "exact"}
        changed = self.model_dump(mode="json", exclude=NON_DEFINING_KEYS, exclude_defaults=True)
        return self.model_dump(mode="json", include=always_hashed) | changed

    def dump_content(self, upload_digests: Mapping[str, str]) -> dict[str, JsonValue]:
        """Return the definition and, for an upload, its digest and the keys that say how to read it."""
        definition = OPERATOR_SPACING_PATTERN.sub(r"\1", json.dumps(self.dump_definition()))
        content: dict[str, JsonValue] = json.loads(definition)
        if self.reference:
            content["reference"] = upload_digests[self.reference]
            content |= self.model_dump(mode="json", include=UPLOAD_READING_KEYS, exclude_defaults=True)
        return content
