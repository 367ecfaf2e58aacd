"""Options that several commands share."""

from argparse import ArgumentParser, ArgumentTypeError

from apps.engine.execution.devices import list_available_devices
from apps.experiments.command_errors import InvalidArgumentError

MAX_CORES = 1024


def add_cores_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--cores", type=_parse_core_count, metavar="N", help="CPU cores to train on (default: all)"
    )


def add_device_argument(parser: ArgumentParser, default: str) -> None:
    parser.add_argument("--device", metavar="D", help=f"cpu, cuda or cuda:N ({default})")


def resolve_device_argument(argument: str) -> str:
    device = "cuda:0" if argument == "cuda" else argument
    if device != "cpu" and device not in list_available_devices():
        choices = ", ".join(list_available_devices())
        raise InvalidArgumentError(f'--device: this machine has no "{argument}". Available: {choices}.')
    return device


def _parse_core_count(argument: str) -> int:
    if not argument.isdecimal() or not 1 <= int(argument) <= MAX_CORES:
        raise ArgumentTypeError(f"expected an integer from 1 to {MAX_CORES}, got {argument!r}")
    return int(argument)
