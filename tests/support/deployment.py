"""A pinnweb deployment on loopback, controlled through its CLI and HTTP API by tests and benchmarks."""

import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import psutil
import requests

PINNWEB_COMMAND = (sys.executable, "-m", "pinnweb")
ADMIN_PASSWORD = "a password for one run"


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until[T](condition: Callable[[], T | None], timeout: float = 120, poll_interval: float = 0.02) -> T:
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{condition} is still false after timeout={timeout} s")
        time.sleep(poll_interval)
    return value


def list_process_tree(process: psutil.Process) -> list[psutil.Process]:
    with suppress(psutil.NoSuchProcess):
        return [process, *process.children(recursive=True)]
    return []


def list_compute_processes(process: psutil.Process) -> list[psutil.Process]:
    """Return the compute processes among the descendants of `process`."""
    compute_processes = []
    for descendant in list_process_tree(process):
        with suppress(psutil.NoSuchProcess):
            if "apps.engine.compute" in descendant.cmdline():
                compute_processes.append(descendant)
    return compute_processes


def measure_cpu_seconds(process: psutil.Process) -> float:
    """Return the CPU time of `process` and its descendants, including those that have exited."""
    total = 0.0
    for descendant in list_process_tree(process):
        with suppress(psutil.NoSuchProcess):
            total += sum(descendant.cpu_times()[:4])
    return total


def wait_until_idle(process: psutil.Process) -> None:
    """Block until `process` and its descendants use less than 10% of one core."""

    def is_idle() -> bool:
        initial_seconds = measure_cpu_seconds(process)
        time.sleep(0.6)  # Longer than a worker takes to notice a cancellation.
        return measure_cpu_seconds(process) - initial_seconds < 0.06

    wait_until(is_idle)


def has_exited(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


def signal_processes(processes: list[psutil.Process], signal_number: int) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(signal_number)


class LocalDeployment:
    def __init__(
        self, home: Path, variables: Mapping[str, str] = {}, command: tuple[str, ...] = PINNWEB_COMMAND
    ) -> None:
        excluded_prefixes = ("PINNWEB_", "DATABASE_URL", "REDIS_URL", "DJANGO_", "AWS_")
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith(excluded_prefixes)
        }
        self.env = {**inherited, "PINNWEB_HOME": str(home), **variables}
        self.home, self.command = home, command
        self.port = find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.web_session, self.api_session = requests.Session(), requests.Session()
        self.web_session.trust_env = self.api_session.trust_env = False
        self._started: list[psutil.Popen] = []

    def __enter__(self) -> Self:
        self.home.mkdir(exist_ok=True)
        return self

    def __exit__(self, *_: object) -> None:
        signal_processes(
            [descendant for process in self._started for descendant in list_process_tree(process)], 9
        )
        for process in self._started:
            process.communicate()

    def start_command(self, *arguments: object, **options: Any) -> psutil.Popen:
        command = [*self.command, *map(str, arguments)]
        self._started.append(psutil.Popen(command, env=self.env, cwd=self.home, text=True, **options))
        return self._started[-1]

    def run_command(self, *arguments: object) -> subprocess.CompletedProcess[str]:
        command = [*self.command, *map(str, arguments)]
        return subprocess.run(command, env=self.env, cwd=self.home, text=True, capture_output=True)

    def start_server(self, *options: object) -> psutil.Popen:
        server, printed_url = self.spawn_server_process(*options)
        self.register_administrator(printed_url)
        return server

    def spawn_server_process(self, *options: object) -> tuple[psutil.Popen, str]:
        """Start `pinnweb serve`. Return the process and the URL that it prints."""
        server = self.start_command("serve", "--port", self.port, *options, stdout=subprocess.PIPE)
        return server, next(line.strip() for line in server.stdout if line.strip().startswith("http"))

    def register_administrator(self, printed_url: str) -> None:
        """If `printed_url` is the setup URL, create the administrator and an API token."""
        if printed_url != f"{self.url}/":
            self.post_form(printed_url, username="admin", password1=ADMIN_PASSWORD, password2=ADMIN_PASSWORD)
            self.create_api_token()

    def create_api_token(self) -> None:
        page = self.post_form(f"{self.url}/api/tokens/", name="test")
        self.token = re.findall(r'value="(pinnweb_[^"]+)"', page)[0]
        self.api_session.headers["Authorization"] = f"Bearer {self.token}"

    def post_form(self, url: str, **fields: str) -> str:
        self.web_session.get(url).raise_for_status()
        return self.post_with_csrf_token(url, fields).text

    def post_with_csrf_token(self, url: str, fields: Mapping[str, Any]) -> requests.Response:
        token = {"csrfmiddlewaretoken": self.web_session.cookies["csrftoken"]}
        response = self.web_session.post(url, {**fields, **token}, allow_redirects=False)
        response.raise_for_status()
        return response

    def start_worker(self) -> psutil.Popen:
        return self.start_command("worker", "--device", "cpu", "--cores", 1)

    def get_health(self) -> dict[str, Any]:
        return self.api_session.get(f"{self.url}/health").json()

    def call_api(self, method: str, path: str, **options: Any) -> requests.Response:
        response = self.api_session.request(
            method, f"{self.url}/api/experiments{path}", timeout=60, **options
        )
        response.raise_for_status()
        return response

    def submit_experiment(self, spec_data: Mapping[str, Any]) -> int:
        return self.call_api("POST", "", json=spec_data).json()["id"]

    def get_experiment(self, experiment_id: int) -> dict[str, Any]:
        return self.call_api("GET", f"/{experiment_id}").json()

    def wait_for_experiment(
        self, experiment_id: int, timeout: float = 300, poll_interval: float = 0.2
    ) -> dict[str, Any]:
        """Block until the experiment has ended, and return its JSON."""
        wait_until(lambda: self.get_experiment(experiment_id)["finished_at"], timeout, poll_interval)
        return self.get_experiment(experiment_id)

    def wait_for_result(self, experiment_id: int) -> dict[str, Any]:
        """Return the runs and the model files' bytes, which are identical for equal specs."""
        experiment = self.wait_for_experiment(experiment_id)
        if experiment["status"] != "done":
            raise RuntimeError(
                f"Experiment {experiment_id} is {experiment['status']}: {experiment['failure']}"
            )
        models = [name for name in experiment["files"] if name.startswith("model-")]
        files = {name: self.call_api("GET", f"/{experiment_id}/files/{name}").content for name in models}
        return {"runs": experiment["runs"], **files}
