import numpy as np
import pytest

from apps.engine.execution.records import ArrayRecord, CorruptRecordError


def test_record_checksum_detects_a_flipped_bit():
    record = ArrayRecord({"loss": 0.5}, {"weights": np.arange(6.0).reshape(2, 3).T, "none": np.empty((0, 2))})
    data = bytearray(record.to_bytes())
    np.testing.assert_array_equal(
        ArrayRecord.from_bytes(bytes(data)).arrays["weights"], record.arrays["weights"]
    )
    data[-30] ^= 1
    with pytest.raises(CorruptRecordError):
        ArrayRecord.from_bytes(bytes(data))
