"""Plate experiments and a parametric equation, small enough for any test."""

import base64

import numpy as np

SMALL_PLATE_TASK = {"base": "plate", "length": 12, "width": 6, "thickness": 3, "start_x": 3, "duration": 0.6}
TINY_PLATE_TRAINING = {"width": 8, "depth": 2, "steps": 16, "points": 32, "boundary_points": 32, "pool": 64}
MARKUP_ALLOY_NAME = "<b>Steel</b> & %{x}"
STEEL_MATERIAL = {"name": MARKUP_ALLOY_NAME, "density": 7850, "heat_capacity": 470, "conductivity": 142}
PROCESS_RANGE_SPEC = {
    "kind": "cfm",
    "task": {**SMALL_PLATE_TASK, "power": [50, 600], "speed": [5, 11]},
    "materials": ["Ti-6Al-4V", STEEL_MATERIAL],
    "probes": [{"x": 6, "y": 3, "z": 3, "t": 0.3}],
    "training": TINY_PLATE_TRAINING,
}
SINGLE_ALLOY_SPEC = {"task": SMALL_PLATE_TASK, "materials": ["SS 316L"]}
BASELINE_COMPARISON_SPEC = {
    **SINGLE_ALLOY_SPEC,
    "kind": "compare",
    "recipe": "paper",
    "seeds": [1, 2],
    "training": {**TINY_PLATE_TRAINING, "steps": 4},
}
MIXTURE_SEARCH_SPEC = {
    "kind": "cfm",
    "task": {**SMALL_PLATE_TASK, "length": 5, "width": 3, "thickness": 1, "start_x": 2, "duration": 0.1},
    "materials": ["SS 316L"],
    "mixture": {"search": True, "alpha": [0.5]},
    "training": TINY_PLATE_TRAINING,
}
"""On a plate that is smaller still, since a search solves thirteen references."""
ALPHA_SWEEP_SPEC = {**MIXTURE_SEARCH_SPEC, "mixture": {"alpha": [0.5, 1]}}
PLATE_REFERENCE_SPEC = {**SINGLE_ALLOY_SPEC, "kind": "reference"}
PARAMETRIC_ROD_SPEC = {
    "kind": "train",
    "task": {
        "domain": {"x": [0, 0.001], "t": [0, 0.1]},
        "constants": {"k": [5, 50], "rho": 8000, "cp": 500},
        "equation": "rho*cp*u_t = k*u_xx",
        "conditions": [
            {"on": "t = 0", "equation": "u = 300 + 500*sin(pi*x/0.001)"},
            {"on": "boundary", "equation": "u = 300"},
        ],
        "units": {"x": "m", "t": "s", "u": "K"},
        "exact": "300 + 500*sin(pi*x/0.001)*exp(-k/(rho*cp)*(pi/0.001)^2*t)",
    },
    "training": {"width": 8, "depth": 2, "steps": 16, "points": 32, "finish": False},
}
TITANIUM_PROPERTIES = {"density": 4430, "heat_capacity": 560, "conductivity": 6.7}


def decode_typed_array(typed_array):
    """Decode Plotly's base64 `typed_array` to a NumPy array."""
    shape = [int(size) for size in typed_array["shape"].split(",")]
    return np.frombuffer(base64.b64decode(typed_array["bdata"]), typed_array["dtype"]).reshape(shape)
