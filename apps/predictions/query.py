"""The settings of a what-if request, applied to one parametric model. Each task family has a subclass."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar

from django.http import Http404

from apps.engine.execution.records import JsonObject
from apps.engine.laser.process_map import ProcessMap
from apps.experiments.models import ExecutionStatus, Experiment
from apps.figures.plotly_builders import PlotlyJson
from apps.predictions import model_cache, reference_checks


class PredictionQuery(ABC):
    """An omitted setting takes its default. The constructor raises `InputValidationError` for a bad one."""

    template_name: ClassVar[str]
    """The what-if page, with a partial named `metrics`."""
    has_process_map: ClassVar[bool] = False
    variation_name: ClassVar[str] = "variation"
    """What `rise_error` is relative to."""

    def __init__(self, experiment: Experiment, model_name: str, settings: Mapping[str, str]) -> None:
        self.experiment, self.model_name, self.settings = experiment, model_name, settings
        self.predictor = model_cache.load_predictor(experiment, model_name)

    @property
    @abstractmethod
    def inputs(self) -> dict[str, float]:
        """The value of each of the model's axes."""

    @abstractmethod
    def build_reference_spec(self) -> JsonObject:
        """Return the experiment of the kind `reference` that solves these settings."""

    @abstractmethod
    def build_controls_context(self) -> dict[str, Any]: ...

    @abstractmethod
    def build_metrics_context(self) -> dict[str, Any]:
        """Return a context that includes `has_reference_field` and `has_reference_metrics`."""

    @abstractmethod
    def build_field_figure(self) -> PlotlyJson: ...

    @abstractmethod
    def build_history_figure(self) -> PlotlyJson: ...

    @abstractmethod
    def build_deviation_figure(self) -> PlotlyJson | None:
        """Return the model minus the reference, or None if these settings have no stored reference."""

    def compute_process_map(self) -> ProcessMap:
        raise Http404(f"Experiment {self.experiment.pk} has no process map.")

    @cached_property
    def reference_check(self) -> Experiment | None:
        """The reference experiment for these settings, in any status."""
        return reference_checks.find_reference_check(self.build_reference_spec())

    @property
    def completed_reference_check(self) -> Experiment | None:
        return (
            self.reference_check
            if self.reference_check and self.reference_check.status == ExecutionStatus.DONE
            else None
        )
