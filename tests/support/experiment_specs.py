"""Experiments small enough for any test."""

TINY_TRAINING = {"width": 8, "depth": 2, "steps": 16, "points": 32, "pool": 128, "boundary_points": 8}
TINY_TRAIN_SPEC = {"kind": "train", "task": "thin-ring", "recipe": "paper", "training": TINY_TRAINING}
TINY_SEARCH_SPEC = {**TINY_TRAIN_SPEC, "kind": "search", "budget": 40, "replicate": 0}
THREE_RULE_SEARCH_SPEC = {
    **TINY_SEARCH_SPEC,
    "search": {"bank": ["uniform", "rad", "r3"], "shortlist": 2, "weights": [0.5]},
}
LONG_RUNNING_SPEC = {**TINY_TRAIN_SPEC, "training": {**TINY_TRAINING, "steps": 2_000_000}}
LINEAR_1D_TASK = {
    "domain": {"x": [0, 1]},
    "equation": "u_xx = 0",
    "conditions": [{"on": "x = 0", "equation": "u = 0"}, {"on": "x = 1", "equation": "u = 1"}],
}
