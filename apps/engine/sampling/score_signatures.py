"""Features of a two-dimensional score field, and the paper's decision tables that map them to rules."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from apps.engine.array_types import FloatArray
from apps.engine.sampling.point_selection import select_top_indices

UNIFORM, RAD, R3 = "uniform", "rad", "r3"
SCHEDULE_A, SCHEDULE_B, SCHEDULE_B_SOBOL = "schedule-a", "schedule-b", "schedule-b-sobol"


@dataclass(frozen=True)
class ScoreSignature:
    x1: float
    y1: float
    """(x1, y1) is the position of the highest score."""
    x2: float
    y2: float
    """(x2, y2) is the position of the highest score at least 0.25 from (x1, y1)."""
    left: float
    right: float
    top: float
    """`left`, `right` and `top` are the fractions of the total score within 0.15 of that edge."""
    near: float
    """The fraction of the total score within 0.18 of (x1, y1)."""
    ratio: float
    separation: float
    sharpness: float
    entropy: float


def compute_score_signature(points: FloatArray, scores: FloatArray) -> ScoreSignature:
    """Compute the features that the decision tables use. The paper defines two more, which are unused."""
    scores = scores + 1e-12
    mass = scores / scores.sum()
    first, *other_indices = select_top_indices(scores, len(scores))
    distance = np.linalg.norm(points - points[first], axis=1)
    second = next((index for index in other_indices if distance[index] >= 0.25), other_indices[0])
    x, y = points.T
    return ScoreSignature(
        x1=x[first],
        y1=y[first],
        x2=x[second],
        y2=y[second],
        left=mass[x <= 0.15].sum(),
        right=mass[x >= 0.85].sum(),
        top=mass[y >= 0.85].sum(),
        near=mass[distance <= 0.18].sum(),
        ratio=scores[second] / scores[first],
        separation=distance[second],
        sharpness=scores[first] / scores.mean(),
        entropy=-(mass * np.log(mass)).sum() / np.log(len(mass)),
    )


def select_rule_by_g6(s: ScoreSignature) -> str:
    """Apply the paper's decision table G6 to the signature `s`."""
    top_right = s.x2 > 0.80 and s.y2 > 0.75
    if s.left > 0.12 and s.right > 0.12:
        return UNIFORM
    if s.left > 0.065 and s.x2 < 0.15 and 0.40 <= s.y2 <= 0.60:
        return RAD
    if s.ratio > 0.98 and 0.25 < s.x2 < 0.45 and 0.25 < s.y2 < 0.45 and 0.16 <= s.near <= 0.20:
        return R3
    if 5 <= s.sharpness <= 7 and s.ratio < 0.50 and s.near > 0.22 and s.entropy > 0.95:
        return UNIFORM
    if s.sharpness > 8:
        return UNIFORM if s.right > 0.07 or s.top > 0.06 or top_right or s.ratio < 0.75 else RAD
    if top_right:
        return UNIFORM
    if s.x2 < 0.35 and s.y2 > 0.65:
        return SCHEDULE_B if s.separation > 0.30 else SCHEDULE_A if s.ratio > 0.84 else SCHEDULE_B_SOBOL
    if s.x2 > 0.71 and s.y2 < 0.40:
        return UNIFORM if s.ratio > 0.93 and s.separation > 0.32 else SCHEDULE_B
    if 0.68 <= s.x2 <= 0.71 and 0.34 <= s.y2 <= 0.38 and s.ratio > 0.87:
        return SCHEDULE_B_SOBOL
    return SCHEDULE_A


def select_rule_by_g7(s: ScoreSignature) -> str:
    """Apply the paper's decision table G7 to the signature `s`."""
    if s.left > 0.11 and s.ratio > 0.70 and s.separation > 0.65:
        return SCHEDULE_B_SOBOL
    if s.x2 < 0.15 and 0.40 <= s.y2 <= 0.60 and s.left > 0.06:
        return RAD
    if s.ratio > 0.98 and 0.25 < s.x2 < 0.45 and 0.25 < s.y2 < 0.40 and s.near < 0.20:
        return SCHEDULE_B
    if 5 <= s.sharpness <= 7 and s.ratio < 0.50 and s.entropy > 0.95:
        return SCHEDULE_A
    if 0.71 <= s.x2 <= 0.75 and s.y2 > 0.40 and s.ratio > 0.84:
        return R3
    return SCHEDULE_A


def count_rule_votes(
    source: ScoreSignature, residual: ScoreSignature, contrast: ScoreSignature | None
) -> Counter[str]:
    """Count the decision tables' votes by rule. `contrast` is None if the forcing is constant."""
    signatures = filter(None, (source, residual, contrast))
    votes = [select(s) for s in signatures for select in (select_rule_by_g6, select_rule_by_g7)]
    if contrast is None:
        return Counter(votes)
    has_two_peaks = contrast.ratio > 0.95 and 0.15 <= contrast.near <= 0.22
    extra_votes = {
        SCHEDULE_B_SOBOL: contrast.left > 0.10 and contrast.separation > 0.60,
        R3: has_two_peaks,
        SCHEDULE_B: has_two_peaks,
        SCHEDULE_A: 4.8 <= contrast.sharpness <= 7.2 and contrast.entropy > 0.94,
        RAD: contrast.left > 0.05 and contrast.x2 < 0.18,
    }
    return Counter([*votes, *(rule for rule, passed in extra_votes.items() if passed)])


def classify_source_term(s: ScoreSignature) -> tuple[str, set[str]]:
    """Return the type-guided diagnostic's prior rule for the signature `s`, and the rules to probe."""
    if s.sharpness > 8.2 and s.separation > 0.65:
        return UNIFORM, {UNIFORM, R3, SCHEDULE_A}
    if s.left > 0.11 and s.separation > 0.65 and s.sharpness < 6.5:
        return SCHEDULE_B_SOBOL, {SCHEDULE_B_SOBOL, UNIFORM, RAD}
    if s.x2 < 0.15 and 0.40 <= s.y2 <= 0.60 and s.left > 0.06:
        return RAD, {RAD, R3, SCHEDULE_B_SOBOL}
    if s.left > 0.12 and s.right > 0.12 and s.ratio > 0.90:
        return RAD, {RAD, UNIFORM, SCHEDULE_B_SOBOL}
    if s.ratio >= 0.98 and s.near < 0.19 and s.sharpness > 5.5:
        return UNIFORM, {UNIFORM, RAD, SCHEDULE_B}
    if 0.55 <= s.x1 <= 0.67 and 0.30 <= s.y1 <= 0.42 and s.sharpness > 6.3:
        return UNIFORM if s.ratio > 0.42 else R3, {UNIFORM, RAD, R3}
    is_central = 0.44 <= s.x1 <= 0.56 and 0.44 <= s.y1 <= 0.56
    if is_central and 0.21 <= s.near <= 0.24 and s.sharpness < 3.2 and s.entropy > 0.955:
        return UNIFORM, {UNIFORM, SCHEDULE_A, SCHEDULE_B, R3, SCHEDULE_B_SOBOL}
    g6_rule = select_rule_by_g6(s)
    prior = SCHEDULE_A if g6_rule == SCHEDULE_B else g6_rule
    return prior, {prior, UNIFORM, RAD, R3}
