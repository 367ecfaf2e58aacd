"""The `pinnweb` command. Every management command of an installed app is one of its subcommands."""

import atexit
import json
import os
import sys
from typing import NoReturn

from apps import __version__
from apps.engine.execution.devices import SINGLE_THREAD_ENVIRONMENT
from workers.garbage_collection import tune_garbage_collector

# A literal, because querying the commands would import them all and create the data directory.
USAGE = """usage: pinnweb COMMAND [options]

  serve           Start the web app and a worker, on loopback
  worker          Start one more worker
  run             Run one experiment to its end, with no server up
  predict         Evaluate a stored model, or write it as ONNX
  backup          Write the whole installation to one zip file
  restore         Fill an empty installation from a backup
  changepassword  Set a user's password

`pinnweb COMMAND --help` gives a command's options; `pinnweb help` lists Django's commands too."""


def main() -> None:
    try:
        if sys.argv[1:] in ([], ["-h"], ["--help"]):
            print(USAGE)
        elif sys.argv[1:] == ["--version"]:
            print(__version__)
        else:
            _dispatch_command(sys.argv[1])
    except KeyboardInterrupt:
        sys.exit("Interrupted.")
    except Exception as error:
        from apps.experiments.outages import find_outage

        outage = find_outage(error)
        if outage is None or "--traceback" in sys.argv:
            raise
        _exit_with_failure(str(outage), exit_status=1)


def _exit_with_failure(message: str, exit_status: int) -> NoReturn:
    print(message, file=sys.stderr)
    if "--json" in sys.argv:
        print(json.dumps({"status": "failed", "failure": message, "runs": []}))
    sys.exit(exit_status)


def _dispatch_command(command: str) -> None:
    # Before NumPy is imported. The safe path stops child processes from importing `./apps`.
    os.environ.update(SINGLE_THREAD_ENVIRONMENT, PYTHONSAFEPATH="1")
    os.environ["DJANGO_SETTINGS_MODULE"] = "pinnweb.settings"
    tune_garbage_collector()
    atexit.register(tune_garbage_collector)

    import django
    from django.core.exceptions import ImproperlyConfigured
    from django.core.management import execute_from_command_line, get_commands

    from apps.experiments.command_errors import EXIT_INVALID_INPUT

    try:
        django.setup()
    except ImproperlyConfigured as error:
        _exit_with_failure(str(error), EXIT_INVALID_INPUT)
    if command not in (*get_commands(), "help", "version"):
        print(f'Unknown command "{command}".\n\n{USAGE}', file=sys.stderr)
        sys.exit(EXIT_INVALID_INPUT)
    execute_from_command_line(["pinnweb", *sys.argv[1:]])
