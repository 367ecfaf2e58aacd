"""Running small studies in this process."""

import asyncio
import json

import pytest

from apps.engine.compute.inline_executor import InlineExecutor
from apps.engine.execution.records import DirectoryStore
from apps.engine.execution.study_context import StudyContext
from apps.engine.problems.experiment_validation import validate_experiment
from apps.engine.studies.study import check_experiment, run_study
from tests.support.experiment_specs import TINY_TRAIN_SPEC


@pytest.fixture(scope="session")
def shared_store(tmp_path_factory):
    return DirectoryStore(tmp_path_factory.mktemp("studies"))


@pytest.fixture(scope="session")
def create_study_context(shared_store):
    def create_context(store=shared_store, decision_log=None):
        return StudyContext(InlineExecutor(store), store, decision_log)

    return create_context


@pytest.fixture(scope="session")
def run_tiny_study(create_study_context):
    """`spec_data` overrides the keys of a tiny training on the thin ring; None removes a key."""

    def run_experiment(context=None, **spec_data):
        experiment = validate_experiment(
            {key: value for key, value in (TINY_TRAIN_SPEC | spec_data).items() if value is not None}
        )
        check_experiment(experiment, {})
        output = asyncio.run(run_study(experiment, context or create_study_context()))
        json.dumps([output.runs, output.result.to_api_report(), output.thumbnail], allow_nan=False)
        return output

    return run_experiment
