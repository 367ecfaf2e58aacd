import json
import sys
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from django.core.management import BaseCommand

from apps.engine.datafiles.experiment_archive import read_experiment_file
from apps.engine.datafiles.table import MAX_UPLOAD_BYTES
from apps.engine.spec.base import InputValidationError
from apps.experiments.command_errors import EXIT_INVALID_INPUT
from apps.experiments.models import ExecutionStatus, Experiment
from apps.experiments.outages import OutageError
from apps.experiments.progress import ConfirmationRequiredError
from workers.command_options import add_cores_argument, add_device_argument, resolve_device_argument


class Command(BaseCommand):
    help = "Run one experiment to its end, with no server up. It appears in the gallery."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path, help="an experiment file, or a zip of it and its data")
        parser.add_argument("--json", action="store_true", help="print one JSON object")
        parser.add_argument(
            "--confirm", action="store_true", help="run it even if its estimate is over a day"
        )
        add_device_argument(parser, "default: a GPU if there is one")
        add_cores_argument(parser)

    def handle(self, *_: Any, file: Path, device: str | None, cores: int | None, **options: Any) -> None:
        try:
            with _open_file(file, "") as experiment_file:
                spec, uploads = read_experiment_file(experiment_file)
            for name in spec.upload_names:
                if name not in uploads:
                    with _open_file(file.parent / name, "task.reference") as data_file:
                        # One byte more than the limit is enough for validation to reject the file.
                        uploads[name] = data_file.read(MAX_UPLOAD_BYTES + 1)
            # Imported late, so that an invalid file is rejected sooner.
            from workers.foreground import run_foreground_experiment

            device = device and resolve_device_argument(device)
            experiment = run_foreground_experiment(spec, uploads, device, cores, options["confirm"])
        except InputValidationError as error:
            if isinstance(error, ConfirmationRequiredError):
                error = InputValidationError({"confirm": f"{error} Add --confirm to run it."})
            print(f"{file} was refused.\n{error}", file=sys.stderr)
            if options["json"]:
                print(json.dumps({"status": "refused", "faults": error.faults, "runs": []}))
            sys.exit(EXIT_INVALID_INPUT)
        if experiment.deleted_at:
            raise OutageError(f"Experiment {experiment.pk} was deleted while it ran.")
        if options["json"]:
            print(json.dumps(_build_json_summary(experiment)))
        elif experiment.status == ExecutionStatus.DONE:
            print(_format_results_table(experiment))
        if experiment.status != ExecutionStatus.DONE:
            error_message = experiment.failure or f"The experiment was {experiment.status}."
            sys.exit(f"{error_message}\nRetry experiment {experiment.pk} in the gallery to resume it.")


@contextmanager
def _open_file(path: Path, field: str) -> Iterator[BinaryIO]:
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise InputValidationError({field: f"Cannot read {path}: {error.strerror}."}) from None


def _build_json_summary(experiment: Experiment) -> dict[str, Any]:
    is_done = experiment.status == ExecutionStatus.DONE
    return {
        "status": experiment.status,
        "seconds": round(experiment.seconds, 2),
        "runs": experiment.outcome.runs if is_done else [],
        "id": experiment.pk,
        "device": experiment.device,
        **({"conclusion": experiment.conclusion} if is_done else {"failure": experiment.failure}),
    }


def _format_results_table(experiment: Experiment) -> str:
    runs = experiment.outcome.runs
    known_columns = ["task", "material", "method", "base", "alpha", "seed", "error", "rise_error", "probes"]
    columns = [name for name in known_columns if any(run.get(name) not in (None, []) for run in runs)]
    rows = [columns, *([_format_cell(run.get(name)) for name in columns] for run in runs)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    footer = f"Experiment {experiment.pk} in the gallery: {experiment.seconds:.1f} s on {experiment.device}."
    return "\n".join([experiment.conclusion, "", *lines, "", footer])


def _format_cell(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(map(_format_cell, value))
    if isinstance(value, float):
        return f"{value:.6g}"
    return "-" if value is None else str(value)
