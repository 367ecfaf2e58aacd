"""The material, time, variants and seed that a query selects in a plate result."""

from functools import cached_property, partial
from typing import cast

from apps.engine.execution.records import NamedArrays
from apps.engine.laser.plate_model import PlateModel
from apps.engine.laser.plate_predictor import PlatePredictor
from apps.engine.laser.report import MaterialRunReport, PlateReport, PlateTrainingReport, PlateVariant
from apps.engine.laser.results import PlateResults
from apps.engine.spec.plate_experiment import PlateExperiment
from apps.figures.figure_context import FigureContext, ResultFigure, parse_index
from apps.figures.plate.time_steps import compute_step_time, parse_time_step
from apps.figures.plotly_builders import get_series_colour

MAX_OVERLAID_VARIANTS = 4

create_plate_figure = partial(
    ResultFigure, family=PlateExperiment.family, predicate=lambda context: context.run
)
"""By default the figure applies to every plate result that has a trained run."""


class PlateSelection:
    def __init__(self, context: FigureContext) -> None:
        self.context = context
        self.report: PlateReport = context.result.details
        self.results = PlateResults(
            cast(PlateExperiment, context.experiment.spec), self.report, context.read_record
        )
        self.material_index = parse_index(context.query.get("material"), len(self.report.materials), 0)
        self.instance = self.results.instances[self.material_index]
        self.time_step = parse_time_step(context.query)
        self.time = compute_step_time(self.results.task, self.time_step)

    def load_reference(self) -> NamedArrays:
        return self.context.read_record(self.report.materials[self.material_index].file).arrays

    def load_model(self, training: PlateTrainingReport) -> PlateModel | None:
        if training.model_file is None:
            return None
        return cast(PlatePredictor, self.context.load_predictor(training.model_file)).plate_model

    @cached_property
    def variants(self) -> list[PlateVariant]:
        """The query's `method` and, if it names another, `against`. Empty if nothing was trained.

        The default `method` is the variant of `context.run`, which the conclusion names.
        """
        run, query = self.context.run, self.context.query
        if run is None:
            return []
        variants = {variant.key: variant for variant in self.report.variants}
        default = next(variant for variant in variants.values() if variant.step == run.plan[0])
        primary = variants.get(query.get("method", ""), default)
        return list(dict.fromkeys([primary, variants.get(query.get("against", ""), primary)]))

    @property
    def overlaid_variants(self) -> list[PlateVariant]:
        """The variants whose curves share a plot."""
        return self.report.variants if len(self.report.variants) <= MAX_OVERLAID_VARIANTS else self.variants

    def get_variant_colour(self, variant: PlateVariant) -> str:
        """In a comparison, this is the colour of the variant's row in the methods table."""
        return get_series_colour(self.report.variants.index(variant))

    def list_trainings(self, variant: PlateVariant) -> list[PlateTrainingReport]:
        """Return the trainings of `variant` that cover the selected material, one per seed."""
        return [
            training
            for training in self.report.trainings
            if training.variant == variant and training.material in (None, self.material_index)
        ]

    def select_training(self, variant: PlateVariant) -> PlateTrainingReport:
        trainings = {str(training.seed): training for training in self.list_trainings(variant)}
        return trainings[self.context.select_option("seed", list(trainings))]

    def select_material_runs(self) -> list[MaterialRunReport]:
        """Return the run of the selected variant and seed on each material."""
        seed = self.select_training(self.variants[0]).seed
        runs = self.report.select_variant_runs(self.variants[0])
        return [run for run in runs if self.report.trainings[run.trained].seed == seed]


def format_training_label(training: PlateTrainingReport) -> str:
    return f"{training.variant.label}, seed {training.seed}"
