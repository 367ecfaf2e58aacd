import os
import sys
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management import BaseCommand

from apps.engine.datafiles.table import MAX_UPLOAD_BYTES
from apps.engine.inference.input_points import parse_grid_arguments, read_input_points
from apps.engine.inference.prediction_output import write_csv, write_json
from apps.engine.inference.predictor import Predictor, read_predictor
from apps.engine.spec.base import InputValidationError
from apps.experiments.command_errors import EXIT_INVALID_INPUT
from apps.experiments.installation import open_installation_read_only
from apps.experiments.outages import OutageError
from apps.experiments.storage import StoredFileError
from apps.materials.models import resolve_library_material
from apps.predictions.model_cache import load_predictor_by_id


class Command(BaseCommand):
    help = "Evaluate a stored model at your points and parameters, or write it as ONNX."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        # Otherwise a NAME=VALUE after an option is "unrecognized".
        parser.parse_args = parser.parse_intermixed_args  # type: ignore[method-assign]
        parser.add_argument("source", help="an experiment's number, or a model's safetensors file")
        parser.add_argument(
            "assignments", nargs="*", metavar="NAME=VALUE", help="such as x=10, or t=0:3:31 for 31 values"
        )
        parser.add_argument("--points", type=Path, help="a table with a column for each remaining input")
        parser.add_argument(
            "--decimal", choices=[".", ","], metavar="MARK", help="its decimal mark, . or , if ambiguous"
        )
        parser.add_argument("--table", help="its sheet or table, if it has several")
        parser.add_argument("--material", help="on the plate: an alloy in the library")
        parser.add_argument("--model", help="one of the experiment's models; default: the first")
        parser.add_argument(
            "--json", action="store_true", dest="as_json", help="print one JSON object, not CSV"
        )
        parser.add_argument("--onnx", type=Path, metavar="FILE", help="write the model as ONNX instead")

    def handle(
        self, *_: Any, source: str, model: str | None, onnx: Path | None, as_json: bool, **options: Any
    ) -> None:
        try:
            if source.isdecimal():
                with open_installation_read_only():
                    predictor = load_predictor_by_id(int(source), model)
                    material = resolve_library_material(options["material"])
            else:
                predictor, material = read_predictor(Path(source)), options["material"]
            if onnx:
                from apps.engine.inference.onnx_model import export_onnx_model

                onnx.write_bytes(export_onnx_model(predictor))
                return
            values = _load_input_values(
                predictor, options["assignments"], options["points"], options["decimal"], options["table"]
            )
            prediction = predictor.evaluate(values, material)
        except StoredFileError as error:
            raise OutageError(str(error)) from None
        except (InputValidationError, OSError) as error:
            if isinstance(error, OSError) and error.filename is None:
                raise  # A failed write, such as to a full disk, and not a wrong argument.
            print(
                f"{error.filename}: {error.strerror}." if isinstance(error, OSError) else error,
                file=sys.stderr,
            )
            sys.exit(EXIT_INVALID_INPUT)
        for warning in prediction.extrapolation_warnings.values():
            print(warning, file=sys.stderr)
        try:
            write = write_json if as_json else write_csv
            write(predictor, prediction, sys.stdout)
            sys.stdout.flush()
        except BrokenPipeError:  # For example after `| head`. The flush at exit would raise it again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _load_input_values(
    predictor: Predictor,
    assignments: list[str],
    points: Path | None,
    decimal_mark: str | None,
    table_name: str | None,
) -> dict[str, Any]:
    values = parse_grid_arguments(assignments)
    if points is None:
        return values
    if vector_names := [name for name, column in values.items() if column.size > 1]:
        raise InputValidationError(dict.fromkeys(vector_names, "With --points, give one value, not a grid."))
    with points.open("rb") as file:
        data = file.read(MAX_UPLOAD_BYTES + 1)
    columns, warnings = read_input_points(predictor, points.name, data, values, decimal_mark, table_name)
    for warning in warnings:
        print(warning, file=sys.stderr)
    return values | columns
