"""Records: JSON attributes and named arrays, stored as checksummed safetensors files."""

import json
import uuid
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from apps.engine.array_types import IndexArray

FORMAT_VERSION = 1
JsonObject = dict[str, Any]
NamedArrays = dict[str, np.ndarray]


class CorruptRecordError(Exception):
    """The bytes are not a valid record, or fail its checksum."""


@dataclass(frozen=True)
class ArrayRecord:
    attributes: JsonObject = field(default_factory=dict)
    arrays: NamedArrays = field(default_factory=dict)

    def to_bytes(self, metadata: dict[str, str] | None = None) -> bytes:
        """A valid safetensors file. Without metadata, equal records give equal bytes."""
        arrays = {name: np.asarray(array, order="C") for name, array in self.arrays.items()}
        header = {"format": FORMAT_VERSION, "facts": self.attributes}
        arrays["_facts"] = np.frombuffer(json.dumps(header, sort_keys=True).encode(), np.uint8)
        return safetensors.numpy.save({**arrays, "_checksum": _compute_checksum(arrays)}, metadata)

    @classmethod
    def from_bytes(cls, data: bytes) -> "ArrayRecord":
        try:
            arrays = safetensors.numpy.load(data)
            if arrays.pop("_checksum") != _compute_checksum(arrays):
                raise CorruptRecordError("The checksum does not match the contents.")
        except (SafetensorError, KeyError) as error:
            raise CorruptRecordError(str(error)) from error
        header = json.loads(arrays.pop("_facts").tobytes())
        if header["format"] > FORMAT_VERSION:
            message = f"The file has format {header['format']}, above {FORMAT_VERSION}: upgrade pinnweb."
            raise ValueError(message)
        return cls(header["facts"], arrays)


def _compute_checksum(arrays: NamedArrays) -> IndexArray:
    checksum = 0
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].data, zlib.crc32(name.encode(), checksum))
    return np.array([checksum], np.int64)


class KeyValueStore(Protocol):
    """Bytes by key. It must be picklable, since it is sent to the compute processes."""

    def read_object(self, key: str) -> bytes | None: ...

    def write_object(self, key: str, data: bytes) -> None: ...

    def delete_object(self, key: str) -> None:
        """Does nothing if `key` is absent."""


def load_record(store: KeyValueStore, key: str) -> ArrayRecord | None:
    """None if `key` is missing or corrupt."""
    data = store.read_object(key)
    try:
        return None if data is None else ArrayRecord.from_bytes(data)
    except CorruptRecordError:
        return None


@dataclass(frozen=True)
class DirectoryStore:
    directory: Path

    def read_object(self, key: str) -> bytes | None:
        try:
            return (self.directory / key).read_bytes()
        except FileNotFoundError:
            return None

    def write_object(self, key: str, data: bytes) -> None:
        temporary_path = self.directory / f"{key}.{uuid.uuid4().hex}.partial"
        try:
            temporary_path.write_bytes(data)
            temporary_path.replace(self.directory / key)
        finally:
            temporary_path.unlink(missing_ok=True)

    def delete_object(self, key: str) -> None:
        (self.directory / key).unlink(missing_ok=True)
