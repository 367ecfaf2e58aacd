"""The executor that uses this machine's cores or one of its GPUs."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Self

from apps.engine.execution.compute_process import ComputeProcess
from apps.engine.execution.devices import count_usable_cores
from apps.engine.execution.process_group import ComputeProcessGroup
from apps.engine.execution.records import KeyValueStore
from apps.engine.execution.unit_queue import WorkUnitQueue
from apps.engine.execution.work_units import WorkUnit


class ProcessPool(WorkUnitQueue):
    """One process for each core, or one process group for a GPU. Use it with `async with`."""

    def __init__(self, store: KeyValueStore, device: str = "cpu", process_count: int | None = None) -> None:
        super().__init__()
        self.store = store
        self._groups: list[ComputeProcessGroup] = []
        if device == "cpu":
            self.scale_to_core_count(process_count or count_usable_cores())
        else:
            self._groups.append(ComputeProcessGroup(device, process_count))

    @property
    def processes(self) -> list[ComputeProcess]:
        return [process for group in self._groups for process in group.processes]

    def scale_to_core_count(self, core_count: int) -> None:
        """Start CPU processes until there are `core_count`. Call it before entering the pool."""
        self._groups += [ComputeProcessGroup("cpu") for _ in range(core_count - len(self._groups))]

    async def __aenter__(self) -> Self:
        self._threads = ThreadPoolExecutor(len(self._groups))
        self._dispatchers = [
            asyncio.create_task(self.dispatch_batches(partial(self._execute_in_group, group), group.capacity))
            for group in self._groups
        ]
        return self

    async def __aexit__(self, *_: object) -> None:
        for dispatcher in self._dispatchers:
            dispatcher.cancel()
        for group in self._groups:
            group.kill_processes()
        self._threads.shutdown()
        for group in self._groups:
            group.close()

    async def _execute_in_group(self, group: ComputeProcessGroup, units: list[WorkUnit]) -> dict[str, str]:
        execute = partial(group.execute_units, [unit.to_serialized_unit() for unit in units], self.store)
        return await asyncio.get_running_loop().run_in_executor(self._threads, execute)
