"""Progress of stored experiments, and runtime forecasts for the live workers."""

from dataclasses import dataclass, field
from typing import NamedTuple

from apps.engine.execution.devices import count_usable_cores
from apps.engine.execution.records import JsonObject
from apps.engine.spec.base import InputValidationError
from apps.engine.spec.experiment_base import ExperimentSpec
from apps.engine.studies.study import estimate_runtime
from apps.experiments.models import DeviceQueue, ExecutionStatus, Experiment, LiveView, Worker

CORES_PER_GPU = 32
"""An approximation for initial estimates. A running experiment uses its measured throughput."""
SECONDS_PER_DAY = 86_400


@dataclass
class ExperimentProgress:
    status: str
    activity: str
    fraction: float
    seconds: float
    seconds_left: float | None = None
    """None unless the experiment is computing and within its estimate."""
    waiting: bool = False
    """True if queued, or running while none of its units has a core."""
    queue_position: int = 0
    """While queued, the number of queued experiments with a lower id."""
    live: JsonObject = field(default_factory=dict)
    """The study's intermediate results, such as the plans screened so far."""


@dataclass(frozen=True)
class RuntimeForecast:
    seconds: float
    """Wall time with exclusive use of the workers."""
    worker_count: int
    """Live workers that serve the queue. If 0, `seconds` is for this machine's cores."""
    active_experiment_count: int
    core_seconds: float

    @property
    def needs_confirmation(self) -> bool:
        return self.seconds > SECONDS_PER_DAY


class QueueCapacity(NamedTuple):
    worker_count: int
    core_count: int


class ConfirmationRequiredError(InputValidationError):
    """An experiment is estimated to take over a day, and its submitter has not confirmed that."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        message = f"The estimated time is {seconds / SECONDS_PER_DAY:,.1f} days. Over a day needs confirming."
        super().__init__({"": message})


def get_experiment_progress(experiment: Experiment) -> ExperimentProgress:
    status, activity = experiment.status, experiment.get_status_display()
    progress = ExperimentProgress(status, activity, experiment.fraction, experiment.seconds)
    if status == ExecutionStatus.QUEUED:
        progress.waiting = True
        progress.activity = _describe_wait(experiment, "Waiting in the queue")
        progress.queue_position = Experiment.objects.filter(status=status, pk__lt=experiment.pk).count()
    elif status == ExecutionStatus.RUNNING:
        live_view = LiveView.objects.filter(pk=experiment.pk).first()
        progress.live = live_view.facts if live_view else {}
        progress.waiting = experiment.waiting
        if experiment.waiting:
            progress.activity = _describe_wait(experiment, "Waiting for a free core")
        else:
            progress.activity = experiment.activity or "Starting"
            progress.seconds_left = experiment.seconds_left
    return progress


def _describe_wait(experiment: Experiment, activity: str) -> str:
    return activity if get_queue_capacity(experiment.queue).worker_count else "Waiting for a worker to start"


def forecast_runtime(spec: ExperimentSpec, core_count: int | None = None) -> RuntimeForecast:
    """Forecast for the live workers, or for `core_count` cores if `spec` runs outside the queue."""
    capacity = get_queue_capacity(select_queue(spec))
    estimate = estimate_runtime(spec)
    seconds = estimate.compute_wall_seconds(core_count or capacity.core_count or count_usable_cores())
    active_count = Experiment.objects.filter(status__in=ExecutionStatus.ACTIVE).count()
    return RuntimeForecast(seconds, capacity.worker_count, active_count, estimate.work)


def select_queue(spec: ExperimentSpec) -> DeviceQueue:
    return DeviceQueue.GPU if spec.device == "auto" and spec.kind != "reference" else DeviceQueue.CPU


def get_queue_capacity(queue: str) -> QueueCapacity:
    gpu_count = Worker.objects.count_alive_gpus() if queue == DeviceQueue.GPU else 0
    if gpu_count:
        return QueueCapacity(gpu_count, gpu_count * CORES_PER_GPU)
    slot_counts = Worker.objects.filter_alive().filter(queue=DeviceQueue.CPU).values_list("slots", flat=True)
    return QueueCapacity(len(slot_counts), sum(slot_counts))
