"""The two diagnostic rules: selection of a staged rule from votes and probe scores."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from apps.engine.array_types import FloatArray
from apps.engine.geometry.quasirandom import generate_sobol_points
from apps.engine.sampling.point_selection import select_top_indices
from apps.engine.sampling.rule_types import DiagnosticRule

STABLE_RULES = ("uniform", "rad", "r3")
PROBE_STEPS = 16
PROBE_SEEDS = (0, 1009, 2018)
SCORING_POINT_COUNT = 1024


def compute_state_score(residual: FloatArray, forcing: FloatArray, condition_loss: float) -> float:
    """S = R + 2 R_tail + 1.5 R_focus + 20 B. If `forcing` is constant, R_focus ranks by `residual`."""
    squares = residual**2
    tail = squares[select_top_indices(squares, len(squares) // 10)]
    focus = squares[select_top_indices(forcing if np.ptp(forcing) else squares, len(squares) // 5)]
    return float(squares.mean() + 2 * tail.mean() + 1.5 * focus.mean() + 20 * condition_loss)


@dataclass(frozen=True)
class ProbeStatistics:
    """The mean and standard deviation of a rule's state scores, over its probes."""

    mean: float
    deviation: float

    @classmethod
    def from_scores(cls, scores: list[float]) -> "ProbeStatistics":
        if not np.isfinite(scores).all():
            return cls(np.inf, np.inf)
        return cls(float(np.mean(scores)), float(np.std(scores)))

    @property
    def robust_score(self) -> float:
        return self.mean + 0.6 * self.deviation


@dataclass(frozen=True)
class RuleSelection:
    rule: str
    fallback: str
    """Replaces `rule` at a later stage boundary if training has degraded."""
    score_limit: float
    """Training has degraded if the state score exceeds this."""
    monitors_error: bool = False
    """If true, it has also degraded if the error in the high-forcing region has grown by 8%."""


def select_lock_safe_rule(probes: Mapping[str, ProbeStatistics], votes: Counter[str]) -> RuleSelection:
    stable_rule = min(STABLE_RULES, key=lambda rule: probes[rule].robust_score)
    stable_score = probes[stable_rule].robust_score

    def compute_adjusted_score(rule: str) -> float:
        factor = 1 if rule == stable_rule else (1.015, 1.005, 0.995, 0.985)[min(votes[rule], 3)]
        return probes[rule].robust_score * factor

    best_rule = min(probes, key=compute_adjusted_score)
    if best_rule in STABLE_RULES:
        return RuleSelection(best_rule, best_rule, np.inf)
    best = probes[best_rule]
    is_inconclusive = (
        best.robust_score > 0.975 * stable_score
        or best.deviation > 0.045 * best.mean
        or (votes[best_rule] == 0 and best.robust_score > 0.985 * stable_score)
    )
    if is_inconclusive:
        return RuleSelection(stable_rule, stable_rule, np.inf)
    return RuleSelection(best_rule, stable_rule, 1.08 * stable_score, monitors_error=True)


def select_type_guided_rule(
    probes: Mapping[str, ProbeStatistics], votes: Counter[str], prior: str
) -> RuleSelection:
    def compute_adjusted_score(rule: str) -> float:
        factor = 0.97 if rule == prior else 0.99 if votes[rule] >= 3 else 1.01 if votes[rule] == 0 else 1
        return probes[rule].robust_score * factor

    best_rule = min(probes, key=compute_adjusted_score)
    best, baseline = probes[best_rule], probes[prior]
    is_outvoted = votes[best_rule] == 0 and votes[prior] >= 2
    is_better = best.robust_score <= (0.92 if is_outvoted else 0.96) * baseline.robust_score
    is_stable = best.deviation <= max(1.15 * baseline.deviation, 0.04 * baseline.mean)
    rule = best_rule if is_better and is_stable else prior
    return RuleSelection(rule, prior, 1.12 * probes[rule].robust_score)


def _sample_initial_points(count: int, dimensions: int, seed: int) -> FloatArray:
    return generate_sobol_points(count, dimensions, 97 * seed + 11)


LOCK_SAFE = DiagnosticRule(
    "Lock-safe",
    "Tries the six staged rules of the paper on copies of the network, and prefers a stable one.",
    _sample_initial_points,
)
TYPE_GUIDED = DiagnosticRule(
    "Type-guided", "Tries the rules that the forcing's shape suggests on copies.", _sample_initial_points
)
