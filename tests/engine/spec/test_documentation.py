import re

import pytest

from apps.engine.problems.experiment_validation import parse_experiment_toml
from apps.engine.studies.study import check_experiment, estimate_runtime
from docs.key_reference import PAGE_PATH, render_reference_page


def test_key_reference_matches_schema():
    assert PAGE_PATH.read_text() == render_reference_page(), "Run `make docs`."


@pytest.mark.parametrize(
    "example", re.findall(r"```toml\n(.*?)```", PAGE_PATH.read_text(), re.DOTALL), ids=len
)
def test_documented_example_passes_validation(example):
    spec = parse_experiment_toml(example.encode())
    check_experiment(spec, {})
    assert estimate_runtime(spec).work > 0
