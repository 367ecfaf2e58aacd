"""The search from end to end, on tiny networks."""

from collections import Counter
from math import inf
from statistics import fmean, stdev

import numpy as np
import pytest

from apps.engine.compute.inline_executor import InlineExecutor
from apps.engine.execution.records import ArrayRecord, DirectoryStore, load_record
from apps.engine.execution.study_context import StudyContext
from apps.engine.execution.work_units import WorkUnitError
from apps.engine.reference.base import ReferenceSolution
from apps.engine.reference.measurement_sets import SET_NAMES, generate_measurement_points
from apps.engine.studies.reports import FinalistScore, LiveProgress, ScreeningRecord
from apps.engine.studies.search import plan_selection
from apps.engine.studies.search.sealing import compute_decision_digest
from tests.support.experiment_specs import TINY_TRAINING

SEARCH = {"kind": "search", "replicate": 0}
SMALL_SEARCH = SEARCH | {"budget": 12, "search": {"bank": ["uniform", "rad", "r3", "schedule-b-sobol"]}}


def get_only_run(output):
    (run,) = output.result.runs
    return run


@pytest.fixture(scope="module")
def full_search(run_tiny_study):
    return run_tiny_study(**SEARCH | {"replicate": 3})


def test_search_follows_the_papers_protocol(full_search):
    run, (entry,) = get_only_run(full_search), full_search.runs
    decision, rows = run.decision, run.decision.plans
    assert Counter(row.kind for row in rows) == {"fixed": 8, "switch": 32, "blend": 100}
    assert [row.rank for row in sorted(rows, key=lambda row: row.error)] == list(range(1, 141))
    assert decision.shortlist == [row.plan[0] for row in sorted(rows[:6], key=lambda row: row.error)[:3]]
    finalists = [rows[entry.index] for entry in decision.finalists]
    assert finalists[:2] == sorted(rows[:8], key=lambda row: row.error)[:2]
    assert len(finalists) == 6 and {row.kind for row in finalists[2:]} == {"switch", "blend"}
    assert all(row.same_as is None for row in finalists[2:])
    for finalist in decision.finalists:
        assert len(set(finalist.errors)) == 4
        assert finalist.score == pytest.approx(fmean(finalist.errors) + stdev(finalist.errors))
    best = [
        rows[min(group, key=lambda finalist: finalist.score).index].plan
        for group in (decision.finalists[:2], decision.finalists[2:])
    ]
    assert [decision.guard.holder, decision.guard.challenger] == best
    assert run.plain_steps == 168 * TINY_TRAINING["steps"]
    assert run.cost.stages <= 242
    assert entry.keys() == {
        "task",
        "seed",
        "method",
        "error",
        "probes",
        "plan",
        "plans_screened",
        "baseline_error",
    }
    assert (entry["method"], entry["plans_screened"]) == ("search", 140)


def test_screened_plan_equals_its_separate_training(
    full_search, run_tiny_study, create_study_context, tmp_path_factory
):
    curves, rows = (
        full_search.files["curves-0"].arrays,
        full_search.result.to_api_report()["runs"][0]["decision"]["plans"],
    )
    for index in (1, 6, 14, 37, 58, 139):
        separate_training = run_tiny_study(
            create_study_context(DirectoryStore(tmp_path_factory.mktemp("alone"))), plan=rows[index]["plan"]
        )
        assert np.array_equal(
            separate_training.files["curves-0"].arrays["selected/loss"], curves[f"plan-{index}/loss"]
        )


def test_training_the_selected_plan_reproduces_its_errors(full_search, run_tiny_study):
    (entry,), (replication,) = full_search.runs, get_only_run(full_search).replications
    assert replication.seeds == [6000032, 7000032, 8000032]
    seeds = [29 + 1000003, *replication.seeds]
    assert [run["error"] for run in run_tiny_study(plan=entry["plan"], seeds=seeds).runs] == [
        entry["error"],
        *replication.errors,
    ]
    assert [run["error"] for run in run_tiny_study(seeds=seeds).runs] == [
        entry["baseline_error"],
        *replication.other_errors,
    ]


def test_search_is_deterministic(run_tiny_study, create_study_context, tmp_path):
    first, second = (
        run_tiny_study(**SMALL_SEARCH),
        run_tiny_study(create_study_context(DirectoryStore(tmp_path)), **SMALL_SEARCH),
    )
    assert (first.runs, get_only_run(first).digest) == (second.runs, get_only_run(second).digest)


@pytest.mark.parametrize("dimensions", [1, 2, 3])
def test_measurement_sets_are_disjoint_and_cover_the_domain(dimensions):
    sets = [generate_measurement_points(dimensions, 20260418, name) for name in SET_NAMES]
    assert len(np.unique(np.vstack(sets), axis=0)) == 6 * 4096
    for points in sets:
        assert np.histogramdd(points, bins=4, range=[(0, 1)] * dimensions)[0].min() == 4096 / 4**dimensions


def corrupt_measurement_sets(monkeypatch, names, log=None):
    get_original_set = ReferenceSolution.get_measurement_set

    def get_corrupted_set(reference, name):
        if log is not None:
            log.append(name)
        points, values = get_original_set(reference, name)
        return points, np.cos(40 * values) if name in names else values

    monkeypatch.setattr(ReferenceSolution, "get_measurement_set", get_corrupted_set)


@pytest.mark.parametrize(
    ("names", "changes"), [("TU", False), ("V", True), ("C", True), ("G", True), ("H", True)]
)
def test_decision_depends_only_on_validation_sets(run_tiny_study, monkeypatch, names, changes):
    before = get_only_run(run_tiny_study(**SMALL_SEARCH))
    corrupt_measurement_sets(monkeypatch, names)
    after = get_only_run(run_tiny_study(**SMALL_SEARCH))
    assert (after.digest != before.digest) == changes
    assert changes or (after.accuracy.error != before.accuracy.error and after.auxiliary != before.auxiliary)


def test_decision_is_frozen_before_the_final_set_is_read(run_tiny_study, create_study_context, monkeypatch):
    log, frozen = [], {}

    class RecordingDecisionLog:
        def freeze_decision(self, name, decision, digest):
            frozen[digest] = decision
            log.append("freeze")

        def record_final_set_read(self, name):
            log.append("reading")

    corrupt_measurement_sets(monkeypatch, "", log)
    run = get_only_run(
        run_tiny_study(
            create_study_context(decision_log=RecordingDecisionLog()), **SMALL_SEARCH | {"replicate": 1}
        )
    )
    assert log[:6] == ["V", "C", "G", "H", "freeze", "reading"] and sorted(log[6:]) == ["T", "U"]
    decision = frozen[run.digest]
    assert (
        compute_decision_digest(decision)
        == run.digest
        != compute_decision_digest(decision | {"plan": ["r3", "keep", "keep"]})
    )
    assert decision["experiment"]["budget"] == 12 and len(decision["plans"]) == 12


@pytest.mark.parametrize("guard", [False, True])
@pytest.mark.parametrize("anchor", [False, True])
def test_guard_and_anchor_accept_and_reject_independently(run_tiny_study, guard, anchor):
    def run_search(seed, guard_threshold, anchor_threshold):
        search = {
            "bank": ["rad", "r3"],
            "confirmations": 1,
            "guard_threshold": guard_threshold,
            "anchor_threshold": anchor_threshold,
        }
        return get_only_run(run_tiny_study(**SEARCH, budget=6, seeds=[seed], search=search)).decision

    # A seed on which the composed plan wins the guard, and either plan would win the anchor.
    seed = next(
        seed
        for seed in range(40)
        if (decision := run_search(seed, 0, 0)).guard.gain > 0
        and decision.anchor.gain > 0
        and run_search(seed, 100, 0).anchor.gain > 0
    )
    decision = run_search(seed, 0 if guard else 100, 0 if anchor else 100)
    assert (decision.guard.accepted, decision.anchor.accepted) == (guard, anchor)
    candidate = decision.guard.challenger if guard else decision.guard.holder
    assert decision.plan == (candidate if anchor else ("uniform",) * 3)


@pytest.mark.parametrize(
    ("incumbent_error", "challenger_error", "accepted"),
    [
        (100, 95, True),
        (100, 95.1, False),
        (1e-14, 9e-15, True),
        (inf, 5, True),
        (5, inf, False),
        (inf, inf, False),
    ],
)
def test_acceptance_test_requires_the_threshold(incumbent_error, challenger_error, accepted):
    assert (
        plan_selection.evaluate_acceptance_test(
            ("rad",), ("r3",), incumbent_error, challenger_error, 5, is_shared=False
        ).accepted
        == accepted
    )


def test_selection_rejects_finalist_with_higher_error_than_anchor():
    kinds = {"flow": "fixed", "fresh-residual": "fixed", "rad": "blend"}
    rows = [
        ScreeningRecord(index=index, plan=(name,), label="", kind=kind)
        for index, (name, kind) in enumerate(kinds.items())
    ]
    finalists = [
        FinalistScore(index=index, errors=[], score=score) for index, score in enumerate([None, 1.0, 2.0])
    ]
    assert plan_selection.select_best_plans(finalists, rows, None) == (("fresh-residual",), ("rad",))
    assert plan_selection.select_best_plans(finalists, rows, ("fresh-residual",)) == (
        ("fresh-residual",),
        None,
    )


class DivergingSobolExecutor(InlineExecutor):
    """Training on the Sobol rule's first set diverges."""

    async def execute_unit(self, unit):
        await super().execute_unit(unit)
        first = unit.job.tag == "train" and unit.job.start == 0
        if (
            first
            and not np.isin(
                unit.job.sampler.points, np.random.default_rng(unit.job.network.seed).random(64)
            ).any()
        ):
            record = load_record(self.store, unit.key)
            self.store.write_object(
                unit.key, ArrayRecord(record.attributes | {"diverged": True}, record.arrays).to_bytes()
            )


@pytest.mark.parametrize("race", [False, True])
def test_diverged_plan_is_recorded_and_excluded(run_tiny_study, tmp_path, race):
    store = DirectoryStore(tmp_path)
    run = get_only_run(
        run_tiny_study(StudyContext(DivergingSobolExecutor(store), store), **SMALL_SEARCH, race=race)
    )
    diverged_record = run.decision.plans[3]
    assert (diverged_record.plan[0], diverged_record.status, diverged_record.error, diverged_record.rank) == (
        "schedule-b-sobol",
        "diverged",
        None,
        None,
    )
    assert "schedule-b-sobol" not in run.decision.shortlist
    assert 3 not in [entry.index for entry in run.decision.finalists]
    assert any("diverged" in line for line in run.trail)


def test_search_fails_when_every_plan_diverges(run_tiny_study):
    with pytest.raises(WorkUnitError, match="diverged"):
        run_tiny_study(**SMALL_SEARCH, training=TINY_TRAINING | {"learning_rate": 1e6})


def test_plans_are_ranked_by_residual_without_a_converged_reference(run_tiny_study, monkeypatch):
    monkeypatch.setattr(ReferenceSolution, "converged", False)
    monkeypatch.setattr(ReferenceSolution, "get_measurement_set", None)
    output = run_tiny_study(**SMALL_SEARCH)
    assert (
        get_only_run(output).decision.measure
        == output.result.to_api_report()["task"]["measure"]
        == "residual"
    )
    assert (output.runs[0]["error"], output.runs[0]["baseline_error"]) == (None, None)
    assert "held-out residual" in output.conclusion


def test_race_prunes_plans_and_uses_under_half_of_steps(run_tiny_study):
    spec_data = SEARCH | {
        "search": {"bank": ["uniform", "rad", "r3", "schedule-b-sobol"]},
        "training": TINY_TRAINING | {"steps": 24},
    }
    unraced, raced = (get_only_run(run_tiny_study(**spec_data, race=race)) for race in (False, True))
    assert raced.cost.steps < 0.45 * unraced.cost.steps
    dropped = [row for row in raced.decision.plans if row.status == "dropped"]
    assert {row.dropped_at for row in dropped} == {12, 16, 18, 20}
    assert not {row.index for row in dropped} & {entry.index for entry in raced.decision.finalists}
    for row, unraced_row in zip(raced.decision.plans, unraced.decision.plans, strict=True):
        assert row.status == "dropped" or row.error == unraced_row.error


def test_accurate_recipe_uses_the_default_plan_as_anchor(run_tiny_study):
    output = run_tiny_study(**SEARCH | {"replicate": 2}, recipe="accurate", budget=14)
    run = get_only_run(output)
    fixed = {row.plan[1] for row in run.decision.plans if row.kind == "fixed"}
    assert len(fixed) == 11 and {"fresh-sobol", "fresh-residual", "flow"} <= fixed
    default = run_tiny_study(recipe="accurate", seeds=run.replications[0].seeds)
    assert list(run.decision.anchor.holder) == default.result.to_api_report()["runs"][0]["plan"]
    assert run.decision.anchor.holder in [
        run.decision.plans[entry.index].plan for entry in run.decision.finalists
    ]
    assert [entry.against for entry in run.replications] == ["default", "standard"]
    assert run.replications[0].other_errors == [entry["error"] for entry in default.runs]
    standard = run_tiny_study(recipe="accurate", plan="uniform", seeds=[run.decision.final_seed])
    assert output.runs[0]["baseline_error"] == standard.runs[0]["error"]


@pytest.mark.parametrize(
    ("spec_data", "default_rule", "plan_count"),
    [
        ({"search": {"bank": ["uniform", "rad"]}, "budget": 5}, "fresh-sobol", 5),
        ({"search": {"bank": ["rad"], "stages": 2}, "budget": 1}, "fresh-sobol", 2),
        ({"search": {"bank": ["fresh-sobol"], "sobol_warm_up": True}, "budget": 2}, "fresh-sobol", 2),
        ({"task": "burgers", "budget": 1}, "fresh-residual", 2),
    ],
)
def test_default_plan_is_finalist_when_absent_from_bank(run_tiny_study, spec_data, default_rule, plan_count):
    training = TINY_TRAINING | {"finish": False}
    output = run_tiny_study(**SEARCH | spec_data, recipe="accurate", training=training)
    decision = output.result.to_api_report()["runs"][0]["decision"]
    finalist_plans = [decision["plans"][finalist["index"]]["plan"] for finalist in decision["finalists"]]
    assert decision["anchor"]["holder"] in finalist_plans
    assert set(decision["anchor"]["holder"]) == {default_rule}
    assert len(decision["plans"]) == plan_count
    assert set(decision["shortlist"]) <= set(spec_data.get("search", {}).get("bank", ["fresh-sobol"]))
    assert any("not among the bank's fixed plans" in note for note in output.result.to_api_report()["notes"])


def test_progress_tracks_cost_and_screened_plans(run_tiny_study, tmp_path):
    snapshots, store = [], DirectoryStore(tmp_path)

    class ProgressRecordingExecutor(InlineExecutor):
        async def execute_unit(self, unit):
            snapshots.append((context.progress.expected, LiveProgress.model_validate(context.progress.live)))
            await super().execute_unit(unit)

    context = StudyContext(ProgressRecordingExecutor(store), store)
    run_tiny_study(context, **SMALL_SEARCH)
    assert context.progress.expected == pytest.approx(context.progress.spent)
    assert all(expected == pytest.approx(context.progress.spent, rel=0.3) for expected, _ in snapshots)
    screened = [sum(row.status == "screened" for row in live.plans) for _, live in snapshots]
    assert screened == sorted(screened) and (screened[0], screened[-1]) == (0, 12)
