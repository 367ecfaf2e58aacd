"""Queries of a trained model: a slider's redraw, a process map, and batch prediction.

The larger size is a network with ten times the weights, or ten times the points.
"""

import subprocess
import time
from collections.abc import Iterator
from functools import partial
from statistics import median

import numpy as np
import onnxruntime

from apps.engine.execution.records import ArrayRecord
from apps.engine.inference.onnx_model import export_onnx_model
from apps.engine.inference.predictor import build_predictor
from benchmarks.deployment import open_deployment
from benchmarks.experiment_specs import load_example_spec
from benchmarks.timing_table import (
    TimingRow,
    measure_both_scales,
    measure_min_seconds,
    merge_size_pairs,
    print_timing_table,
)
from benchmarks.web_client import open_authenticated_page, select_slowest_figure, time_request
from tests.support.browser import wait_for_figures
from tests.support.deployment import LocalDeployment

BASE_POINT_COUNT = 100_000
NETWORK_WIDTHS = (48, 152)
"""The plate's default, and one with ten times its hidden weights."""
PLATE_SPEC = {
    "kind": "cfm",
    "task": {"base": "plate", "power": [200, 600], "speed": [5, 11]},
    "materials": ["Ti-6Al-4V"],
    "mixture": {"alpha": 1},
}
TRAINING_STEP_COUNT = 300
"""Enough to produce a melt pool. The cost of a query is independent of the step count."""
FIXED_INPUTS = {"y": 5, "z": 6, "power": 300, "speed": 8}
VIEW_TITLES = {"plate": "top and section", "pool": "melt pool"}
SLIDER_DRAG_SCRIPT = """async () => {
    const slider = document.querySelector('[aria-label="Power, slider"]'), durations = [];
    for (let position = 100; position < 300; position += 10) {
        const rendered = new Promise((resolve) => {
            fields.addEventListener("figure:drawn", resolve, { once: true });
        });
        const start = performance.now();
        slider.value = position;
        slider.dispatchEvent(new Event("input", { bubbles: true }));
        await rendered;
        await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
        durations.push((performance.now() - start) / 1000);
    }
    return durations;
}"""


def run_benchmark() -> Iterator[TimingRow]:
    with open_deployment() as deployment:
        deployment.start_server()
        plate_ids, fin_ids = [], []
        for width in NETWORK_WIDTHS:
            plate_spec = PLATE_SPEC | {"training": {"steps": TRAINING_STEP_COUNT, "width": width}}
            plate_ids.append(deployment.submit_experiment(plate_spec))
            overrides = {"training": {"steps": 16, "width": width, "finish": False}}
            fin_ids.append(deployment.submit_experiment(load_example_spec("fin-of-any-metal") | overrides))
        for experiment_id in (*plate_ids, *fin_ids):
            deployment.wait_for_result(experiment_id)
        sizes = [f"width {width}" for width in NETWORK_WIDTHS]
        for measure_rows, experiment_ids in (
            (_measure_slider_latency, plate_ids),
            (_measure_plate_queries, plate_ids),
            (_measure_equation_queries, fin_ids),
        ):
            yield from merge_size_pairs(*map(partial(measure_rows, deployment), experiment_ids, sizes))
        yield from measure_both_scales(partial(_measure_batch_prediction, deployment, plate_ids[0]))


def _measure_slider_latency(
    deployment: LocalDeployment, experiment_id: int, size: str
) -> Iterator[TimingRow]:
    with open_authenticated_page(deployment, viewport={"width": 1440, "height": 900}) as page:
        for view, title in VIEW_TITLES.items():
            page.goto(f"/thermal/{experiment_id}/what-if/?view={view}&power=300")
            wait_for_figures(page)
            page.locator("#fields").scroll_into_view_if_needed()
            page.wait_for_selector("#measures:not([data-partial])", timeout=120_000)
            durations = page.evaluate(SLIDER_DRAG_SCRIPT)
            note = f"{size}, at worst {1000 * max(durations):.0f} ms in {len(durations)} moves"
            yield TimingRow(f"A slider's move to its painted {title}, in Chromium", median(durations), note)


def _measure_plate_queries(deployment: LocalDeployment, experiment_id: int, size: str) -> Iterator[TimingRow]:
    def time_query(title: str, subpath: str, key: str = "density", initial: float = 4400) -> TimingRow:
        path = f"/thermal/{experiment_id}/{subpath}"
        return time_request(
            deployment, title, size, path, lambda attempt: {"params": {key: initial + attempt / 10}}
        )

    rows = [time_query(view, f"what-if/figures/fields/?view={view}") for view in (*VIEW_TITLES, "block")]
    rows.append(time_query("history", "what-if/figures/history/"))
    rows.append(time_query("difference", "what-if/figures/difference/", "at-x", 1))
    yield select_slowest_figure("the plate's what-if page", rows)
    yield time_query("Melt-pool measures at a new setting", "what-if/findings/")
    yield time_query("The same with the energy balance", "what-if/findings/?energy=yes")
    yield time_query("A process map of 30 x 30 settings", "map/figure/?limit-depth-least=0.3")
    yield time_query("The same map with other limits", "map/figure/?density=4400", "limit-depth-least", 0.1)


def _measure_equation_queries(
    deployment: LocalDeployment, experiment_id: int, size: str
) -> Iterator[TimingRow]:
    path = f"/thermal/{experiment_id}/what-if/figures"
    rows = [time_request(deployment, name, size, f"{path}/{name}/") for name in ("fields", "history")]
    yield select_slowest_figure("an equation's what-if page", rows)


def _measure_batch_prediction(
    deployment: LocalDeployment, experiment_id: int, scale: int
) -> Iterator[TimingRow]:
    filename = deployment.call_api("GET", f"/{experiment_id}/models").json()[0]["name"]
    model_bytes = deployment.call_api("GET", f"/{experiment_id}/files/{filename}").content
    model = build_predictor(ArrayRecord.from_bytes(model_bytes))
    rng, count = np.random.default_rng(0), BASE_POINT_COUNT * scale
    size = f"{count:,} points"
    points = {name: rng.uniform(axis.low, axis.high, count) for name, axis in model.axes.items()}
    seconds = measure_min_seconds(lambda: model.predict(**points))
    yield TimingRow("`predict` in Python, with parameters for each point", seconds, size)

    session = onnxruntime.InferenceSession(export_onnx_model(model))
    max_deviation = np.abs(session.run(None, points)[0] - model.predict(**points)).max()
    seconds = measure_min_seconds(lambda: session.run(None, points))
    yield TimingRow("The same in ONNX Runtime", seconds, f"within {max_deviation:.1g} K")

    inputs = FIXED_INPUTS | {"t": 1.5, "x": points["x"][: count // 10].round(6).tolist()}
    body = {"at": inputs, "material": "Ti-6Al-4V"}
    seconds = measure_min_seconds(lambda: deployment.call_api("POST", f"/{experiment_id}/predict", json=body))
    yield TimingRow("`predict` over the API", seconds, f"{count // 10:,} points")

    arguments = [f"{name}={value}" for name, value in FIXED_INPUTS.items()]
    arguments = ["x=0:40:1000", f"t=0:3:{count // 1000}", *arguments, "--material", "Ti-6Al-4V"]
    start = time.perf_counter()
    status = deployment.start_command("predict", experiment_id, *arguments, stdout=subprocess.DEVNULL).wait()
    if status:
        raise RuntimeError(f"pinnweb predict {arguments} exited with status {status}.")
    yield TimingRow("`pinnweb predict` to CSV, with its start-up", time.perf_counter() - start, size)


if __name__ == "__main__":
    print_timing_table(run_benchmark())
