"""The forms, result pages and figures on a real server and in a real browser.

Each row has the times for a small input and for one ten times larger.
"""

import html
import json
import re
import time
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from typing import NamedTuple

import numpy as np
import tomli_w
from playwright.sync_api import Page

from apps.engine.execution.records import JsonObject
from apps.engine.spec.builtin_tasks import POISSON_SUITE
from benchmarks.deployment import open_deployment
from benchmarks.experiment_specs import load_example_spec
from benchmarks.plate_fields import build_plate_fields
from benchmarks.timing_table import SCALE_FACTORS, TimingRow, measure_both_scales, print_timing_table
from benchmarks.web_client import open_authenticated_page, select_slowest_figure, send_request, time_request
from tests.support.browser import wait_for_figures
from tests.support.deployment import LocalDeployment
from tests.support.experiment_specs import LINEAR_1D_TASK

SMALL_NETWORK_OVERRIDES = {"width": 8, "depth": 2, "steps": 30}
SAMPLING_PLAN = ["schedule-b-sobol", {"blend": ["rad", "r3"], "weight": 0.75}, "schedule-a"]
EXPERIMENT_FORM_DATA = {"kind": "train", "tasks": '["edge-strip"]', "recipe": "paper", "seeds": "29"}
SQUARE_TASK_FORM_DATA = {
    "x": "on",
    "y": "on",
    "x-low": 0,
    "x-high": 1,
    "y-low": 0,
    "y-high": 1,
    "boundary": "u = x y",
}
SKETCH_QUERY_PATTERN = re.compile(r'data-figure-url="[^?"]*\?([^"]*)"')
FIGURE_URL_PATTERN = re.compile(r'data-figure="(/[^"]*/figures/([\w-]+)/[^"]*)"')
RENDER_TIMING_SCRIPT = """
    addEventListener("figure:drawn", () => (window.renderTime ??= performance.now()));
    addEventListener("input", () => {
        window.inputTime = performance.now();
        window.renderTime = null;
    }, true);
"""


class SubmittedExperiment(NamedTuple):
    title: str
    size: str
    experiment_id: int


def build_alloy_specs(count: int) -> list[JsonObject]:
    properties = {"density": 7000, "heat_capacity": 500, "liquidus": 900}
    return [{"name": f"Alloy {index}", "conductivity": 30 + index, **properties} for index in range(count)]


def build_experiment_cases(scale: int) -> Iterator[tuple[str, str, JsonObject]]:
    """Yield the title, the size and the spec of one experiment of each kind that has distinct figures."""
    paper = {
        "recipe": "paper",
        "training": {**SMALL_NETWORK_OVERRIDES, "points": 384 * scale, "pool": 1536 * scale},
    }
    search = {"kind": "search", "task": "thin-ring", "budget": 14 * scale, "replicate": 2 * scale}
    yield "a search", f"{14 * scale} plans of {384 * scale:,} points", paper | search
    probes = [{"x": index / 200, "y": 0.5} for index in range(20 * scale)]
    train = {
        "kind": "train",
        "task": "edge-strip",
        "plan": SAMPLING_PLAN,
        "seeds": [*range(2 * scale)],
        "probes": probes,
    }
    yield "a training", f"{2 * scale} seeds and {len(probes)} probes", paper | train
    searches = [{"label": f"{budget} plans", "method": "search", "budget": budget} for budget in (3, 4)]
    comparison = {
        "kind": "compare",
        "tasks": POISSON_SUITE[:scale],
        "seeds": [1, 2, 3],
        "methods": ["standard", "rad-published", *searches],
        "recipe": "paper",
        "replicate": 0,
        "search": {"bank": ["uniform", "rad"], "confirmations": 1},
        "training": {**SMALL_NETWORK_OVERRIDES, "steps": 6, "points": 32, "pool": 128},
    }
    yield "a comparison", f"{12 * scale} runs", comparison
    plate = {
        "kind": "cfm",
        "task": {"base": "plate", "length": 5, "width": 3, "thickness": 1, "start_x": 2, "duration": 0.1},
        "materials": build_alloy_specs(scale),
        "mixture": {"alpha": [0.6, 1]},
        "training": {"width": 16, "depth": 2, "steps": 16},
    }
    yield "a plate", f"{2 * scale} runs, two for each alloy", plate


def run_benchmark() -> Iterator[TimingRow]:
    with open_deployment() as deployment:
        deployment.start_server()
        start = time.perf_counter()
        deployment.wait_for_result(deployment.submit_experiment(load_example_spec("starter")))
        yield TimingRow("The starter experiment, on a server just started", time.perf_counter() - start)
        experiments = {scale: _run_experiment_cases(deployment, scale) for scale in SCALE_FACTORS}
        for measure_form in _measure_plan_builder, _measure_task_editor, _measure_plate_form:
            yield from measure_both_scales(partial(measure_form, deployment))
        yield from measure_both_scales(lambda scale: _measure_result_pages(deployment, experiments[scale]))
        yield from measure_both_scales(
            lambda scale: _measure_rendering(deployment, experiments[scale], scale)
        )


def _run_experiment_cases(deployment: LocalDeployment, scale: int) -> list[SubmittedExperiment]:
    experiments = [
        SubmittedExperiment(title, size, deployment.submit_experiment(spec_data))
        for title, size, spec_data in build_experiment_cases(scale)
    ]
    for experiment in experiments:
        deployment.wait_for_result(experiment.experiment_id)
    return experiments


def _measure_plan_builder(deployment: LocalDeployment, scale: int) -> Iterator[TimingRow]:
    for index in range(10 * scale):
        plan = json.dumps(["rad", {"blend": ["rad", "r3"], "weight": (index + 1) / 200}])
        send_request(deployment, "/plans/saved/", data={"name": f"Plan {index}", "plan": plan})
    yield time_request(deployment, "The New page", f"{10 * scale} saved plans", "/")

    def time_form_check(title: str, size: str, overrides: JsonObject) -> TimingRow:
        data = EXPERIMENT_FORM_DATA | overrides
        return time_request(
            deployment, title, size, "/plans/check/", lambda seed: {"data": data | {"seeds": seed}}
        )

    weights = ", ".join(f"{(index + 1) / 21:.3f}" for index in range(2 * scale))
    search = {"kind": "search", "search.weights": weights}
    yield time_form_check("Plan count and estimate of a search", f"{2 * scale} blend weights", search)
    tasks = [
        {**LINEAR_1D_TASK, "name": f"Task {index}", "equation": f"u_xx = sin({index + 1} x)"}
        for index in range(2 * scale)
    ]
    comparison = {"kind": "compare", "tasks": json.dumps(tasks), "methods": '["standard", "rad", "search"]'}
    yield time_form_check("Checks and estimate of a comparison", f"{len(tasks)} custom tasks", comparison)
    point_count = 384 * scale
    overrides = {
        "plan": json.dumps(SAMPLING_PLAN),
        "training.points": point_count,
        "training.pool": 4 * point_count,
    }
    size, options = f"{point_count:,} points", {"params": EXPERIMENT_FORM_DATA | overrides}
    yield time_request(deployment, "Preview of three stages", size, "/plans/preview/", lambda _: options)


def _measure_task_preview(
    deployment: LocalDeployment, label: str, size: str, build_overrides: Callable[[int], JsonObject]
) -> Iterator[TimingRow]:
    def build_preview_options(attempt: int) -> JsonObject:
        return {"data": SQUARE_TASK_FORM_DATA | build_overrides(attempt)}

    def build_sketch_options(attempt: int) -> JsonObject:
        preview = send_request(deployment, "/tasks/preview/", **build_preview_options(attempt)).text
        return {"params": html.unescape(SKETCH_QUERY_PATTERN.findall(preview)[0])}

    title = f"The task editor's preview {label}"
    yield time_request(deployment, title, size, "/tasks/preview/", build_preview_options)
    yield time_request(deployment, f"Its sketch {label}", size, "/tasks/figure/", build_sketch_options)


def _measure_task_editor(deployment: LocalDeployment, scale: int) -> Iterator[TimingRow]:
    def build_equation_field(attempt: int) -> JsonObject:
        terms = (
            f"exp(-{20 + attempt}((x-0.{11 + 2 * index})^2+(y-0.{89 - index})^2))"
            for index in range(3 * scale)
        )
        return {"equation": f"-lap(u) = {' + '.join(terms)}"}

    size = f"{len(build_equation_field(0)['equation']):,} characters"
    yield from _measure_task_preview(deployment, "of an equation", size, build_equation_field)

    points = np.random.default_rng(0).random((10_000 * scale, 2))
    table = "x,y,u\n" + "".join(f"{x:.6f},{y:.6f},{x * y:.6f}\n" for x, y in points)
    size, options = f"{len(points):,} scattered rows", {"files": {"upload": ("table.csv", table)}}
    yield time_request(deployment, "Uploading a reference", size, "/tasks/upload/", lambda _: options)
    file_id = send_request(deployment, "/tasks/upload/", **options).json()["id"]
    yield from _measure_task_preview(
        deployment,
        "with the upload",
        size,
        lambda attempt: {"equation": f"lap(u) = {attempt}", "file": file_id},
    )


def _measure_plate_form(deployment: LocalDeployment, scale: int) -> Iterator[TimingRow]:
    materials, size = build_alloy_specs(5 * scale), f"{5 * scale} alloys"
    text = tomli_w.dumps({"kind": "cfm", "task": "plate", "materials": materials})
    path = send_request(deployment, "/plans/load/", files={"file": ("plate.toml", text)}).json()["url"]
    yield time_request(deployment, "The plate's form", size, path)

    def time_edited_form(title: str, path: str, option_name: str) -> TimingRow:
        def build_options(attempt: int) -> JsonObject:
            return {option_name: build_plate_fields(materials) | {"task.length": 40 + scale + attempt}}

        return time_request(deployment, title, size, path, build_options)

    yield time_edited_form("Its checks and estimate", "/thermal/new/review/", "data")
    rows = [time_edited_form(name, f"/thermal/new/{name}/", "params") for name in ("alloys", "base")]
    yield select_slowest_figure("the plate's form", rows)


def _measure_result_pages(
    deployment: LocalDeployment, experiments: list[SubmittedExperiment]
) -> Iterator[TimingRow]:
    for title, size, experiment_id in experiments:
        path = f"/experiments/{experiment_id}/"
        yield time_request(deployment, f"Result page of {title}", size, path)
        figures = FIGURE_URL_PATTERN.findall(send_request(deployment, path).text)
        rows = [time_request(deployment, name, size, html.unescape(url)) for url, name in figures]
        yield select_slowest_figure(title, rows)


def _measure_render_seconds(page: Page, start_expression: str = "0") -> float:
    page.wait_for_function("() => window.renderTime")
    seconds: float = page.evaluate(f"window.renderTime - {start_expression}") / 1000
    return seconds


def _time_page_load(page: Page, experiment_id: int) -> tuple[float, float]:
    """Return the seconds until the first figure renders, and until all have rendered while scrolling."""
    page.goto(f"/experiments/{experiment_id}/")
    page.locator("[data-figure]").first.scroll_into_view_if_needed()
    first_seconds = _measure_render_seconds(page)
    wait_for_figures(page)
    return first_seconds, page.evaluate("performance.now()") / 1000


def _measure_rendering(
    deployment: LocalDeployment, experiments: list[SubmittedExperiment], scale: int
) -> Iterator[TimingRow]:
    with open_authenticated_page(deployment) as page:
        page.add_init_script(RENDER_TIMING_SCRIPT)
        title, size, experiment_id = experiments[0]
        first_seconds, _ = _time_page_load(page, experiment_id)
        yield TimingRow(f"The page of {title} to its first figure, with an empty cache", first_seconds, size)
        for title, size, experiment_id in experiments:
            first_seconds, total_seconds = min(_time_page_load(page, experiment_id) for _ in range(2))
            note = f"{size}, all figures in {total_seconds:.1f} s"
            yield TimingRow(f"The page of {title} to its first figure, in Chromium", first_seconds, note)

        page.goto("/?kind=train")
        page.get_by_text("A blank field takes").click()
        for key, count in (("pool", 1536 * scale), ("points", 384 * scale)):
            page.locator(f'[name="training.{key}"]').fill(str(count))
        wait_for_figures(page)
        durations = []
        for rule, stage in (("uniform", "1"), ("rad", "2"), ("r3", "2"), ("schedule-a", "3"), ("flow", "3")):
            page.locator(f'#palette [data-rule="{rule}"]').press(stage)
            durations.append(_measure_render_seconds(page, "window.inputTime"))
        note = f"{384 * scale:,} points, at worst {1000 * max(durations):.0f} ms"
        yield TimingRow("Placing a rule to its drawn preview, in Chromium", median(durations), note)


if __name__ == "__main__":
    print_timing_table(run_benchmark())
