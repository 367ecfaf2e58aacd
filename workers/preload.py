"""Importing this module warms up the engine: its lazy imports and the formula grammar."""

import scipy.stats  # noqa: F401

import apps.engine.studies.study_execution  # noqa: F401
from apps.engine.problems.experiment_validation import validate_experiment
from apps.engine.studies.study import check_experiment, estimate_runtime
from workers.garbage_collection import tune_garbage_collector

for spec_data in ({"kind": "search", "task": "thin-ring"}, {"kind": "cfm", "task": "plate"}):
    spec = validate_experiment(spec_data)
    check_experiment(spec, {})
    estimate_runtime(spec)
tune_garbage_collector()
