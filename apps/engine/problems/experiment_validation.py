"""Validation of a new experiment: its schema, and the formulas in its probes."""

import tomllib
from collections.abc import Mapping
from typing import Any

from apps.engine.spec.base import InputValidationError
from apps.engine.spec.equation_task import EquationTask
from apps.engine.spec.experiment_base import ExperimentSpec
from apps.engine.spec.experiment_file import parse_experiment
from apps.engine.text_encoding import decode_text

MAX_EXPERIMENT_FILE_BYTES = 1_000_000


def validate_experiment(data: dict[str, Any]) -> ExperimentSpec:
    """Return the spec that `data` describes, or raise `InputValidationError` with the invalid fields."""
    return parse_experiment(data, _resolve_probes)


def _resolve_probes(raw_probes: Any, tasks: Mapping[str, EquationTask]) -> list[dict[str, float]]:
    # Deferred, because SymPy is slow to import and most experiments have no probes.
    from apps.engine.problems.probes import resolve_probes

    return resolve_probes(raw_probes, tasks)


def parse_experiment_toml(data: bytes) -> ExperimentSpec:
    if len(data) > MAX_EXPERIMENT_FILE_BYTES:
        message = f"An experiment file may hold at most {MAX_EXPERIMENT_FILE_BYTES:,} bytes."
        raise InputValidationError({"": message})
    try:
        return validate_experiment(tomllib.loads(decode_text(data)))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputValidationError({"": f"The file is not valid TOML: {error}"}) from None
