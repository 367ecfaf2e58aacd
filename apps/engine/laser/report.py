"""The plate's part of a result. `apps.engine.laser.results.PlateResults` reads the files named here."""

from collections.abc import Sequence
from typing import Self

from pydantic import BaseModel, ConfigDict

from apps.engine.spec.plan import BaseDistributionName, MixtureStep
from apps.engine.spec.plate_experiment import PlateMethodName
from apps.engine.spec.training import RecipeName


class FrozenReportModel(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class TemperatureErrors(FrozenReportModel):
    """Against the reference, on the nodes of `build_evaluation_nodes`."""

    error: float
    """Relative L2 of absolute temperature, as a fraction."""
    rise_error: float
    """Relative L2 of the rise above ambient."""
    worst: float
    """The largest deviation, K."""


class MeltPool(FrozenReportModel):
    """The region above the liquidus, in mm."""

    length: float
    width: float
    depth: float
    front: float
    """x of its leading end."""
    tail: float
    """x of its trailing end on the top face, where it solidifies."""
    cooling_rate: float
    """K/s at the tail; positive when cooling."""
    gradient: float
    """K/mm at the tail."""


class EnergyBalance(FrozenReportModel):
    """Joules since the start."""

    absorbed: float
    stored: float
    surface_loss: float
    bottom_loss: float

    @property
    def imbalance(self) -> float | None:
        """The fraction of the absorbed energy that the field creates (+) or destroys (-)."""
        accounted_energy = self.stored + self.surface_loss + self.bottom_loss
        return accounted_energy / self.absorbed - 1 if self.absorbed > 0 else None


class FieldMetrics(FrozenReportModel):
    """A field at one time: mid-scan, in a report."""

    peak: float
    """K."""
    pool: MeltPool | None
    """None where nothing melts, or the material has no liquidus."""
    energy: EnergyBalance


class MaterialReport(FrozenReportModel):
    """One of the experiment's materials, in its order, with its reference solution."""

    label: str
    """The name, made distinct where two share one."""
    parameters: dict[str, float]
    extrapolated: list[str]
    refinement: TemperatureErrors
    """How far the reference moved when its grid and time step were refined."""
    measures: FieldMetrics
    measures_by_time: list[FieldMetrics] = []
    """At each of the file's `t`, in an experiment of the kind `reference`."""
    probes: list[float]
    seconds: float
    file: str
    """Axes `x`, `y`, `z`, `t`; kelvin in `top[t, x, y]`, `section[t, x, z]` (along the track) and
    `history[depth, time]` at `history_points[depth, xyz]` and `history_t`."""


class PlateVariant(FrozenReportModel):
    """One way of training: a column of the error table."""

    method: PlateMethodName
    base: BaseDistributionName
    alpha: float
    """1 where the base alone gives the points."""

    @property
    def key(self) -> str:
        return f"{self.method}-{self.base}" + (f"-{self.alpha!r}" if self.method == "cfm" else "")

    @property
    def step(self) -> MixtureStep:
        return MixtureStep(base=self.base, alpha=self.alpha, per_material=self.method == "n-pinn")

    @property
    def label(self) -> str:
        return self.step.label

    @classmethod
    def from_searched_step(cls, step: MixtureStep, baseline: MixtureStep) -> Self:
        return cls(method="static" if step == baseline else "cfm", base=step.base, alpha=step.alpha)


class PlateTrainingReport(FrozenReportModel):
    """One final training."""

    variant: PlateVariant
    seed: int
    material: int | None
    """The one material of an N-PINN; None for a parametric model."""
    steps: int
    residual_evaluations: int
    seconds: float
    stop_reason: str
    model_file: str | None
    """None if it diverged."""
    dynamics_file: str
    """`step`, `loss` and each term's mean square (`interior`, `boundary`, and under `paper` `initial`).
    At each `check_step`: `empirical` and `population` loss, and `error[check, material]` and
    `rise_error[check, material]` on a random part of the nodes (one column for an N-PINN)."""


class MaterialRunReport(FrozenReportModel):
    """One trained network on one material."""

    trained: int
    """An index into `PlateReport.trainings`."""
    material: int
    errors: TemperatureErrors | None = None
    """None if it diverged."""
    measures: FieldMetrics | None = None
    probes: list[float | None]


class FlowGeneratorReport(FrozenReportModel):
    """A warm start and the flow fitted to its residual: the extra cost of every alpha of its base."""

    base: BaseDistributionName
    seed: int
    warm_seconds: float
    warm_residual_evaluations: int
    flow_seconds: float
    """Scoring the pools and fitting the flow."""
    sampling_seconds: float
    file: str
    """The flow's weights, and its training curve in `curve/step` and `curve/loss`."""


class VariantScore(FrozenReportModel):
    variant: PlateVariant
    rise_error: float | None
    """Mean over the screening materials; None if it diverged."""


class MixtureDecision(FrozenReportModel):
    """A `SearchDecision` in terms of variants. Format 1 froze this."""

    seed: int
    screening_materials: list[dict[str, float]]
    confirming_materials: list[dict[str, float]]
    screened: list[VariantScore]
    candidate: PlateVariant
    """The best on the screening materials."""
    baseline: PlateVariant
    candidate_error: float | None
    baseline_error: float | None
    """Mean errors on the rise, on the confirming materials."""
    required_gain: float
    chosen: PlateVariant
    """The candidate if it gained enough, and otherwise the baseline."""


class MixtureSearchReport(FrozenReportModel):
    name: str
    decision: MixtureDecision
    digest: str
    seconds: float
    """The cost of the search, without its replication."""


class PlateReport(FrozenReportModel):
    recipe: RecipeName
    materials: list[MaterialReport] = []
    trainings: list[PlateTrainingReport] = []
    runs: list[MaterialRunReport] = []
    generators: list[FlowGeneratorReport] = []
    searches: list[MixtureSearchReport] = []
    """One for each seed. `trainings` then holds only each choice and its baseline."""

    @classmethod
    def from_parts(cls, recipe: RecipeName, parts: Sequence[Self]) -> Self:
        """Join the trainings, runs and generators of `parts`."""
        report = cls(recipe=recipe)
        for part in parts:
            offset = len(report.trainings)
            report.runs.extend(run.model_copy(update={"trained": offset + run.trained}) for run in part.runs)
            report.trainings.extend(part.trainings)
        generators = dict.fromkeys(generator for part in parts for generator in part.generators)
        report.generators.extend(sorted(generators, key=lambda generator: generator.base))
        return report

    @property
    def variants(self) -> list[PlateVariant]:
        return list(dict.fromkeys(training.variant for training in self.trainings))

    def select_variant_runs(
        self, variant: PlateVariant, material: int | None = None
    ) -> list[MaterialRunReport]:
        """Return the runs of `variant` on every seed, for the material of index `material` or for all."""
        runs = (run for run in self.runs if material in (None, run.material))
        return [run for run in runs if self.trainings[run.trained].variant == variant]
