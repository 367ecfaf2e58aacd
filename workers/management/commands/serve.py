import socket
import threading
from argparse import ArgumentParser
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import waitress
from django.conf import settings
from django.core.management import BaseCommand
from django.core.wsgi import get_wsgi_application

from apps.accounts.models import create_bootstrap_link
from apps.engine.execution.devices import list_available_devices
from apps.experiments.command_errors import InvalidArgumentError
from apps.experiments.installation import prepare_installation
from workers.command_options import add_cores_argument
from workers.lease import WorkerLease
from workers.worker_supervisor import supervise_workers

DEFAULT_PORTS = range(8000, 8020)
THREAD_COUNT = 24
"""More than twice the threads that `apps.submissions.concurrency` allows one user."""


class Command(BaseCommand):
    help = "Start the web app and a worker, on loopback."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--port", type=int, help="default: 8000, or the next that is free")
        parser.add_argument("--host", default="127.0.0.1", help="address to listen on (default: loopback)")
        parser.add_argument("--no-worker", action="store_true", help="serve the pages only")
        add_cores_argument(parser)

    def handle(self, *_: Any, host: str, port: int | None, **options: Any) -> None:
        if host not in ("127.0.0.1", "localhost", "::1") and not settings.PINNWEB_URL:
            raise InvalidArgumentError(f"--host: to listen on {host}, set PINNWEB_URL to the public URL.")
        # A reverse proxy forwards to one fixed port.
        default_ports = DEFAULT_PORTS[:1] if settings.PINNWEB_URL else DEFAULT_PORTS
        listener = _create_listening_socket(host, default_ports if port is None else [port])
        prepare_installation()
        threading.Thread(target=_create_web_server(listener).run, daemon=True).start()

        url_host = f"[{host}]" if ":" in host else host
        url = settings.PINNWEB_URL or f"http://{url_host}:{listener.getsockname()[1]}"
        lines = [f"pinnweb is running, with its data in {settings.PINNWEB_HOME}. Ctrl-C stops it."]
        if link := create_bootstrap_link(url):
            lines += ["Open this link to make the administrator's account. It works once.", f"\n    {link}\n"]
        else:
            lines += [f"\n    {url}/\n"]
        print(*lines, sep="\n", flush=True)
        import_module(settings.ROOT_URLCONF)  # Before the workers, whose imports would delay the first page.
        threading.Thread(target=_preload_submission_modules, daemon=True).start()
        with WorkerLease("cpu", slot_count=0):  # Reclaims expired leases even while no worker is alive.
            supervise_workers([] if options["no_worker"] else list_available_devices(), options["cores"])


def _create_listening_socket(host: str, ports: Sequence[int]) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for port in ports:
        try:
            return socket.create_server((host, port), family=family)
        except (OSError, OverflowError) as error:
            last_error = error
    raise InvalidArgumentError(f"--port: cannot listen on {host}, port {port}: {last_error}")


def _create_web_server(listener: socket.socket) -> Any:
    # With an https URL, a reverse proxy terminates TLS and forwards the client's address.
    proxy_options = {"trusted_proxy": "*", "trusted_proxy_headers": "x-forwarded-for x-forwarded-proto"}
    return waitress.create_server(
        get_wsgi_application(),
        sockets=[listener],
        threads=THREAD_COUNT,
        connection_limit=500,
        asyncore_use_poll=True,
        max_request_body_size=256 * 2**20,
        ident="pinnweb",
        **(proxy_options if settings.PINNWEB_URL.startswith("https:") else {}),
    )


def _preload_submission_modules() -> None:
    import workers.preload  # noqa: F401
