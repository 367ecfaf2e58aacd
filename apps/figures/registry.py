"""The figures of an experiment's page, in page order, by the name in their URL."""

from collections.abc import Callable

from apps.engine.studies.reports import LiveProgress
from apps.figures import gains, loss_curves, method_errors, screening, solution
from apps.figures.figure_context import ResultFigure
from apps.figures.plate import alpha_sweep, sampling, temperature, thermal_histories, training_dynamics
from apps.figures.plotly_builders import PlotlyJson

RESULT_FIGURES: dict[str, ResultFigure] = {
    "gains": gains.GAINS_FIGURE,
    "cost": method_errors.COST_FIGURE,
    "task-errors": method_errors.TASK_ERRORS_FIGURE,
    "task-gains": gains.TASK_GAINS_FIGURE,
    "sweep": alpha_sweep.ALPHA_SWEEP_FIGURE,
    "budget": method_errors.BUDGET_FIGURE,
    "guard": gains.GUARD_FIGURE,
    "screening": screening.SCREENING_FIGURE,
    "replication": screening.REPLICATION_FIGURE,
    "solution": solution.SOLUTION_FIGURE,
    "points": solution.COLLOCATION_FIGURE,
    "losses": loss_curves.LOSS_FIGURE,
    "temperatures": temperature.TEMPERATURE_FIGURE,
    "deviations": temperature.DEVIATION_FIGURE,
    "histories": thermal_histories.HISTORIES_FIGURE,
    "transport": sampling.TRANSPORT_FIGURE,
    "marginals": sampling.MARGINALS_FIGURE,
    "dynamics": training_dynamics.DYNAMICS_FIGURE,
    "population-loss": training_dynamics.POPULATION_LOSS_FIGURE,
}

LIVE_FIGURES: dict[str, Callable[[LiveProgress], PlotlyJson]] = {
    "screening": screening.build_live_screening_figure,
    "loss": loss_curves.build_live_loss_figure,
}
