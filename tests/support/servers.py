"""Temporary PostgreSQL and Redis servers on loopback, for tests and benchmarks."""

import os
import shutil
import subprocess
import tempfile
from glob import glob
from pathlib import Path
from typing import Any, Self

import psutil
import psycopg
import redis

from tests.support.deployment import find_free_port, wait_until


class ExecutableNotFoundError(Exception):
    pass


def _find_executable(name: str) -> Path:
    debian_directories = sorted(glob("/usr/lib/postgresql/*/bin"), reverse=True)
    if path := shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *debian_directories])):
        return Path(path)
    raise ExecutableNotFoundError(f"{name} is not installed")


def execute_sql(url: str, statement: str, *parameters: object) -> list[tuple[Any, ...]]:
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement, parameters or None)
        return cursor.fetchall() if cursor.description else []


class PostgresServer:
    def __init__(self) -> None:
        self.bin_directory = _find_executable("initdb").resolve().parent
        self.port = find_free_port()
        self.system_user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL does not run as root.

    def __enter__(self) -> Self:
        self.data_directory = tempfile.mkdtemp(prefix="pinnweb-postgres-")
        if self.system_user:
            shutil.chown(self.data_directory, self.system_user)
        self._run_postgres_command(
            "initdb", "--no-sync", "--auth=trust", "--username=lab", "--encoding=UTF8", "--locale=C"
        )
        self.start_process()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop_process()
        shutil.rmtree(self.data_directory)

    def _run_postgres_command(self, name: str, *arguments: str) -> None:
        command = [str(self.bin_directory / name), "--pgdata", self.data_directory, *arguments]
        subprocess.run(
            command, check=True, user=self.system_user, cwd=self.data_directory, stdout=subprocess.DEVNULL
        )

    def start_process(self) -> None:
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
        self._run_postgres_command("pg_ctl", "start", "--log", "log", "--options", options)

    def stop_process(self) -> None:
        """Simulate a crash: the next start recovers from the write-ahead log."""
        self._run_postgres_command("pg_ctl", "stop", "--mode", "immediate")

    def create_database(self, name: str) -> str:
        server = f"postgresql://lab@127.0.0.1:{self.port}"
        execute_sql(f"{server}/postgres", f"CREATE DATABASE {name}")
        return f"{server}/{name}"


class RedisServer:
    def __init__(self) -> None:
        port = find_free_port()
        self.command = [
            str(_find_executable("redis-server")),
            "--bind",
            "127.0.0.1",
            "--port",
            str(port),
            "--save",
            "",
        ]
        self.url = f"redis://127.0.0.1:{port}/0"
        self.client = redis.Redis.from_url(self.url)

    def __enter__(self) -> Self:
        self.start_process()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop_process()

    def start_process(self) -> None:
        self.process = psutil.Popen(self.command, stdout=subprocess.DEVNULL)
        wait_until(self.process.net_connections)

    def stop_process(self) -> None:
        self.process.kill()
        self.process.wait()
