import pickle

import pytest

from apps.engine.problems.experiment_validation import validate_experiment
from tests.support.experiment_specs import THREE_RULE_SEARCH_SPEC
from tests.support.plate_specs import PLATE_REFERENCE_SPEC
from workers.study_messages import StudyCompletedMessage


@pytest.mark.parametrize("spec_data", [THREE_RULE_SEARCH_SPEC, PLATE_REFERENCE_SPEC])
def test_study_completed_round_trips_through_pickle(run_cached_study, spec_data):
    output, _ = run_cached_study(validate_experiment(spec_data), {})
    received = pickle.loads(pickle.dumps(StudyCompletedMessage(output))).output
    assert type(received.result) is type(output.result)
    assert received.result.model_dump_json() == output.result.model_dump_json()
    assert received.files.keys() == output.files.keys()
