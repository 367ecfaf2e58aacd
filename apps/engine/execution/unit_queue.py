"""A queue of work units, dispatched singly to a core or in batches to a GPU."""

import asyncio
from collections.abc import Awaitable, Callable

from apps.engine.execution.work_units import WorkUnit, WorkUnitError

type BatchExecutor = Callable[[list[WorkUnit]], Awaitable[dict[str, str]]]
"""Returns error messages by failed key."""


class WorkUnitQueue:
    """An executor whose units are served by one or more `dispatch_batches` tasks."""

    def __init__(self) -> None:
        self._pending: dict[asyncio.Future[None], WorkUnit] = {}
        self._unit_added = asyncio.Event()

    async def execute_unit(self, unit: WorkUnit) -> None:
        future = asyncio.get_running_loop().create_future()
        self._pending[future] = unit
        self._unit_added.set()
        await future

    async def dispatch_batches(self, execute_batch: BatchExecutor, capacity: int) -> None:
        """Run until cancelled. An event loop may have only one such task with `capacity` above 1."""
        while True:
            while not self._pending:
                self._unit_added.clear()
                await self._unit_added.wait()
            if capacity > 1:
                await _wait_until_loop_is_idle()
            batch = self._dequeue_units(capacity)
            try:
                failures = await execute_batch(list(batch.values()))
                errors: dict[str, Exception] = {key: WorkUnitError(text) for key, text in failures.items()}
            except Exception as error:
                errors = {unit.key: error for unit in batch.values()}
            for future, unit in batch.items():
                if future.cancelled():
                    continue
                if unit.key in errors:
                    future.set_exception(errors[unit.key])
                else:
                    future.set_result(None)

    def _dequeue_units(self, capacity: int) -> dict[asyncio.Future[None], WorkUnit]:
        """Unbatched jobs go first: their results unblock further batched jobs, which fills the batches."""
        unbatched = [future for future, unit in self._pending.items() if not unit.job.batched]
        futures = unbatched or list(self._pending)
        return {future: self._pending.pop(future) for future in futures[:capacity]}


async def _wait_until_loop_is_idle() -> None:
    """Yield until every other task is blocked, so that a batch does not depend on timing."""
    # asyncio has no public idle notification. `_ready` is its queue of runnable callbacks.
    ready_callbacks = asyncio.get_running_loop()._ready  # type: ignore[attr-defined]
    while ready_callbacks:
        await asyncio.sleep(0)
