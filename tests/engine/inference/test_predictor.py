import pytest

from apps.engine.execution.records import ArrayRecord
from apps.engine.inference.predictor import PREDICTOR_BUILDERS, build_predictor
from apps.engine.spec.base import InputValidationError

TOY_RECORD = ArrayRecord({"setting": {"family": "toy"}})


def test_build_predictor_dispatches_on_family(monkeypatch):
    monkeypatch.setitem(PREDICTOR_BUILDERS, "toy", lambda record: ("toy predictor", record))
    assert build_predictor(TOY_RECORD) == ("toy predictor", TOY_RECORD)


def test_build_predictor_rejects_unknown_family():
    with pytest.raises(InputValidationError, match='unknown family "toy"'):
        build_predictor(TOY_RECORD)
