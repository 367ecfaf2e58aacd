"""Small specs of each experiment kind, and a string for escaping tests."""

from tests.support import plate_specs
from tests.support.experiment_specs import THREE_RULE_SEARCH_SPEC, TINY_TRAINING

# Shared with the plate's tests, so that `run_cached_study` trains each once.
GALLERY_PLATE_REFERENCE_SPEC, GALLERY_MIXTURE_SEARCH_SPEC = (
    plate_specs.PLATE_REFERENCE_SPEC,
    plate_specs.MIXTURE_SEARCH_SPEC,
)
PLATE_COMPARISON_SPEC = {
    **GALLERY_PLATE_REFERENCE_SPEC,
    "kind": "compare",
    "methods": ["static"],
    "training": plate_specs.TINY_PLATE_TRAINING,
}
METHOD_COMPARISON_SPEC = {**THREE_RULE_SEARCH_SPEC, "kind": "compare", "methods": ["standard", "search"]}
INJECTION_TEXT = '=1+1 <img src=x> %{x} \\input{a} & "50%" _$#'


def build_exact_solution_spec(domain, exact, equation, **overrides):
    """Return a `train` spec whose reference is the formula `exact`."""
    conditions = [{"on": "boundary", "equation": "u = exact"}]
    if "t" in domain:
        conditions.append({"on": "t = 0", "equation": "u = exact"})
    task = {"domain": domain, "equation": equation, "exact": exact, "conditions": conditions, **overrides}
    return {"kind": "train", "recipe": "paper", "training": TINY_TRAINING, "task": task}


POISSON_2D_SPEC = build_exact_solution_spec(
    {"x": [0, 2], "y": [-1, 0]}, "x + 10*y", "u_xx + u_yy = 0", units={"u": "K"}
)
POISSON_1D_SPEC = build_exact_solution_spec({"x": [0, 2]}, "x^2", "u_xx = 2")


def build_upload_spec(filename, **task_overrides):
    """Return `POISSON_1D_SPEC` with the upload `filename` as its reference."""
    task = {**POISSON_1D_SPEC["task"], "conditions": [{"on": "boundary", "equation": "u = x^2"}]}
    return {**POISSON_1D_SPEC, "task": {**task, "exact": None, "reference": filename, **task_overrides}}
