"""The built-in tasks' thumbnails, pre-rendered so that the New page needs no solver.

After changing a built-in task: python -m apps.plan_builder.equations.task_thumbnails
"""

from pathlib import Path

import numpy as np

from apps.engine.problems.parsing import parse_problem
from apps.engine.reference.cole_hopf import build_cole_hopf_reference
from apps.engine.reference.computed_reference import ComputedReference
from apps.engine.reference.solver.parameter_sweep import solve_problem
from apps.engine.sampling.forcing_contrast import compile_forcing_magnitude
from apps.engine.spec.builtin_tasks import BUILTIN_TASKS
from apps.figures.png_rendering import render_heatmap_png
from apps.plan_builder.equations.stage_previews import build_unit_plane_grid

THUMBNAIL_DIRECTORY = Path(__file__).parents[3] / "static" / "tasks"
THUMBNAIL_SIZE_PIXELS = 112


def render_task_thumbnail(name: str) -> bytes:
    """Render the forcing, which is the more distinctive, or the solution if the forcing is constant."""
    problem = parse_problem(BUILTIN_TASKS[name].task)
    points = build_unit_plane_grid(len(problem.axes), THUMBNAIL_SIZE_PIXELS)
    values = compile_forcing_magnitude(problem)(points)
    if not np.ptp(values):
        closed_form = build_cole_hopf_reference(problem, 0)
        reference = closed_form or ComputedReference(problem, 0, solve_problem(problem))
        values = reference.evaluate_points(points)
    return render_heatmap_png(values.reshape(THUMBNAIL_SIZE_PIXELS, THUMBNAIL_SIZE_PIXELS))


if __name__ == "__main__":
    for task in BUILTIN_TASKS:
        (THUMBNAIL_DIRECTORY / f"{task}.png").write_bytes(render_task_thumbnail(task))
