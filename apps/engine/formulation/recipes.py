"""The recipe registry. A recipe derives the training configuration and the loss from an equation task."""

from collections.abc import Callable
from dataclasses import dataclass

from apps.engine.formulation import accurate_recipe, paper_recipe
from apps.engine.formulation.formulation import Formulation
from apps.engine.formulation.overrides import apply_training_overrides
from apps.engine.formulation.training_setup import TrainingSetup
from apps.engine.problems.parsing import parse_problem
from apps.engine.problems.problem import Problem
from apps.engine.spec.equation_task import EquationTask
from apps.engine.spec.training import RecipeName, TrainingConfig, TrainingOverrides


@dataclass(frozen=True)
class TrainingRecipe:
    build_training_config: Callable[[EquationTask, TrainingOverrides], TrainingConfig]
    build_formulation: Callable[[Problem, TrainingConfig], Formulation]


RECIPES: dict[RecipeName, TrainingRecipe] = {
    "paper": TrainingRecipe(paper_recipe.build_training_config, paper_recipe.build_formulation),
    "accurate": TrainingRecipe(accurate_recipe.build_training_config, accurate_recipe.build_formulation),
}


def build_training_setup(
    task: EquationTask, recipe: RecipeName, overrides: TrainingOverrides
) -> TrainingSetup:
    training = apply_training_overrides(RECIPES[recipe].build_training_config(task, overrides), overrides)
    return TrainingSetup(family="equation", task=task, training=training)


def build_equation_formulation(task: EquationTask, training: TrainingConfig) -> Formulation:
    return RECIPES[training.recipe].build_formulation(parse_problem(task), training)
