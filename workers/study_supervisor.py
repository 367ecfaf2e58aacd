"""The worker's side of one study: starts the study process, and performs its database writes."""

import logging
import multiprocessing
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from threading import Thread

from django.db import InterfaceError, OperationalError, transaction

from apps.engine.execution.exit_status import describe_exit, read_oom_kill_count
from apps.engine.execution.work_units import WorkUnitError
from apps.review.decision_log import DatabaseDecisionLog
from workers import recovery, study_process
from workers import study_messages as messages
from workers.experiment_attempt import ExperimentAttempt
from workers.study_runner import ProgressSnapshot, describe_study_error

logger = logging.getLogger(__name__)

EXIT_TIMEOUT_SECONDS = 5

# Forked from a server that has done the imports, a study starts in milliseconds.
FORKSERVER_CONTEXT = multiprocessing.get_context("forkserver")
FORKSERVER_CONTEXT.set_forkserver_preload(["workers.preload", study_process.__name__])


class StudySupervisor:
    def __init__(
        self, attempt: ExperimentAttempt, core_count: int, on_gpu: bool, wake_dispatcher: Callable[[], None]
    ) -> None:
        self.attempt, self.wake_dispatcher = attempt, wake_dispatcher
        self.is_stopped = False
        self._inbox: deque[messages.StudyMessage] = deque()
        self._pipe, child_pipe = FORKSERVER_CONTEXT.Pipe()
        self._process: BaseProcess | None = None
        Thread(target=self._supervise_process, args=[child_pipe, core_count, on_gpu], daemon=True).start()

    def process_messages(self) -> None:
        """Handle the received messages. After a database connection error, the next call repeats one."""
        while self._inbox and not self.is_stopped:
            try:
                self._handle_message(self._inbox[0])
            except (OperationalError, InterfaceError):
                raise
            except Exception as error:
                self._handle_message(messages.StudyFailedMessage(describe_study_error(error)))
            self._inbox.popleft()

    def send_message(self, message: messages.SupervisorMessage) -> None:
        with suppress(OSError):  # `_relay_messages` reports a study process that has exited.
            self._pipe.send(message)

    def stop_study(self) -> None:
        self.is_stopped = True
        if self._process:
            self._process.kill()

    def _handle_message(self, message: messages.StudyMessage) -> None:
        attempt = self.attempt
        match message:
            case messages.UnitSubmissionRequest():
                attempt.create_tickets(message.costs_by_key)
            case messages.InterruptionResetRequest():
                attempt.reset_interruptions()
            case messages.DecisionFreezeRequest() | messages.FinalSetReadMessage():
                if reply := self._call_decision_log(message):
                    self.send_message(reply)
            case ProgressSnapshot():
                was_waiting = attempt.is_waiting
                attempt.record_progress(message)
                if attempt.is_waiting != was_waiting:
                    self.send_message(messages.WaitStateMessage(attempt.is_waiting))
            case messages.StudyCompletedMessage():
                if attempt.mark_done(message.output):
                    logger.info("Experiment %s is done.", attempt.experiment_id)
                    Thread(target=attempt.remove_intermediate_files).start()
                self.stop_study()
            case messages.StudyFailedMessage():
                if message.is_retryable:
                    recovery.interrupt_experiments(attempt.fenced_row, message.error_message)
                elif attempt.mark_failed(message.error_message):
                    logger.warning("Experiment %s failed: %s", attempt.experiment_id, message.error_message)
                self.stop_study()

    @transaction.atomic
    def _call_decision_log(self, request: messages.DecisionLogRequest) -> messages.DecisionLogReply | None:
        """Return the reply to `request`, or None if the attempt has lost its claim."""
        if not self.attempt.lock_fenced_row():
            return None
        decision_log, reply = DatabaseDecisionLog(self.attempt.experiment), messages.DecisionLogReply()
        try:
            match request:
                case messages.DecisionFreezeRequest(name, decision, digest):
                    reply.frozen_decision = decision_log.freeze_decision(name, decision, digest)
                case messages.FinalSetReadMessage(name):
                    decision_log.record_final_set_read(name)
        except WorkUnitError as error:  # Caught inside the transaction, which must commit the log entry.
            reply.error_message = str(error)
        return reply

    def _supervise_process(self, child_pipe: Connection, core_count: int, on_gpu: bool) -> None:
        """Run on a dedicated thread, because it blocks on files and on the pipe."""
        try:
            with child_pipe:
                arguments = (child_pipe, self.attempt.load_study_inputs(), core_count, on_gpu)
                process = FORKSERVER_CONTEXT.Process(target=study_process.main, args=arguments, daemon=True)
                process.start()
            self._process = process
            self._relay_messages(process)
            process.kill()
            process.join()
        except Exception as error:
            self._enqueue_message(messages.StudyFailedMessage(describe_study_error(error)))

    def _relay_messages(self, process: BaseProcess) -> None:
        while not self.is_stopped:
            oom_kill_count = read_oom_kill_count()
            try:
                message = self._pipe.recv()
            except (EOFError, OSError):
                process.join(EXIT_TIMEOUT_SECONDS)
                cause = f"The study's process {describe_exit(process.exitcode or 0, oom_kill_count)}."
                return self._enqueue_message(messages.StudyFailedMessage(cause, is_retryable=True))
            if isinstance(message, messages.StudyCompletedMessage):
                self.attempt.save_files(message.output)
            self._enqueue_message(message)

    def _enqueue_message(self, message: messages.StudyMessage) -> None:
        self._inbox.append(message)
        self.wake_dispatcher()
