"""A study in a child process, so that it can be killed immediately and cannot block its worker.

The process opens no database connection, and exits when its pipe to the worker closes.
"""

import asyncio
import os
import signal
import threading
import time
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from queue import SimpleQueue

from apps.engine.execution import work_units
from apps.engine.execution.process_group import MAX_GPU_UNITS_PER_DISPATCH
from apps.engine.execution.records import JsonObject, KeyValueStore, load_record
from apps.engine.execution.unit_queue import WorkUnitQueue
from workers import study_messages as messages
from workers.study_runner import REPORT_INTERVAL_SECONDS, StudyInputs, StudyRunner, describe_study_error


class ReadTrackingStore:
    """Records the keys of the results that the study reads from `store`."""

    def __init__(self, store: KeyValueStore) -> None:
        self.store = store
        self.read_keys: set[str] = set()

    def read_object(self, key: str) -> bytes | None:
        data = self.store.read_object(key)
        if data is not None:
            unit_key = key.removesuffix(work_units.build_state_key(""))
            self.read_keys |= {unit_key, work_units.build_state_key(unit_key)}
        return data

    def write_object(self, key: str, data: bytes) -> None:
        self.store.write_object(key, data)

    def delete_object(self, key: str) -> None:
        self.read_keys.discard(key)
        self.store.delete_object(key)

    def has_corrupt_records(self) -> bool:
        return any(load_record(self.store, key) is None for key in self.read_keys)


class SupervisorConnection:
    """The study's `WorkUnitExecutor` and `DecisionLog`, which forwards each call over `pipe`."""

    def __init__(self, pipe: Connection, store: KeyValueStore) -> None:
        self.pipe, self.store = pipe, store
        self.loop = asyncio.get_running_loop()
        self.runner: StudyRunner | None = None
        self._send_lock = threading.Lock()
        self._unit_futures: dict[str, asyncio.Future[str]] = {}
        self._unsubmitted_costs: dict[str, float] = {}
        self._replies: SimpleQueue[messages.DecisionLogReply] = SimpleQueue()
        self._has_progressed = False
        for target in (self._receive_messages, self._run_report_loop):
            threading.Thread(target=target, daemon=True).start()

    def send_message(self, message: messages.StudyMessage) -> None:
        with self._send_lock:
            try:
                self.pipe.send(message)
            except ConnectionError:
                os._exit(0)

    async def execute_unit(self, unit: work_units.WorkUnit) -> None:
        if error_messages := await self.execute_units([unit]):
            raise work_units.WorkUnitError(error_messages[unit.key])

    async def execute_units(self, units: list[work_units.WorkUnit]) -> dict[str, str]:
        """Submit `units` for any worker to claim, and wait for them. Return error messages by failed key."""
        for unit in units:
            if unit.key not in self._unit_futures:
                self.store.write_object(
                    work_units.build_request_key(unit.key), unit.to_serialized_unit().data
                )
                if not self._unsubmitted_costs:  # Units of one event loop iteration share a transaction.
                    self.loop.call_soon(self._submit_pending_units)
                self._unsubmitted_costs[unit.key] = unit.cost
                self._unit_futures[unit.key] = self.loop.create_future()
        futures = {unit.key: self._unit_futures[unit.key] for unit in units}
        await asyncio.wait(futures.values())
        # Only a valid result is progress; otherwise a storage that corrupts files would be retried forever.
        if not self._has_progressed and any(work_units.load_result(self.store, key) for key in futures):
            self._has_progressed = True
            self.send_message(messages.InterruptionResetRequest())
        return {key: future.result() for key, future in futures.items() if future.result()}

    def freeze_decision(self, name: str, decision: JsonObject, digest: str) -> JsonObject | None:
        return self._call_decision_log(messages.DecisionFreezeRequest(name, decision, digest))

    def record_final_set_read(self, name: str) -> None:
        self._call_decision_log(messages.FinalSetReadMessage(name))

    def _call_decision_log(self, request: messages.DecisionLogRequest) -> JsonObject | None:
        self.send_message(request)
        reply = self._replies.get()
        if reply.error_message:
            raise work_units.WorkUnitError(reply.error_message)
        return reply.frozen_decision

    def _submit_pending_units(self) -> None:
        self.send_message(messages.UnitSubmissionRequest(self._unsubmitted_costs))
        self._unsubmitted_costs = {}

    def _resolve_unit_futures(self, error_messages: dict[str, str]) -> None:
        for key in error_messages.keys() & self._unit_futures.keys():
            self._unit_futures.pop(key).set_result(error_messages[key])

    def _receive_messages(self) -> None:
        with suppress(EOFError, ConnectionError):
            while True:
                match self.pipe.recv():
                    case messages.DecisionLogReply() as reply:
                        self._replies.put(reply)
                    case messages.WaitStateMessage(is_waiting) if self.runner:
                        self.runner.is_waiting = is_waiting
                    case messages.UnitsFinishedMessage(error_messages):
                        self.loop.call_soon_threadsafe(self._resolve_unit_futures, error_messages)
        os._exit(0)

    def _run_report_loop(self) -> None:
        while True:
            time.sleep(REPORT_INTERVAL_SECONDS)
            if self.runner:
                self.send_message(self.runner.capture_snapshot())


def main(pipe: Connection, inputs: StudyInputs, core_count: int, on_gpu: bool) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    asyncio.run(_run_study(pipe, inputs, core_count, on_gpu))


async def _run_study(pipe: Connection, inputs: StudyInputs, core_count: int, on_gpu: bool) -> None:
    connection = SupervisorConnection(pipe, inputs.store)
    store, unit_queue = ReadTrackingStore(inputs.store), WorkUnitQueue()
    dispatch_loop = unit_queue.dispatch_batches(connection.execute_units, MAX_GPU_UNITS_PER_DISPATCH)
    dispatch_task = asyncio.create_task(dispatch_loop)
    try:
        executor = unit_queue if on_gpu else connection
        connection.runner = StudyRunner(replace(inputs, store=store), executor, connection, core_count)
        connection.send_message(connection.runner.capture_snapshot())
        connection.send_message(messages.StudyCompletedMessage(await connection.runner.run_study()))
    except* work_units.WorkUnitError as errors:
        # The next attempt detects a corrupt checkpoint, and recomputes only that unit.
        is_retryable = store.has_corrupt_records()
        connection.send_message(messages.StudyFailedMessage(describe_study_error(errors), is_retryable))
    except* Exception as errors:
        connection.send_message(messages.StudyFailedMessage(describe_study_error(errors)))
    dispatch_task.cancel()
    os._exit(0)
