import asyncio
import json

import numpy as np
import pytest
import torch
from scipy import stats

from apps.engine.compute.inline_executor import InlineExecutor
from apps.engine.compute.network_evaluator import KernelNetworkEvaluator
from apps.engine.execution.records import DirectoryStore
from apps.engine.execution.study_context import StudyContext
from apps.engine.execution.work_units import WorkUnitError
from apps.engine.laser import evaluation_nodes, mixture_search, mixture_training, scoring
from apps.engine.laser.base_sampling import TERM_FACES_BY_RECIPE, PlateBaseSampler
from apps.engine.laser.mixture_training import fit_flow_generator, train_mixture_network
from apps.engine.laser.recipes import PlateTrainingConfig, count_planned_evaluations
from apps.engine.laser.results import PlateResults
from apps.engine.problems.experiment_validation import validate_experiment
from apps.engine.studies import study
from apps.engine.studies.search.sealing import compute_decision_digest

SMALL_PLATE = {"base": "plate", "length": 12, "width": 6, "thickness": 3, "start_x": 3, "duration": 0.6}
TINY_TRAINING = {"width": 8, "depth": 2, "steps": 16, "points": 32, "boundary_points": 32, "pool": 64}
PROBE = {"x": 6, "y": 3, "z": 3, "t": 0.3}


class CallRecordingExecutor:
    """An executor and a decision log that record their calls in order."""

    def __init__(self, store):
        self.inline, self.entries = InlineExecutor(store), []

    async def execute_unit(self, unit):
        self.entries.append(unit)
        await self.inline.execute_unit(unit)

    def freeze_decision(self, name, decision, digest):
        self.entries.append((decision, digest))

    def record_final_set_read(self, name):
        pass

    def list_units(self, job):
        return [entry for entry in self.entries if not isinstance(entry, tuple) and entry.job.tag == job]


@pytest.fixture(scope="module", autouse=True)
def _reduce_node_and_material_counts():
    """Measuring on the full grid would take longer than these trainings."""
    evaluation_nodes.get_sample_indices.cache_clear()
    with pytest.MonkeyPatch.context() as patch:
        for module in (evaluation_nodes, scoring):
            patch.setattr(module, "EVALUATION_GRID_SHAPE", (37, 13, 13, 11))
        patch.setattr(mixture_search, "SCREENING_MATERIAL_COUNT", 2)
        yield
    evaluation_nodes.get_sample_indices.cache_clear()


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return DirectoryStore(tmp_path_factory.mktemp("units"))


def run_plate_study(store, **spec_data):
    experiment = validate_experiment(
        {"kind": "cfm", "task": SMALL_PLATE, "materials": ["SS 316L"], "training": TINY_TRAINING, **spec_data}
    )
    recorder = CallRecordingExecutor(store)
    output = asyncio.run(study.run_study(experiment, StudyContext(recorder, store, recorder)))
    json.dumps([output.runs, output.result.to_api_report(), output.thumbnail], allow_nan=False)
    return output, PlateResults(experiment, output.result.details, output.files.__getitem__), recorder


def test_short_training_predicts_unseen_alloys(store):
    spec_data = {
        "materials": ["SS 316L", "AlSi10Mg"],
        "training": {"steps": 700, "width": 32, "depth": 3},
        "probes": [PROBE],
    }
    output, results, recorder = run_plate_study(store, **spec_data)
    steel, aluminium = output.runs
    reference = results.report.materials[0]
    assert steel["error"] < steel["rise_error"] < 0.06 and aluminium["rise_error"] < 0.1
    assert steel["probes"] == pytest.approx(reference.probes, rel=0.03)
    assert steel["melt_pool"]["width"] == pytest.approx(reference.measures.pool.width, rel=0.08)
    assert aluminium["melt_pool"] is None and aluminium["extrapolated"] == ["density", "conductivity"]

    references = {unit.key for unit in recorder.list_units("plate-reference")}
    training_units = [
        unit for job in ("train", "flow-train", "plate-bank") for unit in recorder.list_units(job)
    ]
    assert references and not any(unit.job.to_record().arrays for unit in training_units)
    assert not any(
        key.encode() in unit.to_serialized_unit().data for unit in training_units for key in references
    )

    (trained,) = results.report.trainings
    curves = output.files[trained.dynamics_file].arrays
    assert curves["rise_error"][-1] == pytest.approx([steel["rise_error"], aluminium["rise_error"]], rel=0.2)
    assert curves["population"][-1] < curves["population"][0] / 5
    field = results.load_plate_model(trained).build_temperature_field(results.instances[:1])
    assert field(np.array([[[3, 3, 3, 0], [6, 3, 0, 0.3]]])).tolist() == [[300, 300]]
    points, from_flow = results.sample_collocation_points(trained, "interior", 0, 0.3, 1000)
    assert from_flow.sum() == 400 and ((points > 0) & (points < [12, 6, 3])).all()


def test_flow_samples_concentrate_at_high_warm_start_residual(store):
    class LargeFlowConfig(PlateTrainingConfig):
        flow_hyperparameters = PlateTrainingConfig(
            validate_experiment({"kind": "cfm", "training": {"steps": 2500}})
        ).flow_hyperparameters

    config, context = (
        LargeFlowConfig(
            validate_experiment({"kind": "cfm", "task": SMALL_PLATE, "training": {"steps": 900}})
        ),
        StudyContext(InlineExecutor(store), store),
    )

    async def train_generator():
        warm = await train_mixture_network(context, config.warm_start_setup, 1, "domain-informed")
        return warm.network, await fit_flow_generator(context, config, warm, "domain-informed")

    source, generator = asyncio.run(train_generator())
    evaluator = KernelNetworkEvaluator(
        source.setup.formulation, torch.tensor(context.load_unit_state(source.key).arrays["weights"])
    )
    for term in TERM_FACES_BY_RECIPE["accurate"]:
        generated = context.load_unit_state(generator.bank_key).arrays[term][:4000].astype(float)
        uniform = PlateBaseSampler(config.experiment.task, "accurate", "uniform").sample_term_points(
            term, generated[:, 3:], np.random.default_rng(0)
        )
        flow_residual, uniform_residual = (
            np.median(np.abs(evaluator.compute_residual(points, term))) for points in (generated, uniform)
        )
        assert flow_residual > 1.5 * uniform_residual


def test_alpha_sweep_shares_one_generator(store):
    output, results, recorder = run_plate_study(store, mixture={"alpha": [0, 0.5, 1]}, seeds=[3])
    assert len(recorder.list_units("flow-train")) == len(results.report.generators) == 1
    assert [(run["method"], run["alpha"]) for run in output.runs] == [("cfm", 0), ("cfm", 0.5), ("cfm", 1)]
    assert len({run["error"] for run in output.runs}) == 3


def test_paper_baselines_use_equal_budgets(store):
    spec_data = {"kind": "compare", "recipe": "paper", "training": {"width": 8}, "budget_scale": 1e-6}
    output, results, _ = run_plate_study(store, **spec_data)
    assert [run["method"] for run in output.runs] == ["n-pinn", "static", "cfm"]
    single, *parametric = results.report.trainings
    planned = count_planned_evaluations(
        PlateTrainingConfig(validate_experiment({"task": SMALL_PLATE, **spec_data})).final_setup
    )
    assert single.residual_evaluations == pytest.approx(planned, rel=0.05)
    for trained in parametric:
        assert trained.residual_evaluations < 1.2 * planned
        assert trained.residual_evaluations > 0.8 * planned or "line search" in trained.stop_reason


def test_paper_recipe_matches_the_published_settings():
    config = PlateTrainingConfig(validate_experiment({"kind": "cfm", "recipe": "paper"}))
    formulation, (boundary_only, adam, lbfgs) = (
        config.final_setup.formulation,
        config.final_setup.training.phases,
    )
    sizes = [(layer.input_count, layer.output_count, layer.linear) for layer in formulation.layers]
    assert sizes == [
        (7, 60, False),
        (60, 60, False),
        (60, 60, True),
        (60, 50, False),
        (50, 50, False),
        (50, 1, True),
    ]
    assert (boundary_only.steps, adam.steps, lbfgs.steps) == (200, 1800, 8000)
    counts = [
        [phase.scale_point_count(term.name, term.point_count) for term in formulation.terms]
        for phase in (adam, lbfgs)
    ]
    assert counts == [[20000, 57394, 909], [12000, 41394, 909]]
    tenth = PlateTrainingConfig(validate_experiment({"kind": "cfm", "recipe": "paper", "budget_scale": 0.1}))
    assert count_planned_evaluations(tenth.final_setup) == pytest.approx(
        count_planned_evaluations(config.final_setup) / 10, rel=0.01
    )


@pytest.mark.parametrize("required_gain", [0.0, 0.99])
def test_search_is_sealed_before_evaluation_on_experiment_materials(store, required_gain):
    alloy = {"name": "own", "density": 7000 + required_gain, "heat_capacity": 500, "conductivity": 30}
    mixture = {"search": True, "alpha": [0.3, 0.7], "required_gain": required_gain}
    output, results, recorder = run_plate_study(store, materials=[alloy], mixture=mixture, replicate=0)
    (search,) = results.report.searches
    (freeze_index,) = (index for index, entry in enumerate(recorder.entries) if isinstance(entry, tuple))
    sealed_decision, digest = recorder.entries[freeze_index]
    assert compute_decision_digest(sealed_decision) == digest == search.digest
    assert recorder.entries.index(recorder.list_units("plate-measure")[0]) > freeze_index
    other_material_run = run_plate_study(store, mixture=mixture, replicate=0)[0].result.searches[0]
    assert other_material_run.decision == output.result.searches[0].decision

    decision = search.decision
    assert decision.candidate == min(decision.screened[:2], key=lambda row: row.rise_error).variant
    assert not any(
        material in decision.screening_materials for material in sealed_decision["confirming_materials"]
    )
    has_gained = decision.candidate_error <= (1 - required_gain) * decision.baseline_error
    assert decision.chosen == (decision.candidate if has_gained else decision.baseline)
    assert [run["alpha"] for run in output.runs] == [decision.chosen.alpha]
    if not has_gained:
        assert "found nothing better than the static base" in output.conclusion
        assert (", lost:" in output.conclusion) == (decision.candidate_error > decision.baseline_error)


def test_search_is_confirmed_and_replicated_on_fresh_seeds(store):
    mixture = {"search": True, "alpha": [0.3, 0.7], "required_gain": 0.99}
    (search,) = run_plate_study(store, mixture=mixture, seeds=[5], replicate=2)[0].result.searches
    (replication,) = search.replications
    assert (replication.against, len({5, search.decision.final_seed, *replication.seeds})) == ("static", 4)
    retrained = run_plate_study(
        store, mixture={"alpha": 1}, seeds=[search.decision.final_seed, *replication.seeds]
    )[0]
    final_error, *fresh_errors = (run["rise_error"] for run in retrained.runs)
    assert search.accuracy.rise_error == final_error
    assert replication.other_errors == pytest.approx(fresh_errors, rel=0.01)


def test_comparison_tests_the_flow_against_the_static_base_over_seeds(store):
    spec_data = {
        "kind": "compare",
        "methods": ["cfm", "static"],
        "mixture": {"alpha": [0.6, 1]},
        "seeds": [3, 4],
    }
    output, _, _ = run_plate_study(store, **spec_data, materials=["SS 316L", "Ti-6Al-4V"])
    result = output.result
    assert [method.title for method in result.methods] == [
        "Flow at alpha 0.6 (domain-informed base)",
        "Static base (domain-informed)",
    ]
    assert len(output.runs) == 3 * 2 * 2
    flow_errors, static_errors = np.reshape([run["rise_error"] for run in output.runs[:8]], (2, 2, 2)).mean(
        axis=2
    )
    (contrast,) = result.contrasts
    assert contrast.corrected_p == pytest.approx(
        stats.ttest_rel(np.log(flow_errors), np.log(static_errors)).pvalue
    )
    assert (contrast.against, contrast.verdict) == (result.methods[1].method, "no clear difference")
    assert result.models[0].method == result.baseline


def test_format_1_report_upgrades_to_equal_errors_and_keeps_its_default_model(store):
    spec_data = {"kind": "compare", "mixture": {"alpha": [0.1, 0.5]}, "task": SMALL_PLATE, "seeds": [3]}
    result = run_plate_study(store, **spec_data)[0].result
    report = result.details.model_dump(mode="json")
    upgraded = study.parse_result(report, spec_data | {"materials": ["SS 316L"]})
    assert [(cell.method, cell.error) for cell in upgraded.cells] == [
        (cell.method, cell.error) for cell in result.cells
    ]
    assert upgraded.models[0].file == "model-cfm-domain-informed-0.5-3"
    assert upgraded.to_api_report().items() >= report.items()


def test_format_1_search_cost_includes_every_screened_mixture(store):
    spec_data = {"mixture": {"search": True, "alpha": [0.3, 0.7]}, "replicate": 0}
    report = run_plate_study(store, **spec_data)[0].result.details.model_dump(mode="json")
    for training in report["trainings"]:
        training["seed"] = report["searches"][0]["decision"]["seed"]
    spec_data |= {"kind": "cfm", "task": SMALL_PLATE, "materials": ["SS 316L"]}
    (search,) = study.parse_result(report, spec_data).searches
    assert search.cost.steps == len(search.decision.plans) * TINY_TRAINING["steps"]


def test_reference_experiment_uses_each_materials_beam(store):
    materials = [{"name": "SS 316L", "power": power} for power in (100, 500)]
    output, results, recorder = run_plate_study(store, kind="reference", materials=materials, probes=[PROBE])
    weak, strong = output.runs
    assert not recorder.list_units("train") and 0 < strong["error"] < 1e-3
    assert weak["melt_pool"] is None and strong["melt_pool"]["depth"] > 0.2
    assert 4.8 < (strong["probes"][0] - 300) / (weak["probes"][0] - 300) < 5
    assert len({material.label for material in results.report.materials}) == 2
    assert (
        max(abs(metrics.energy.imbalance) for metrics in results.report.materials[1].measures_by_time[1:])
        < 0.01
    )


def inject_divergence(monkeypatch, is_affected):
    """Train the setups for which `is_affected` is true at a learning rate that diverges."""

    async def train_with_divergence(context, setup, *arguments):
        if is_affected(setup):
            phases = [phase.model_copy(update={"learning_rate": 1e6}) for phase in setup.training.phases]
            training = setup.training.model_copy(update={"phases": tuple(phases)})
            setup = setup.model_copy(update={"training": training})
        return await train_mixture_network(context, setup, *arguments)

    monkeypatch.setattr(mixture_training, "train_mixture_network", train_with_divergence)


def test_n_pinn_divergence_is_isolated_per_material(store, monkeypatch):
    inject_divergence(monkeypatch, lambda setup: setup.task.density < 5000)
    output, _, _ = run_plate_study(
        store, kind="compare", methods=["n-pinn"], materials=["SS 316L", "Ti-6Al-4V"]
    )
    assert [run["error"] is None for run in output.runs] == [False, True]
    assert [model.label.endswith("SS 316L") for model in output.result.models] == [True]
    assert output.result.notes[0].startswith("N-PINN diverged on Ti-6Al-4V.")
    assert "no method can be ranked" in output.conclusion


def test_diverged_warm_start_fails_only_the_flow(store, monkeypatch):
    inject_divergence(monkeypatch, lambda setup: setup.training.steps < TINY_TRAINING["steps"])
    output, _, _ = run_plate_study(store, kind="compare", methods=["static", "cfm"])
    assert [run["error"] is None for run in output.runs] == [False, True]
    assert output.conclusion.endswith("(domain-informed base) failed in every run.")


def test_diverged_training_raises(store):
    with pytest.raises(WorkUnitError, match="diverged"):
        run_plate_study(store, training={**TINY_TRAINING, "learning_rate": 1e6})
