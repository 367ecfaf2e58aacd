from argparse import SUPPRESS, ArgumentParser
from typing import Any

from django.core.management import BaseCommand

from apps.engine.execution.devices import count_usable_cores, list_available_devices
from apps.experiments.installation import prepare_installation
from workers.command_options import add_cores_argument, add_device_argument, resolve_device_argument
from workers.worker_supervisor import supervise_workers


class Command(BaseCommand):
    help = "Start one more worker."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        add_device_argument(parser, "default: one worker for each of this machine's devices")
        add_cores_argument(parser)
        parser.add_argument("--attached", action="store_true", help=SUPPRESS)

    def handle(self, *_: Any, device: str | None, cores: int | None, attached: bool, **__: Any) -> None:
        from workers.worker_process import run_worker

        devices = [resolve_device_argument(device)] if device else list(list_available_devices())
        prepare_installation()
        if len(devices) > 1:
            supervise_workers(devices, cores)
        else:
            run_worker(devices[0], (cores or count_usable_cores()) if devices == ["cpu"] else 1, attached)
