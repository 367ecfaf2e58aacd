"""A complete kind of task in one file: exponential decay, u' = -rate u, with a search of its own."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from apps.engine.formulas.symbols import U, create_derivative_symbol
from apps.engine.formulation.formulation import (
    INTERIOR_TERM_NAME,
    NETWORK_OUTPUT,
    Formulation,
    LossTerm,
    build_dense_layers,
)
from apps.engine.formulation.training_setup import TrainingSetup
from apps.engine.geometry.axes import Axis
from apps.engine.spec.base import SpecTable
from apps.engine.spec.experiment_base import ExperimentSpec
from apps.engine.spec.training import TrainingConfig, TrainingPhase
from apps.engine.studies.reports import AxisReport, ModelReport, TaskReport
from apps.engine.studies.search_space import SearchSpace, SelectionConfig
from apps.engine.studies.task import RunQuantities, Task, TaskSummary, TaskWorkload, Trial
from apps.engine.studies.training.interfaces import EvaluationSets, TrainedPlan, ValidationSets
from apps.engine.studies.training.measurement_sets import MeasurementSet
from apps.engine.studies.training.networks import (
    NetworkCheckpoint,
    SamplerConfig,
    build_network_record,
    train_network,
)

TIME = Axis("t", 0.0, 1.0)
POINTS_BY_RULE = {"early": np.linspace(0, 0.05, 16)[:, None], "even": np.linspace(0, 1, 16)[:, None]}
TRAINING = TrainingConfig(
    recipe="paper",
    width=8,
    depth=1,
    points=16,
    pool=16,
    boundary_points=1,
    boundary_weight=1,
    constraints="exact",
    phases=(TrainingPhase(optimizer="adam", steps=200, learning_rate=0.03),),
)


class DecaySpec(SpecTable):
    base: Literal["decay"]
    rate: float


class DecayExperiment(ExperimentSpec):
    family = "decay"
    task: DecaySpec

    @property
    def task_names(self):
        return ["decay"]


class DecaySearchSpace(SearchSpace):
    config = SelectionConfig(confirmations=0)
    baselines = {"default": ("early",)}
    screening_steps = TRAINING.steps
    halving_rungs = {}

    def list_fixed_plans(self):
        return [(rule,) for rule in POINTS_BY_RULE]

    def select_fixed_finalists(self, ranked):
        return ranked[:1]

    def describe_settings(self):
        return {}


@dataclass
class DecayTrainer:
    context: object
    network: NetworkCheckpoint

    async def train_plan(self, plan, stop=None):
        sampler = SamplerConfig.from_fixed_points(POINTS_BY_RULE[plan[0]])
        return TrainedPlan(await train_network(self.context, self.network, sampler, TRAINING.steps))


class DecayTrial(Trial):
    task_name = "decay"
    method = title = plan = setup = search_space = None

    def __init__(self, experiment, method):
        self.method = self.title = method
        self.plan = (method,)
        self.setup = TrainingSetup(family="decay", task=experiment.task, training=TRAINING)
        self.search_space = DecaySearchSpace() if method == "search" else None

    def create_trainer(self, context, seed, sets, is_screening=False):
        return DecayTrainer(context, NetworkCheckpoint(self.setup, seed))


class DecayTask(Task):
    spec_class = DecayExperiment
    task_spec_class = DecaySpec

    @staticmethod
    def build_formulation(task, training):
        equation = LossTerm(
            INTERIOR_TERM_NAME, create_derivative_symbol("t") + task.rate * U, training.points
        )
        layers = build_dense_layers(1, training.width, training.depth)
        return Formulation((TIME,), (TIME.symbol,), layers, 1 + TIME.symbol * NETWORK_OUTPUT, (equation,))

    @cached_property
    def trials(self):
        methods = {"train": ["even"], "compare": POINTS_BY_RULE, "search": ["search"]}[self.experiment.kind]
        return [DecayTrial(self.experiment, method) for method in methods]

    def estimate_workload(self):
        return TaskWorkload(0.0, [0.1] * len(self.trials), 0.1 * len(self.trials), 0.1)

    async def compute_reference(self, context):
        def build_measurement_set(seed):
            points = np.random.default_rng(seed).random((64, 1))
            return MeasurementSet(points, np.exp(-self.experiment.task.rate * points[:, 0]))

        return [build_measurement_set(seed) for seed in range(5)]

    def build_validation_sets(self, reference, seed):
        return ValidationSets("error", *reference[:4])

    def build_evaluation_sets(self, reference):
        return EvaluationSets("error", reference[4])

    async def compute_quantities(self, context, reference, run):
        network, file = run.selected.network, f"model-{run.trial.method}-{run.tag}"
        accuracy = await reference[4].measure_accuracy(context, network)
        model = ModelReport.from_seed(file, run.trial.method, run.seed, accuracy)
        return RunQuantities(accuracy, models=[model], files={file: build_network_record(context, network)})

    async def summarize_runs(self, context, reference, outputs, run_files):
        axes = [AxisReport.model_validate(TIME, from_attributes=True)]
        return TaskSummary(
            TaskReport(name=self.name, axes=axes, unit="", measure="error", reference="Exact."), None
        )
