import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from apps.engine.spec.builtin_tasks import BUILTIN_TASKS
from apps.experiments.deletion import delete_experiment
from apps.experiments.models import ExecutionStatus, Experiment, Outcome, TaskIndexEntry
from apps.review.task_history import TaskHistory
from tests.support.experiment_specs import LINEAR_1D_TASK, THREE_RULE_SEARCH_SPEC, TINY_TRAIN_SPEC
from tests.support.gallery_specs import METHOD_COMPARISON_SPEC
from tests.support.plate_specs import MIXTURE_SEARCH_SPEC

pytestmark = pytest.mark.django_db
THIN_RING_TASK = BUILTIN_TASKS["thin-ring"].task.model_dump(mode="json")


def find_earlier_reads(search):
    return TaskHistory(search.decisions.latest("pk")).find_earlier_reads()


@pytest.mark.parametrize("predates_index", [False, True])
def test_page_lists_earlier_reads_of_every_kind(reviewer_client, create_finished_experiment, predates_index):
    renamed_spec = {**TINY_TRAIN_SPEC, "task": THIN_RING_TASK | {"name": "renamed"}}
    specs = (TINY_TRAIN_SPEC, renamed_spec, METHOD_COMPARISON_SPEC, THREE_RULE_SEARCH_SPEC)
    expected = [create_finished_experiment(spec_data) for spec_data in specs]
    create_finished_experiment({**TINY_TRAIN_SPEC, "task": "edge-strip"})
    create_finished_experiment({"kind": "reference", "task": "thin-ring"})
    decision = create_finished_experiment(THREE_RULE_SEARCH_SPEC).decisions.get()
    create_finished_experiment(TINY_TRAIN_SPEC)
    if predates_index:
        TaskIndexEntry.objects.all().delete()

    page = reviewer_client.get(decision.get_absolute_url())
    assert list(page.context["readers"]) == expected[::-1]
    assert "4 other experiments read the same points" in page.text
    assert "first read" not in page.text


def test_first_read_is_reported_without_loading_reports(reviewer_client, decision):
    assert "No other experiment had read it" in reviewer_client.get(decision.get_absolute_url()).text
    with CaptureQueriesContext(connection) as queries:
        assert TaskHistory(decision).find_earlier_reads().experiment_ids == []
    assert not any(Outcome._meta.db_table in query["sql"] for query in queries)


def test_reads_include_failed_search_and_exclude_failed_training(create_finished_experiment):
    failed_search = create_finished_experiment(THREE_RULE_SEARCH_SPEC)
    create_finished_experiment(TINY_TRAIN_SPEC)
    Experiment.objects.update(status=ExecutionStatus.FAILED)
    reads = find_earlier_reads(create_finished_experiment({**THREE_RULE_SEARCH_SPEC, "seeds": [29, 37]}))
    assert (reads.experiment_ids, reads.sibling_count) == ([failed_search.pk], 1)


def test_measurement_seed_distinguishes_test_sets(create_finished_experiment):
    task = THIN_RING_TASK | {"paper": THIN_RING_TASK["paper"] | {"measurement_seed": 1}}
    create_finished_experiment({**TINY_TRAIN_SPEC, "task": task})
    reads = find_earlier_reads(create_finished_experiment(THREE_RULE_SEARCH_SPEC))
    assert (reads.experiment_ids, reads.other_test_set_count) == ([], 1)


def test_plate_reads_require_equal_materials(create_finished_experiment):
    same_materials = create_finished_experiment(MIXTURE_SEARCH_SPEC)
    other_materials = create_finished_experiment(MIXTURE_SEARCH_SPEC)
    other_materials.keys["materials"][0]["conductivity"] += 1
    other_materials.save(update_fields=["keys"])
    other_materials.task_index.all().delete()
    reads = find_earlier_reads(create_finished_experiment(MIXTURE_SEARCH_SPEC))
    assert (reads.experiment_ids, reads.other_test_set_count) == ([same_materials.pk], 1)


def test_uploads_are_matched_by_content(create_finished_experiment):
    spec_data = {**THREE_RULE_SEARCH_SPEC, "task": {**LINEAR_1D_TASK, "reference": "line.csv"}}

    def create_search(slope):
        rows = "".join(f"{index / 99},{slope * index / 99}\n" for index in range(100))
        return create_finished_experiment(spec_data, uploads={"line.csv": f"x,u\n{rows}".encode()})

    same_data, _, search = map(create_search, (1, 1.01, 1))
    delete_experiment(same_data)
    history = TaskHistory(search.decisions.get())
    assert history.find_earlier_reads().experiment_ids == [same_data.pk]
    assert set(history.experiment_by_decision.values()) == {same_data.pk, search.pk}


def test_deleted_experiments_are_listed_or_counted(create_finished_experiment):
    unidentified, search, training = map(
        create_finished_experiment, (TINY_TRAIN_SPEC, THREE_RULE_SEARCH_SPEC, TINY_TRAIN_SPEC)
    )
    TaskIndexEntry.objects.all().delete()
    for experiment in (unidentified, search, training):
        delete_experiment(experiment)
    # Simulate two deletions that predate the index. The search's decision has its keys.
    TaskIndexEntry.objects.filter(experiment__in=[unidentified, search]).delete()
    reads = find_earlier_reads(create_finished_experiment(THREE_RULE_SEARCH_SPEC))
    assert (reads.experiment_ids, reads.unidentified_count) == ([training.pk, search.pk], 1)
