"""Claims, fencing and scheduling at the database level. test_fault_recovery.py uses real processes."""

from datetime import timedelta
from unittest.mock import Mock
from uuid import uuid4

import pytest
from django.urls import reverse
from django.utils import timezone

from apps.engine.number_format import format_percentage
from apps.engine.problems.experiment_validation import validate_experiment
from apps.engine.studies.comparison.analysis import ComparedMethod, analyze_cells
from apps.engine.studies.comparison.reports import ComparisonCell
from apps.engine.studies.conclusions import format_conclusion
from apps.engine.studies.reports import RunCost, TaskReport
from apps.engine.studies.result import ExperimentResult, StudyOutput
from apps.experiments import service
from apps.experiments.models import ExecutionStatus, Experiment, UnitTicket, Worker
from apps.experiments.progress import forecast_runtime, get_experiment_progress
from tests.support.experiment_specs import TINY_SEARCH_SPEC, TINY_TRAIN_SPEC
from workers import claims, dispatcher, recovery
from workers.study_runner import ProgressSnapshot

pytestmark = pytest.mark.django_db


def create_worker(device="cpu", slots=1):
    queue = "cpu" if device == "cpu" else "gpu"
    lease_until = timezone.now() + timedelta(hours=1)
    return Worker.objects.create(
        id=uuid4(), name="w", device=device, queue=queue, slots=slots, lease_until=lease_until
    )


def expire_lease(worker):
    Worker.objects.filter(pk=worker.pk).update(lease_until=timezone.now() - timedelta(seconds=5))
    recovery.reclaim_expired_leases()


def create_queued_experiment(owner=None, **overrides):
    return service.create_experiment(validate_experiment({**TINY_TRAIN_SPEC, **overrides}), {}, owner=owner)


def start_experiment(worker, costs, **overrides):
    attempt = claims.claim_experiment(create_queued_experiment(**overrides).pk, worker)
    for index, cost in enumerate(costs):
        UnitTicket.objects.create(experiment_id=attempt.experiment_id, key=str(index), cost=cost)
    return attempt


def build_output(conclusion="", errors_by_method=None):
    errors_by_method = errors_by_method or {"standard": [0.5]}
    task = TaskReport(name="thin-ring", axes=[], unit="", measure="error", reference="")
    cost = RunCost(seconds=1, steps=1, stages=1)
    cells = [
        ComparisonCell(task=task.name, seed=seed, method=method, error=error, cost=cost)
        for method, errors in errors_by_method.items()
        for seed, error in enumerate(errors)
    ]
    analysis = analyze_cells(cells, [ComparedMethod(name, name) for name in errors_by_method], [task])
    result = ExperimentResult[None](**dict(analysis), family="equation", kind="compare", details=None)
    return StudyOutput(conclusion, [], result, {}, None)


def claim_batch(worker, capacity=1, reserved_id=None):
    return claims.claim_units(worker, claims.get_served_queues(worker), capacity, reserved_id)


def test_writes_are_fenced_after_lease_expiry():
    lost_worker, successor = create_worker(), create_worker()
    stale_attempt = start_experiment(lost_worker, [1])
    stale_batch = claim_batch(lost_worker)
    expire_lease(lost_worker)
    current_attempt = claims.claim_experiment(stale_attempt.experiment_id, successor)
    assert claims.claim_experiment(stale_attempt.experiment_id, create_worker()) is None
    current_batch = claim_batch(successor)

    assert not claims.filter_claimed_tickets(stale_batch.tickets) and claims.filter_claimed_tickets(
        current_batch.tickets
    )
    assert not stale_attempt.record_progress(ProgressSnapshot("late", 0.5, 1, {}))
    assert not stale_attempt.mark_failed("late") and not stale_attempt.mark_done(build_output("late"))
    assert current_attempt.mark_done(build_output("current"))
    assert not current_attempt.mark_done(build_output("twice"))
    assert Experiment.objects.get().conclusion == "current"


def test_mark_done_fails_after_cancellation():
    attempt = start_experiment(create_worker(), [1])
    assert service.cancel_experiment(attempt.experiment)
    assert not attempt.mark_done(build_output()) and not UnitTicket.objects.exists()


def test_experiment_fails_after_max_interruptions_and_can_be_retried():
    experiment = create_queued_experiment()
    for _ in range(recovery.MAX_INTERRUPTIONS + 1):
        worker = create_worker()
        assert claims.claim_experiment(experiment.pk, worker)
        expire_lease(worker)
    experiment.refresh_from_db()
    assert experiment.status == ExecutionStatus.FAILED
    assert experiment.failure.startswith(recovery.WORKER_UNRESPONSIVE_MESSAGE)
    assert "4 times with no progress" in experiment.failure and "memory" not in experiment.failure
    assert service.retry_experiment(experiment)
    assert (experiment.status, experiment.failure) == (ExecutionStatus.QUEUED, "")


def test_deregister_worker_requeues_without_incrementing_interruptions():
    worker = create_worker()
    start_experiment(worker, [1])
    claim_batch(worker)
    recovery.deregister_worker(worker.pk)
    for model in (Experiment, UnitTicket):
        assert list(model.objects.values_list("status", "interruptions")) == [(ExecutionStatus.QUEUED, 0)]


def test_claim_units_balances_cost_across_experiments():
    worker = create_worker()
    long_attempt = start_experiment(worker, [6] * 5)
    claim_batch(worker)
    short_attempt = start_experiment(worker, [1] * 8)
    claimed_ids = [claim_batch(worker).experiment_id for _ in range(10)]
    assert claimed_ids == [
        short_attempt.experiment_id,
        long_attempt.experiment_id,
        *[short_attempt.experiment_id] * 6,
        long_attempt.experiment_id,
        short_attempt.experiment_id,
    ]


def test_slot_reservation_applies_only_to_lowest_fair_share():
    worker = create_worker()
    long_attempt, short_attempt = start_experiment(worker, [6, 6]), start_experiment(worker, [])
    assert claim_batch(worker).experiment_id == long_attempt.experiment_id
    assert claim_batch(worker, reserved_id=short_attempt.experiment_id) is None
    Experiment.objects.filter(pk=short_attempt.experiment_id).update(share=7)
    assert (
        claim_batch(worker, reserved_id=short_attempt.experiment_id).experiment_id
        == long_attempt.experiment_id
    )


def test_cpu_worker_batches_only_low_cost_units():
    worker = create_worker()
    start_experiment(worker, [0.01, 0.01, 0.01, 1, 1])
    assert [len(claim_batch(worker).tickets) for _ in range(3)] == [3, 1, 1]


def test_claim_short_units_skips_long_batches_and_excluded_experiments():
    worker = create_worker()
    excluded_attempt, short_attempt, long_attempt = (
        start_experiment(worker, [cost, cost]) for cost in (1, 2, 50)
    )

    def claim_short_batch(max_cost):
        return claims.claim_short_units(
            worker, ["gpu"], 1, max_cost, excluded_ids={excluded_attempt.experiment_id}
        )

    assert claim_short_batch(max_cost=1.5) is None
    assert claim_short_batch(max_cost=10).experiment_id == short_attempt.experiment_id
    assert not UnitTicket.objects.filter(
        experiment=long_attempt.experiment_id, status=ExecutionStatus.RUNNING
    ).exists()


@pytest.mark.parametrize(
    ("tickets", "expected_waiting"),
    [
        ([{"status": ExecutionStatus.QUEUED}], True),
        ([{"status": ExecutionStatus.RUNNING, "suspended": True}], True),
        ([{"status": ExecutionStatus.QUEUED}, {"status": ExecutionStatus.RUNNING}], False),
        ([], False),
    ],
)
def test_status_is_waiting_without_available_core(authenticated_client, tickets, expected_waiting):
    attempt = start_experiment(create_worker(), [])
    for index, columns in enumerate(tickets):
        UnitTicket.objects.create(experiment_id=attempt.experiment_id, key=str(index), cost=1, **columns)
    attempt.record_progress(ProgressSnapshot("Training", 0, 1, {}))

    progress = authenticated_client.get(f"/api/experiments/{attempt.experiment_id}").json()["progress"]
    expected = (True, "Waiting for a free core", None) if expected_waiting else (False, "Training", 1)
    assert (progress["waiting"], progress["activity"], progress["seconds_left"]) == expected
    page = authenticated_client.get(attempt.experiment.get_absolute_url()).text
    assert (">Waiting</span>" in page) == expected_waiting == ("Time left" not in page)
    queue = authenticated_client.get(reverse("gallery:queue")).context
    assert [row.pk for row in queue["waiting" if expected_waiting else "running"]] == [attempt.experiment_id]


def test_cpu_worker_serves_gpu_queue_only_without_gpu_workers():
    cpu, gpu = create_worker(), create_worker("cuda:0")
    attempt = start_experiment(gpu, [1] * 3)
    assert claim_batch(cpu) is None
    assert len(claim_batch(gpu, capacity=100).tickets) == 3
    expire_lease(gpu)
    assert claims.find_oldest_queued_experiment(claims.get_served_queues(cpu)) == attempt.experiment_id
    claims.claim_experiment(attempt.experiment_id, cpu)
    assert claim_batch(cpu).experiment_id == attempt.experiment_id
    assert Experiment.objects.get().device == "cuda:0, cpu"


def test_gpu_workers_split_ready_units_and_ignore_cpu_queue():
    first_gpu, second_gpu = create_worker("cuda:0"), create_worker("cuda:1")
    start_experiment(create_worker(), [1] * 4, device="cpu")
    start_experiment(first_gpu, [1] * 9)
    assert [len(claim_batch(gpu, capacity=100).tickets) for gpu in (first_gpu, second_gpu)] == [5, 4]
    assert claim_batch(first_gpu, capacity=100) is None


def test_owner_without_running_experiment_has_priority(user, django_user_model):
    queued_experiments = [create_queued_experiment(user) for _ in range(3)]
    other_users_experiment = create_queued_experiment(django_user_model.objects.create_user("newcomer"))
    assert claims.find_oldest_queued_experiment(["gpu"]) == queued_experiments[0].pk
    claims.claim_experiment(queued_experiments[0].pk, create_worker())
    assert claims.find_oldest_queued_experiment(["gpu"]) == other_users_experiment.pk
    assert get_experiment_progress(other_users_experiment).queue_position == 2


@pytest.mark.parametrize(("redis_url", "expected_claim_count"), [("", 1), ("redis://127.0.0.1", 0)])
def test_dispatcher_polls_between_reconciliations_only_without_redis(
    settings, monkeypatch, redis_url, expected_claim_count
):
    settings.REDIS_URL = redis_url
    claim_experiment = Mock(return_value=None)
    monkeypatch.setattr(claims, "claim_experiment", claim_experiment)
    monkeypatch.setattr(dispatcher, "POLL_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(dispatcher, "RECONCILE_INTERVAL_SECONDS", 3600)
    work_dispatcher = dispatcher.WorkDispatcher(create_worker(slots=0))
    work_dispatcher.run_iteration()
    create_queued_experiment()
    work_dispatcher.run_iteration()
    assert claim_experiment.call_count == expected_claim_count


def test_forecast_scales_with_live_worker_count():
    spec = validate_experiment({**TINY_SEARCH_SPEC, "seeds": [1, 2, 3, 4]})
    assert forecast_runtime(spec).worker_count == 0
    create_worker()
    single_worker_forecast = forecast_runtime(spec)
    create_worker(), create_worker(slots=0)
    assert forecast_runtime(spec).worker_count == 2
    assert forecast_runtime(spec).seconds == pytest.approx(single_worker_forecast.seconds / 2)


@pytest.mark.parametrize(
    ("errors", "best_error", "headline_error"),
    [
        ({"steady": [0.2, 0.4], "unstable": [0.01, None], "poor": [0.5, 0.5]}, 0.3, 0.3),
        ({"baseline": [0.2, 0.4], "noisy": [0.3, 0.1]}, 0.2, 0.3),
        ({"baseline": [0.2, 0.4], "noisy": [0.001, 0.009], "clear": [0.1, 0.2004]}, 0.005, 0.1502),
    ],
)
def test_mark_done_stores_best_and_headline_errors(errors, best_error, headline_error):
    start_experiment(create_worker(), []).mark_done(build_output(errors_by_method=errors))
    experiment = Experiment.objects.get()
    assert (experiment.error, experiment.headline_error) == pytest.approx((best_error, headline_error))
    assert format_percentage(headline_error) in format_conclusion(experiment.outcome.result).split(". ")[0]
