"""Network, optimizer and budget settings."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field

from apps.engine.spec.base import SpecTable
from apps.engine.spec.optimizers import list_selectable_optimizers
from apps.engine.spec.validators import build_choice_validator

RecipeName = Literal["paper", "accurate"]
OptimizerName = Annotated[
    str,
    AfterValidator(build_choice_validator(list_selectable_optimizers, "optimizer")),
    Field(json_schema_extra=lambda schema: schema.update(enum=[*list_selectable_optimizers()])),
]
Precision = Literal["float32", "float64"]
ConstraintMode = Literal["penalty", "exact"]
StepCount = Annotated[int, Field(ge=4, le=2_000_000)]
PointCount = Annotated[int, Field(ge=8, le=100_000)]
PoolSize = Annotated[int, Field(ge=8, le=400_000)]


class TrainingOverrides(SpecTable):
    """The `[training]` table. An omitted key defaults to the recipe's value."""

    width: Annotated[int, Field(ge=2, le=1024)] | None = None
    """Units in each hidden layer."""
    depth: Annotated[int, Field(ge=1, le=12)] | None = None
    """Hidden layers."""
    optimizer: OptimizerName | None = None
    """The optimizer of the main training."""
    learning_rate: Annotated[float, Field(gt=0, le=1e6)] | None = None
    """The peak learning rate. L-BFGS has none."""
    steps: StepCount | None = None
    """Total optimizer steps, divided evenly among a plan's stages. One L-BFGS step is 50 iterations."""
    points: PointCount | None = None
    """Interior collocation points in each step."""
    pool: PoolSize | None = None
    """Candidates that a rule scores when it updates the points."""
    boundary_points: Annotated[int, Field(ge=2, le=100_000)] | None = None
    """Points on each face whose condition is a penalty."""
    boundary_weight: Annotated[float, Field(gt=0, le=1e9)] | None = None
    """Weight of the boundary and initial penalties in the loss."""
    constraints: ConstraintMode | None = None
    """`exact` builds given boundary and initial values into the network's output."""
    precision: Precision | None = None
    """Floating-point precision of the main training."""
    finish: bool | None = None
    """End with Gauss-Newton steps in float64."""
    finish_steps: Annotated[int, Field(ge=1, le=10_000)] | None = None
    """The number of those Gauss-Newton steps."""

    @property
    def is_finish_enabled(self) -> bool | None:
        """`finish`, which `finish_steps` implies. None defers to the recipe."""
        return True if self.finish is None and self.finish_steps else self.finish


class TrainingPhase(BaseModel, frozen=True):
    """Consecutive training steps with one optimizer."""

    optimizer: str
    steps: int
    learning_rate: float = 1.0
    decay: bool = False
    """A short warm-up, then linear decay of the learning rate to zero over the last two thirds."""
    precision: Precision = "float32"
    scale_points: float = 1.0
    """Multiplies every term's point count."""
    term_scales: tuple[tuple[str, float], ...] = ()
    """Additional factors on the point counts, by term name."""
    silent_terms: tuple[str, ...] = ()
    """Terms excluded from the loss."""

    def scale_point_count(self, term: str, point_count: int) -> int:
        """Scale the `point_count` of `term` for this phase. A face that is a single point stays at 1."""
        scale = self.scale_points * dict(self.term_scales).get(term, 1.0)
        return max(1, round(point_count * scale)) if point_count > 1 else 1

    def compute_learning_rate(self, step: int) -> float:
        """Return the learning rate at `step`, counted from the start of this phase."""
        if not self.decay:
            return self.learning_rate
        warm_up_steps = min(100, self.steps / 20)
        return self.learning_rate * min(1, (step + 1) / warm_up_steps, 1.5 * (1 - step / self.steps))


class TrainingConfig(BaseModel, frozen=True):
    """A recipe's settings for one problem, with the user's overrides applied."""

    recipe: RecipeName
    width: int
    depth: int
    points: int
    pool: int
    boundary_points: int
    boundary_weight: float
    constraints: ConstraintMode
    phases: tuple[TrainingPhase, ...]
    """The main training. Its steps are divided among a plan's stages."""
    finish: TrainingPhase | None = None
    """A phase after the last stage, which samples its points independently of the plan."""

    @property
    def steps(self) -> int:
        return sum(phase.steps for phase in self.phases)

    def find_phase(self, step: int) -> tuple[TrainingPhase, int]:
        """Return the phase that contains `step`, and that phase's first step."""
        start = 0
        for phase in (*self.phases, *filter(None, [self.finish])):
            if step < start + phase.steps:
                return phase, start
            start += phase.steps
        raise IndexError(f"step {step} is out of range for a training of {start} steps")
