import pytest

from apps.engine.spec.builtin_tasks import BUILTIN_TASKS
from apps.engine.spec.equation_task import EquationTask

MINIMAL_TASK = {"domain": {"x": [0, 1]}, "equation": "u_xx = 1"}
RELEASED_KEYS = {"domain", "constants", "equation", "conditions", "periodic", "exact", "units"}


class ExtendedTask(EquationTask):
    region: str = "box"


def test_dump_definition_equals_released_dump():
    for task in [EquationTask(**MINIMAL_TASK), *(builtin.task for builtin in BUILTIN_TASKS.values())]:
        assert task.dump_definition() == task.model_dump(mode="json", include=RELEASED_KEYS)


def test_dump_definition_includes_new_key_only_when_not_default():
    definition = EquationTask(**MINIMAL_TASK).dump_definition()
    assert ExtendedTask(**MINIMAL_TASK, region="box").dump_definition() == definition
    assert ExtendedTask(**MINIMAL_TASK, region="disc").dump_definition() == definition | {"region": "disc"}


@pytest.mark.parametrize(
    "overrides",
    [
        {"name": "Rod"},
        {"paper": {"steps": 8}},
        {"reference": "rod.csv", "reference_columns": {"x": "depth"}, "reference_units": {"x": "mm"}},
        {"reference_decimal": ",", "reference_table": "Run 2"},
    ],
)
def test_dump_definition_excludes_non_defining_keys(overrides):
    task = EquationTask(**MINIMAL_TASK, **overrides)
    assert task.dump_definition() == EquationTask(**MINIMAL_TASK).dump_definition()
