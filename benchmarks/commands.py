"""The command line and the JSON API at two sizes, and the latency from a submission to its first step."""

import json
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import tomli_w

from apps.engine.execution.records import DirectoryStore, JsonObject, load_record
from apps.engine.spec.plate_task import BUILT_IN_MATERIALS
from benchmarks.deployment import open_deployment
from benchmarks.experiment_specs import FOUR_STEP_SPEC, PAPER_SEARCH_SPEC
from benchmarks.plate_fields import build_plate_fields
from benchmarks.timing_table import TimingRow, measure_both_scales, measure_min_seconds, print_timing_table
from tests.support.deployment import LocalDeployment, measure_cpu_seconds, wait_until, wait_until_idle

SEARCH_SPEC = {
    **PAPER_SEARCH_SPEC,
    "search": {"bank": ["uniform", "rad", "r3"], "shortlist": 2, "weights": [0.5]},
    "training": {"steps": 4, "width": 8, "depth": 2},
}
BASE_SEARCH_COUNT = 20
SEED_DATA_SCRIPT = """
from benchmarks.seed_data import Experiment, create_search_copies
create_search_copies(Experiment.objects.get(pk={search_id}), {count}, complete_count={count})
"""


def _time_command(
    deployment: LocalDeployment, title: str, size: str, *arguments: object, expected_status: int = 0
) -> TimingRow:
    start = time.perf_counter()
    command = deployment.start_command(*arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, wait_status, usage = os.wait4(command.pid, 0)
    seconds = time.perf_counter() - start
    status = os.waitstatus_to_exitcode(wait_status)
    if status != expected_status:
        raise RuntimeError(f"pinnweb {arguments} exited with status {status}; expected {expected_status}.")
    cost = f"{usage.ru_utime + usage.ru_stime:.1f} s of CPU, {usage.ru_maxrss / 1000:.0f} MB at most"
    return TimingRow(title, seconds, f"{size}, {cost}" if size else "")


def _measure_run_command(deployment: LocalDeployment, scale: int) -> Iterator[TimingRow]:
    path = deployment.home / "experiment.toml"
    probes = [{"x": 0.5, "y": 0.5} for _ in range(1000 * scale)]
    path.write_text(tomli_w.dumps({**FOUR_STEP_SPEC, "seed": 1, "probes": probes}))  # `seed` is invalid.
    size = f"{len(probes):,} probes"
    yield _time_command(deployment, "`pinnweb run` refuses a file", size, "run", path, expected_status=2)
    path.write_text(tomli_w.dumps({**FOUR_STEP_SPEC, "seeds": list(range(scale))}))
    yield _time_command(deployment, "`pinnweb run` of four steps", f"{scale} seed(s)", "run", path)


def _time_server_startup(
    deployment: LocalDeployment, label: str, size: str
) -> tuple[TimingRow, psutil.Popen]:
    start = time.perf_counter()
    server, printed_url = deployment.spawn_server_process()
    deployment.web_session.get(printed_url).raise_for_status()
    seconds, note = time.perf_counter() - start, f"{size}, {measure_cpu_seconds(server):.1f} s of CPU"
    deployment.register_administrator(printed_url)
    return TimingRow(f"`pinnweb serve` to its first page, {label}", seconds, note), server


def _measure_populated_database(
    deployment: LocalDeployment, search_id: int, scale: int
) -> Iterator[TimingRow]:
    """Time the operations whose cost can depend on the count of stored experiments."""
    count = BASE_SEARCH_COUNT * scale
    size = f"{count} searches"
    existing_count = BASE_SEARCH_COUNT if scale > 1 else 0
    script = SEED_DATA_SCRIPT.format(search_id=search_id, count=count - existing_count)
    deployment.run_command("shell", "--command", script).check_returncode()
    row, server = _time_server_startup(deployment, "later", size)
    yield row
    wait_until_idle(server)
    for label, path in (
        ("list", f"?limit={count}"),
        ("detail", f"/{search_id}"),
        ("report", f"/{search_id}/report"),
        ("result file", f"/{search_id}/files/field-0"),
    ):
        send_request = partial(deployment.call_api, "GET", path)
        note = f"{size}, {len(send_request().content) / 1000:,.0f} kB"
        yield TimingRow(f"API, {label}", measure_min_seconds(send_request), note)
    server.terminate()
    server.wait()

    backup_path = deployment.home / f"backup-{count}.zip"
    yield _time_command(deployment, "`pinnweb backup`", size, "backup", backup_path)
    with open_deployment() as empty_deployment:
        size = f"{backup_path.stat().st_size / 1e6:.0f} MB"
        yield _time_command(empty_deployment, "`pinnweb restore`", size, "restore", backup_path)


def _build_rod_task(conductivity: int) -> JsonObject:
    return {
        "domain": {"x": [0, 0.001], "t": [0, 0.1]},
        "constants": {"k": conductivity, "rho": 8000, "cp": 500},
        "equation": "rho*cp*u_t = k*u_xx",
        "conditions": [
            {"on": "t = 0", "equation": "u = 300 + 500*sin(pi*x/0.001)"},
            {"on": "boundary", "equation": "u = 300"},
        ],
    }


def _submit_form(deployment: LocalDeployment, spec_data: JsonObject) -> int:
    fields = {**spec_data, "recipe": "accurate", "training.steps": spec_data["training"]["steps"]}
    if spec_data["kind"] == "cfm":
        path = "/thermal/new/submit/"
        fields |= build_plate_fields([material.model_dump() for material in BUILT_IN_MATERIALS])
    else:
        path = "/plans/submit/"
        fields["tasks"] = json.dumps([spec_data["task"]])
    return int(deployment.post_with_csrf_token(deployment.url + path, fields).json()["url"].split("/")[-2])


def _find_training_start_time(unit_directory: Path) -> float | None:
    """Return the modification time of a completed training unit's record, minus the unit's duration."""
    for path in sorted(unit_directory.glob("?" * 32)):
        with suppress(FileNotFoundError):
            record = load_record(DirectoryStore(unit_directory), path.name)
            if record and "evaluation_count" in record.attributes:
                return path.stat().st_mtime - record.attributes["seconds"]
    return None


def _measure_first_step_latency(
    deployment: LocalDeployment,
    server: psutil.Popen,
    submit_experiment: Callable[[JsonObject], int],
    interface: str,
    seed_count: int,
) -> Iterator[TimingRow]:
    # A distinct value for each call, so that no reference is in the server's cache.
    offset = seed_count + (40 if interface == "API" else 20)
    specs: dict[str, JsonObject] = {
        "a built-in task": {"kind": "train", "task": "edge-strip"},
        "a typed equation": {"kind": "train", "task": _build_rod_task(offset)},
        "a search": {"kind": "search", "task": "thin-ring"},
        "the plate": {"kind": "cfm", "task": {"base": "plate", "power": 300 + offset}},
    }
    for label, spec_data in specs.items():
        wait_until_idle(server)
        start = time.time()
        experiment_id = submit_experiment(
            {**spec_data, "seeds": [*range(seed_count)], "training": {"steps": 40}}
        )
        note = f"{seed_count} seed(s), answered in {time.time() - start:.2f} s"
        unit_directory = deployment.home / f"files/units/{experiment_id}"
        training_start = wait_until(partial(_find_training_start_time, unit_directory))
        deployment.api_session.post(f"{deployment.url}/api/experiments/{experiment_id}/cancel")
        yield TimingRow(f"Submission to first step, {interface}, {label}", training_start - start, note)


def run_benchmark() -> Iterator[TimingRow]:
    with open_deployment() as deployment:
        for option in ("--version", "--help"):
            yield _time_command(deployment, f"`pinnweb {option}`", "", option)
        row, server = _time_server_startup(deployment, "first start", "a new data directory")
        yield row
        measure_latency = partial(_measure_first_step_latency, deployment, server)
        yield from measure_latency(partial(_submit_form, deployment), "form", 1)
        yield from measure_both_scales(partial(measure_latency, deployment.submit_experiment, "API"))
        search_id = deployment.submit_experiment(SEARCH_SPEC)
        deployment.wait_for_result(search_id)
        server.terminate()
        server.wait()
        shutil.rmtree(deployment.home / "files/units")  # A backup would include the cancelled runs' units.
        yield from measure_both_scales(partial(_measure_run_command, deployment))
        yield from measure_both_scales(partial(_measure_populated_database, deployment, search_id))


if __name__ == "__main__":
    print_timing_table(run_benchmark())
