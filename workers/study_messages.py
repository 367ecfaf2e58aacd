"""The messages on the pipe between a study process and its `StudySupervisor`."""

from dataclasses import dataclass

from apps.engine.execution.records import JsonObject
from apps.engine.studies.result import StudyOutput
from workers.study_runner import ProgressSnapshot


@dataclass
class UnitSubmissionRequest:
    costs_by_key: dict[str, float]


class InterruptionResetRequest:
    """A unit has produced a valid result in this attempt."""


@dataclass
class DecisionFreezeRequest:
    name: str
    decision: JsonObject
    digest: str


@dataclass
class FinalSetReadMessage:
    name: str


@dataclass
class StudyCompletedMessage:
    output: StudyOutput


@dataclass
class StudyFailedMessage:
    error_message: str
    is_retryable: bool = False


@dataclass
class UnitsFinishedMessage:
    error_messages: dict[str, str]
    """By unit key; empty for a unit that succeeded."""


@dataclass
class WaitStateMessage:
    is_waiting: bool


@dataclass
class DecisionLogReply:
    frozen_decision: JsonObject | None = None
    error_message: str = ""


DecisionLogRequest = DecisionFreezeRequest | FinalSetReadMessage
StudyMessage = (
    UnitSubmissionRequest
    | InterruptionResetRequest
    | DecisionLogRequest
    | ProgressSnapshot
    | StudyCompletedMessage
    | StudyFailedMessage
)
SupervisorMessage = UnitsFinishedMessage | WaitStateMessage | DecisionLogReply
