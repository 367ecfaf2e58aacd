"""The baselines of the timings: the paper's optimizer step, and training with DeepXDE."""

import contextlib
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import sympy
import torch

from apps.engine.array_types import FloatArray
from apps.engine.formulas.calculus import extract_dirichlet_value
from apps.engine.formulas.numeric_evaluation import compile_expressions
from apps.engine.formulas.symbols import find_unknowns
from apps.engine.geometry.axes import to_physical_coordinates
from apps.engine.geometry.face_points import generate_even_face_points
from apps.engine.problems.parsing import parse_problem
from apps.engine.problems.problem import ParsedCondition, Problem
from apps.engine.spec.builtin_tasks import BUILTIN_TASKS
from benchmarks.timing_table import TimingRow, measure_min_seconds

STEPS_PER_TRAINING = 360
PAPER_STEP_COUNT = 168 * STEPS_PER_TRAINING
"""The trainings of one search: 140 plans, 24 confirmations, the guard's pair and the anchor's."""


def build_paper_problem() -> tuple[Problem, FloatArray]:
    return parse_problem(BUILTIN_TASKS["thin-ring"].task), np.random.default_rng(29).random((384, 2))


def time_baseline_step(library: str, run_step: Callable[[], object]) -> TimingRow:
    """Time `run_step` over the fastest of three trainings, which favours the baseline."""

    def run_training() -> None:
        for _ in range(STEPS_PER_TRAINING):
            run_step()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()

    seconds = measure_min_seconds(run_training) / STEPS_PER_TRAINING
    note = f"{PAPER_STEP_COUNT:,} steps: {seconds * PAPER_STEP_COUNT:.0f} s"
    return TimingRow(f"Paper's step, {library}", seconds, note)


def import_deepxde() -> Any:
    os.environ["DDE_BACKEND"] = "pytorch"
    import deepxde

    return deepxde


def build_deepxde_step(problem: Problem, points: FloatArray) -> Callable[[], None]:
    dde = import_deepxde()
    forcing = compile_expressions([problem.forcing], [axis.symbol for axis in problem.axes])

    def compute_residual(x: torch.Tensor, u: torch.Tensor, f: torch.Tensor) -> Any:
        return dde.grad.hessian(u, x, i=0, j=0) + dde.grad.hessian(u, x, i=1, j=1) - f

    square = dde.geometry.Rectangle([0, 0], [1, 1])
    data = dde.data.PDE(
        square,
        compute_residual,
        dde.icbc.DirichletBC(square, lambda x: 0, lambda _, on_boundary: on_boundary),
        num_boundary=192,
        anchors=points.astype(np.float32),
        auxiliary_var_function=lambda x: forcing(*x.T)[0][:, None],
    )
    model = dde.Model(data, dde.nn.FNN([2, 192, 192, 192, 1], "tanh", "Glorot uniform"))
    model.compile("adam", lr=1e-3, loss_weights=[1, 10], verbose=0)
    return lambda: model.train_step(data.train_x, data.train_y, data.train_aux_vars)


def train_deepxde_model(problem: Problem, seconds: float) -> Callable[[FloatArray], FloatArray]:
    """Train a 2-D Dirichlet `problem` with Adam for a third of `seconds`, then with L-BFGS.

    The settings are those of DeepXDE's own Burgers example, with layers of width 32 instead of 20.
    """
    dde = import_deepxde()
    dde.config.set_random_seed(29)
    names, symbols = [axis.name for axis in problem.axes], [axis.symbol for axis in problem.axes]
    unknowns, forcing = find_unknowns(problem.equation), compile_expressions([problem.forcing], symbols)
    operator = sympy.lambdify(list(unknowns), problem.equation.as_independent(*unknowns, as_Add=True)[1])

    def compute_residual(x: torch.Tensor, u: torch.Tensor, f: torch.Tensor) -> Any:
        def compute_derivative(axis_names: tuple[str, ...]) -> Any:
            i, j = (names.index(axis_names[end]) for end in (0, -1))
            return dde.grad.hessian(u, x, i=i, j=j) if len(axis_names) == 2 else dde.grad.jacobian(u, x, j=j)

        return (
            operator(
                *(compute_derivative(axis_names) if axis_names else u for axis_names in unknowns.values())
            )
            - f
        )

    def build_condition(condition: ParsedCondition) -> Any:
        points = to_physical_coordinates(
            problem.axes, generate_even_face_points(problem.axes, condition.face, 80)
        )
        value = extract_dirichlet_value(condition.residual)
        if value is None:
            raise ValueError(f"The condition {condition.residual} = 0 is not a Dirichlet condition.")
        (values,) = compile_expressions([value], symbols)(*points.T)
        return dde.icbc.PointSetBC(points, values[:, None])

    data = dde.data.PDE(
        dde.geometry.Rectangle(*to_physical_coordinates(problem.axes, np.array([[0.0, 0.0], [1.0, 1.0]]))),
        compute_residual,
        [build_condition(condition) for condition in problem.conditions],
        num_domain=2540,
        num_test=16,
        auxiliary_var_function=lambda x: forcing(*x.T)[0][:, None],
    )
    model = dde.Model(data, dde.nn.FNN([2, 32, 32, 32, 1], "tanh", "Glorot normal"))
    dde.optimizers.set_LBFGS_options(maxiter=10**6)
    dde.optimizers.LBFGS_options.update(iter_per_step=20, fun_per_step=25)
    for optimizer, learning_rate, time_fraction in (("adam", 1e-3, 1 / 3), ("L-BFGS", None, 2 / 3)):
        model.compile(optimizer, lr=learning_rate, verbose=0)
        timer = dde.callbacks.Timer(available_time=time_fraction * seconds / 60)
        with contextlib.redirect_stdout(None):
            model.train(iterations=10**7, display_every=10**7, callbacks=[timer], verbose=0)
    return lambda points: model.predict(points)[:, 0]
