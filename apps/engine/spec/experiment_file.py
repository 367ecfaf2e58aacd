"""Conversion between an experiment's raw data and its spec."""

from collections.abc import Callable, Mapping
from typing import Any

import tomli_w
from pydantic import ValidationError

from apps.engine.execution.registry_table import RegistryTable
from apps.engine.spec.base import UNKNOWN_KEY_MESSAGE, InputValidationError
from apps.engine.spec.equation_task import EquationTask
from apps.engine.spec.experiment_base import ExperimentSpec

SPEC_CLASSES = RegistryTable[type[ExperimentSpec]]("spec_classes")
ProbeResolverFunction = Callable[[Any, Mapping[str, EquationTask]], list[dict[str, float]]]


def parse_experiment(
    data: dict[str, Any], resolve_probes: ProbeResolverFunction | None = None
) -> ExperimentSpec:
    """Validate `data` against the schema, or raise `InputValidationError`.

    This parses no formula, so a stored experiment loads even if the grammar has become stricter.
    For new input, call `validate_experiment`, which passes `resolve_probes`.
    """
    matches = (spec_class for spec_class in SPEC_CLASSES.values() if spec_class.matches_data(data))
    spec_class = next(matches, SPEC_CLASSES["equation"])
    try:
        return spec_class.model_validate(data, context={"resolve_probes": resolve_probes})
    except ValidationError as error:
        errors = InputValidationError.from_pydantic_error(error).all_errors
    for path, message in errors.items():
        # In TOML, a line added at the end of a file belongs to the last table.
        table, _, key = path.partition(".")
        if message.startswith(UNKNOWN_KEY_MESSAGE) and key in spec_class.model_fields:
            errors[path] = f"This is not a key of [{table}]. Move it up, above the file's first [table]."
    raise InputValidationError(errors)


def dump_experiment(experiment: ExperimentSpec) -> dict[str, Any]:
    """Serialize all keys, defaults included, so that changing a default affects no stored experiment."""
    return experiment.model_dump(mode="json", exclude_none=True)


def dump_experiment_toml(experiment: ExperimentSpec) -> str:
    """Serialize `recipe` and the keys that differ from their defaults."""
    data = experiment.model_dump(mode="json", exclude_none=True, exclude_defaults=True)
    return tomli_w.dumps({"kind": experiment.kind, "recipe": experiment.recipe, **data})
