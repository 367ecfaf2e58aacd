"""The laser plate: `python -m benchmarks.plate [PART ...] [--device D]`. By default, `reference default`."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from statistics import fmean
from typing import Any

import numpy as np

from apps.engine.execution.records import JsonObject
from apps.engine.laser.melt_pool import measure_melt_pools
from apps.engine.laser.mixture_search import sample_plate_instances
from apps.engine.laser.physics import PlateInstance
from apps.engine.laser.plate_model import PlateModel
from apps.engine.laser.report import PlateReport, TemperatureErrors
from apps.engine.spec.plate_task import BUILT_IN_ALLOY_PROPERTIES, PlateTask
from apps.engine.studies.comparison.analysis import summarize_error_values
from apps.engine.studies.result import StudyOutput
from benchmarks.engine_runner import EngineRunner, build_engine_parser, start_engine
from benchmarks.timing_table import TimingRow, measure_min_seconds, print_timing_table

COMPARISON_SEEDS = [29, 37, 47]
PROCESS_RANGES = {"power": (200, 600), "speed": (5, 11)}
PLATE_TASK_VARIANTS: dict[str, JsonObject] = {
    "thin sheet, off-centre track": {
        "length": 30,
        "width": 12,
        "thickness": 1.5,
        "start_y": 3,
        "radius": 1,
        "power": 250,
        "duration": 2,
    },
    "fine, fast beam": {
        "length": 4,
        "width": 1.5,
        "thickness": 1,
        "start_x": 0.5,
        "radius": 0.08,
        "speed": 500,
        "power": 100,
        "duration": 0.006,
    },
    "tall wall that the beam leaves": {
        "length": 20,
        "width": 3,
        "thickness": 12,
        "power": 200,
        "duration": 3,
    },
    "standing beam, strong cooling": {
        "length": 30,
        "width": 30,
        "thickness": 10,
        "start_x": 15,
        "speed": 0,
        "power": 100,
        "duration": 10,
        "convection": 1000,
    },
}


def _time_plate_experiment(engine: EngineRunner, **overrides: Any) -> tuple[StudyOutput, float]:
    return engine.time_experiment({"kind": "cfm", "task": "plate", **overrides})


def _format_errors(run_errors: list[TemperatureErrors | None]) -> str:
    finished = [errors for errors in run_errors if errors]
    if not finished:
        return f"{len(run_errors)} diverged"
    mean_error = summarize_error_values([errors.error for errors in finished]).mean
    rise_errors = [errors.rise_error for errors in finished]
    text = (
        f"{mean_error:.3%}; on the rise {summarize_error_values(rise_errors).mean:.2%} "
        f"(largest {max(rise_errors):.2%}); worst {max(errors.worst for errors in finished):.0f} K"
    )
    diverged_count = len(run_errors) - len(finished)
    return f"{text}; {diverged_count} diverged" if diverged_count else text


def _format_report_errors(report: PlateReport) -> str:
    return _format_errors([run.errors for run in report.runs])


def _sample_materials(task: PlateTask, count: int) -> list[JsonObject]:
    rng = np.random.default_rng(2024)
    return [
        {"name": f"drawn {index}", **instance.parameters, "liquidus": rng.uniform(900, 2000)}
        for index, instance in enumerate(sample_plate_instances(task, count, rng))
    ]


def _format_melt_pool_errors(report: PlateReport) -> str:
    """Compare the dimensions of the pools deeper than 0.2 mm. The tolerance is 5% or 0.03 mm."""
    pool_count, max_relative_error, max_tolerance_fraction = 0, 0.0, 0.0
    for run in report.runs:
        expected_pool = report.materials[run.material].measures.pool
        if expected_pool is None or expected_pool.depth <= 0.2:
            continue
        pool_count += 1
        pool = run.measures.pool if run.measures else None
        for dimension in ("length", "width", "depth"):
            expected = getattr(expected_pool, dimension)
            deviation = abs((getattr(pool, dimension) if pool else 0) - expected)
            max_relative_error = max(max_relative_error, deviation / expected)
            max_tolerance_fraction = max(max_tolerance_fraction, deviation / max(0.05 * expected, 0.03))
    return (
        f"{pool_count} pools, relative error at most {max_relative_error:.1%}, "
        f"which is {max_tolerance_fraction:.0%} of the tolerance"
    )


def _measure_sampled_materials(
    engine: EngineRunner, title: str, task_data: JsonObject, count: int
) -> tuple[TimingRow, StudyOutput]:
    materials = _sample_materials(PlateTask.model_validate(task_data), count)
    output, seconds = _time_plate_experiment(engine, task={"base": "plate", **task_data}, materials=materials)
    report = output.result.details
    return TimingRow(
        title, seconds, f"{_format_report_errors(report)}; {_format_melt_pool_errors(report)}"
    ), output


def measure_reference_solver(engine: EngineRunner, options: argparse.Namespace) -> Iterator[TimingRow]:
    report: PlateReport = _time_plate_experiment(engine, kind="reference")[0].result.details
    for material in report.materials:
        note = _format_errors([material.refinement])
        yield TimingRow(f"Plate reference, {material.label}", material.seconds, note)


def measure_default_run(engine: EngineRunner, options: argparse.Namespace) -> Iterator[TimingRow]:
    output, seconds = _time_plate_experiment(engine)
    report: PlateReport = output.result.details
    yield TimingRow("Plate, default run, five alloys", seconds, _format_report_errors(report))
    (generator,), (training,) = report.generators, report.trainings
    yield TimingRow("of which the warm start", generator.warm_seconds)
    yield TimingRow("of which scoring and fitting the flow", generator.flow_seconds)
    yield TimingRow("of which sampling from the flow", generator.sampling_seconds)
    yield TimingRow("of which the final training", training.seconds)
    for material, run in zip(report.materials, report.runs, strict=True):
        title = f"{material.label}: its reference's time, the model's error"
        yield TimingRow(title, material.seconds, _format_errors([run.errors]))
    yield _measure_sampled_materials(engine, "Checking that model on 10 drawn alloys", {}, 10)[0]


def measure_process_ranges(engine: EngineRunner, options: argparse.Namespace) -> Iterator[TimingRow]:
    title = "Plate with power and speed ranges, 20 drawn settings"
    row, output = _measure_sampled_materials(engine, title, PROCESS_RANGES, 20)
    yield row
    if not output.result.models:
        return
    model, task = (
        PlateModel(output.files[output.result.models[0].file]),
        PlateTask.model_validate(PROCESS_RANGES),
    )
    powers, speeds = (np.linspace(*task.get_parameter_bounds(name), 30) for name in PROCESS_RANGES)
    instances = [
        PlateInstance(task, power=power, speed=speed, **BUILT_IN_ALLOY_PROPERTIES["Ti-6Al-4V"])
        for power, speed in product(powers, speeds)
    ]
    seconds = measure_min_seconds(
        lambda: measure_melt_pools(model.build_temperature_field(instances), instances, 1.5)
    )
    yield TimingRow("Melt pools of 30 x 30 settings", seconds)
    points = np.random.default_rng(0).random((1, 10**6, 4)) * [*task.size, task.duration]
    seconds = measure_min_seconds(lambda: model.build_temperature_field(instances[:1])(points))
    yield TimingRow("A million points", seconds)


def measure_plate_variants(engine: EngineRunner, options: argparse.Namespace) -> Iterator[TimingRow]:
    for name, task_data in PLATE_TASK_VARIANTS.items():
        output, seconds = _time_plate_experiment(engine, task=task_data, budget_scale=options.scale or 1)
        yield TimingRow(f"Plate: {name}", seconds, _format_report_errors(output.result.details))


def measure_flow_gain(
    recipe: str, default_scale: float, engine: EngineRunner, options: argparse.Namespace
) -> Iterator[TimingRow]:
    scale = options.scale or default_scale
    output, _ = _time_plate_experiment(
        engine,
        kind="compare",
        methods=["static", "cfm"],
        recipe=recipe,
        budget_scale=scale,
        seeds=COMPARISON_SEEDS,
        mixture={"base": options.bases},
    )
    report: PlateReport = output.result.details
    for variant in report.variants:
        errors = [cell.rise_error for cell in output.result.cells if cell.method == variant.key]
        errors_by_seed = ", ".join("diverged" if error is None else f"{error:.2%}" for error in errors)
        note = _format_errors([run.errors for run in report.select_variant_runs(variant)])
        seconds = fmean(training.seconds for training in report.trainings if training.variant == variant)
        title = f"{recipe} at {scale:g} of its budget: {variant.label}"
        yield TimingRow(title, seconds, f"{note}; on the rise by seed {errors_by_seed}")


BENCHMARK_PARTS: dict[str, Callable[[EngineRunner, argparse.Namespace], Iterator[TimingRow]]] = {
    "reference": measure_reference_solver,
    "default": measure_default_run,
    "process": measure_process_ranges,
    "plates": measure_plate_variants,
    "gain-accurate": partial(measure_flow_gain, "accurate", 1),
    "gain-paper": partial(measure_flow_gain, "paper", 0.001),
}


def run_benchmark() -> Iterator[TimingRow]:
    parser = build_engine_parser(f"Parts: {', '.join(BENCHMARK_PARTS)}.")
    parser.add_argument("parts", nargs="*", default=["reference", "default"])
    parser.add_argument("--scale", type=float, help="the budget_scale of the parts plates and gain-*")
    parser.add_argument(
        "--bases", nargs="+", default=["domain-informed"], help="the bases of the parts gain-*"
    )
    options = parser.parse_args()
    for part in options.parts:
        with start_engine(options.device, options.processes, options.store) as engine:
            yield from BENCHMARK_PARTS[part](engine, options)


if __name__ == "__main__":
    print_timing_table(run_benchmark())
