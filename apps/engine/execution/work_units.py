"""Content-addressed work units: a unit's key hashes its job and the code version, so equal units run once."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Protocol, Self

import apps
from apps.engine.execution.records import ArrayRecord, JsonObject, KeyValueStore, load_record
from apps.engine.execution.registry_table import RegistryTable
from apps.engine.execution.serialization import VersionedModel, VersionMismatchError, parse_versioned_model


class WorkUnitError(Exception):
    """A unit failed. The message is shown to the user."""


@dataclass(frozen=True)
class WorkUnitResult:
    record: ArrayRecord
    """The small part, which `StudyContext.run_unit` returns."""
    state: ArrayRecord = field(default_factory=ArrayRecord)
    """The large part, such as weights, which is loaded on demand."""


class Job(VersionedModel):
    """A kind of work unit. Its fields are all of its inputs; a dependency is a field with a unit's key."""

    cacheable: ClassVar[bool] = False
    """Whether other experiments may reuse the result."""
    batched: ClassVar[bool] = False
    """Whether the compute process executes several of these jobs together, instead of calling `execute`."""

    @classmethod
    def list_versions(cls) -> list[tuple[str, int]]:
        """The tag and version of this class and of every class that its fields can hold."""
        return [(cls.tag, cls.version)]

    @property
    def batch_key(self) -> str:
        """Units are sorted by this key before they are partitioned among a GPU's processes."""
        return self.tag

    @property
    def gpu_fraction(self) -> float:
        """The fraction of a GPU process that the job occupies."""
        return 1.0

    def compute_result(self, context: Any) -> WorkUnitResult:
        """`context` is a `JobContext`. A subclass may annotate it with a protocol that extends that one."""
        raise NotImplementedError


JOBS = RegistryTable[type[Job]]("jobs")


class JobContext(Protocol):
    def load_dependency(self, key: str) -> WorkUnitResult:
        """The result of the completed unit `key`."""


def compute_key(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def describe_code_version() -> str:
    """The release and every job's version: all that a result derived from many units depends on."""
    return str([apps.__version__, *sorted(job_class.list_versions() for job_class in JOBS.values())])


@dataclass(frozen=True)
class SerializedUnit:
    """A unit in transit. Only the compute process parses its job."""

    key: str
    data: bytes
    tag: str = ""
    batch_key: str = ""
    load: float = 1.0

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls(compute_key(data), data, **ArrayRecord.from_bytes(data).attributes.get("routing", {}))

    def parse_job(self) -> Job:
        """Raise `WorkUnitError` if other code created the unit, whose key would misidentify our result."""
        record = ArrayRecord.from_bytes(self.data)
        release = record.attributes.get("release", "of an earlier release")
        try:
            if release != apps.__version__:
                raise VersionMismatchError(f"pinnweb {release}")
            return parse_versioned_model(JOBS, record.attributes["job"], record.arrays)
        except VersionMismatchError as error:
            raise WorkUnitError(
                f"A work unit requires {error}, which this worker (pinnweb {apps.__version__}) lacks. "
                "Restart all workers with the same version, then retry."
            ) from None


@dataclass(frozen=True, eq=False)
class WorkUnit:
    job: Job
    cost: float = 0.0
    """Estimated seconds on one core, for progress and scheduling. It is not part of the key."""

    def to_serialized_unit(self) -> SerializedUnit:
        record = self.job.to_record()
        routing: JsonObject = {
            "tag": self.job.tag,
            "batch_key": self.job.batch_key,
            "load": self.job.gpu_fraction,
        }
        header = {"release": apps.__version__, "job": record.attributes, "routing": routing}
        data = ArrayRecord(header, record.arrays).to_bytes()
        return SerializedUnit(compute_key(data), data, **routing)

    @cached_property
    def key(self) -> str:
        return self.to_serialized_unit().key


class WorkUnitExecutor(Protocol):
    async def execute_unit(self, unit: WorkUnit) -> None:
        """Return once the result of `unit` is in the store, or raise `WorkUnitError`."""


def build_state_key(key: str) -> str:
    return f"{key}.state"


def build_request_key(key: str) -> str:
    """The store key of a queued unit's serialization."""
    return f"{key}.order"


def save_result(store: KeyValueStore, key: str, result: WorkUnitResult) -> None:
    """Write the state first, so that the record marks completion."""
    store.write_object(build_state_key(key), result.state.to_bytes())
    store.write_object(key, result.record.to_bytes())


def load_result(store: KeyValueStore, key: str) -> WorkUnitResult | None:
    """None if the record or the state is missing or corrupt."""
    record = load_record(store, key)
    state = record and load_record(store, build_state_key(key))
    return WorkUnitResult(record, state) if record and state else None


def load_required_record(store: KeyValueStore, key: str) -> ArrayRecord:
    record = load_record(store, key)
    if record is None:
        raise WorkUnitError(f"The stored result {key} is missing or damaged. A retry recomputes it.")
    return record
