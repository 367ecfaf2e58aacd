"""The built-in tasks, loaded from `tasks/*.toml`, which have the format of the `[task]` table."""

import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files

from apps.engine.spec.equation_task import EquationTask

POISSON_GROUP = "Poisson suite"
TASK_GROUP_TITLES = {"poisson": POISSON_GROUP, "transfer": "Transfer tasks", "templates": "Templates"}


@dataclass(frozen=True)
class BuiltinTask:
    name: str
    title: str
    summary: str
    group: str
    task: EquationTask


def _load_tasks() -> Iterator[BuiltinTask]:
    for stem, group in TASK_GROUP_TITLES.items():
        text = (files(__package__) / "tasks" / f"{stem}.toml").read_text(encoding="utf-8")
        for name, data in tomllib.loads(text).items():
            title, summary = data.pop("title"), data.pop("summary")
            yield BuiltinTask(name, title, summary, group, EquationTask(name=name, **data))


BUILTIN_TASKS = {task.name: task for task in _load_tasks()}
POISSON_SUITE = tuple(name for name, task in BUILTIN_TASKS.items() if task.group == POISSON_GROUP)
