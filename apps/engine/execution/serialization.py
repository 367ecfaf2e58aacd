"""Typed parameters and results of work units, and their conversion to and from records."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, PlainSerializer, PlainValidator, computed_field
from pydantic_core.core_schema import SerializationInfo, ValidationInfo

from apps.engine.execution.records import ArrayRecord, JsonObject, NamedArrays


class VersionMismatchError(Exception):
    """The data was serialized by another version of the code."""


def _extract_array(array: np.ndarray, info: SerializationInfo) -> str:
    arrays = info.context
    assert arrays is not None, "A model with arrays is serialized by to_record()."
    name = str(len(arrays))
    arrays[name] = array
    return name


def _resolve_array(value: Any, info: ValidationInfo) -> np.ndarray:
    return np.asarray(info.context[value] if info.context else value)


ArrayField = Annotated[np.ndarray, PlainValidator(_resolve_array), PlainSerializer(_extract_array)]
"""An array that is stored in the record's arrays. The JSON holds its name."""


class RecordModel(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_inf_nan="constants")

    def to_record(self) -> ArrayRecord:
        arrays: NamedArrays = {}
        return ArrayRecord(self.model_dump(mode="json", context=arrays), arrays)

    @classmethod
    def from_record(cls, record: ArrayRecord) -> Self:
        return cls.model_validate(record.attributes, context=record.arrays)


class VersionedModel(RecordModel):
    """A model whose serialization names its class and the version of its behaviour."""

    tag: ClassVar[str]
    """The class's name in its registry table."""
    version: ClassVar[int] = 1
    """Increment it when equal parameters give a different result, so that stored results are not reused."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def kind(self) -> tuple[str, int]:
        return self.tag, self.version


def parse_versioned_model[Model: VersionedModel](
    classes: Mapping[str, type[Model]], data: JsonObject, arrays: NamedArrays | None
) -> Model:
    """Validate `data` as the class that it names. Raise `VersionMismatchError` if that version is absent."""
    parameters = dict(data)
    tag, version = parameters.pop("kind")
    if tag not in classes or classes[tag].version != version:
        raise VersionMismatchError(f'version {version} of "{tag}"')
    return classes[tag].model_validate(parameters, context=arrays)
