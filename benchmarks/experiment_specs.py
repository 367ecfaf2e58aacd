"""Experiment specs that several benchmarks share."""

import tomllib
from pathlib import Path

from apps.engine.execution.records import JsonObject

REPOSITORY_ROOT = Path(__file__).resolve().parents[1]
PAPER_TRAIN_SPEC: JsonObject = {"kind": "train", "task": "thin-ring", "recipe": "paper"}
PAPER_SEARCH_SPEC: JsonObject = {**PAPER_TRAIN_SPEC, "kind": "search", "replicate": 0}
FOUR_STEP_SPEC: JsonObject = {**PAPER_TRAIN_SPEC, "training": {"steps": 4}}


def load_example_spec(name: str) -> JsonObject:
    return tomllib.loads((REPOSITORY_ROOT / "examples" / f"{name}.toml").read_text(encoding="utf-8"))
