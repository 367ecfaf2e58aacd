"""The entries of every `RegistryTable`.

A loader runs at its table's first access and imports its own entries, so a process imports SymPy, SciPy
or torch only for a table that needs them.
"""

from collections.abc import Callable, Mapping
from typing import Any


def load_task_classes() -> Mapping[str, Any]:
    from apps.engine.laser.task import LaserPlateTask
    from apps.engine.studies.equations.task import DifferentialEquationTask

    return {task.spec_class.family: task for task in (DifferentialEquationTask, LaserPlateTask)}


def load_spec_classes() -> Mapping[str, object]:
    return {family: task.spec_class for family, task in load_task_classes().items()}


def load_task_specs() -> Mapping[str, object]:
    return {family: task.task_spec_class for family, task in load_task_classes().items()}


def load_formulation_builders() -> Mapping[str, object]:
    return {family: task.build_formulation for family, task in load_task_classes().items()}


def load_predictor_builders() -> Mapping[str, object]:
    """Optional, and separate from the task classes so that `pinnweb.load_model` need not import them."""
    from apps.engine.inference.predictor import build_equation_predictor
    from apps.engine.laser.plate_predictor import PlatePredictor

    return {"equation": build_equation_predictor, "plate": PlatePredictor}


def load_sampling_rules() -> Mapping[str, object]:
    from apps.engine.sampling import diagnostic_rules, drawing_rules, staged_rules

    return {
        "uniform": staged_rules.UNIFORM,
        "rad": staged_rules.RAD,
        "r3": staged_rules.R3,
        "schedule-a": staged_rules.SCHEDULE_A,
        "schedule-b": staged_rules.SCHEDULE_B,
        "schedule-b-sobol": staged_rules.SCHEDULE_B_SOBOL,
        "lock-safe": diagnostic_rules.LOCK_SAFE,
        "type-guided": diagnostic_rules.TYPE_GUIDED,
        "fresh-sobol": drawing_rules.FRESH_SOBOL,
        "fresh-residual": drawing_rules.FRESH_RESIDUAL,
        "flow": drawing_rules.FLOW,
    }


def load_comparison_methods() -> Mapping[str, object]:
    from apps.engine.sampling import published_rules
    from apps.engine.spec import rules

    return {
        "standard": rules.STANDARD_METHOD,
        "rar-g": published_rules.RAR_G,
        "rad-published": published_rules.RAD,
        "fi-pinn": published_rules.FI_PINN,
        "importance": published_rules.IMPORTANCE,
        "r3-published": published_rules.R3,
        "router": rules.ROUTER_METHOD,
        "default": rules.DEFAULT_METHOD,
        "search": rules.SEARCH_METHOD,
        "fixed-search": rules.FIXED_SEARCH_METHOD,
    }


def load_optimizers() -> Mapping[str, object]:
    from apps.engine.compute.optimizers import adam, gauss_newton, lbfgs, soap

    return {
        "adam": adam.AdamOptimizer,
        "soap": soap.SoapOptimizer,
        "lbfgs": lbfgs.LbfgsOptimizer,
        "gauss-newton": gauss_newton.GaussNewtonOptimizer,
    }


def load_samplers() -> Mapping[str, object]:
    from apps.engine.sampling import basic_samplers, rule_samplers, rule_types

    samplers: tuple[Any, ...] = (
        basic_samplers.FixedSampler,
        rule_samplers.BlendedSampler,
        *rule_types.list_rule_samplers(),
        *(sampler for task in load_task_classes().values() for sampler in task.sampler_classes),
    )
    return {sampler.tag: sampler for sampler in samplers}


def load_jobs() -> Mapping[str, object]:
    from apps.engine.formulation import network_jobs
    from apps.engine.sampling import flow_sampler, proposal_job, training_job

    jobs: tuple[Any, ...] = (
        training_job.TrainingJob,
        network_jobs.EvaluationJob,
        proposal_job.ProposalJob,
        flow_sampler.FlowTrainingJob,
        *(job for task in load_task_classes().values() for job in task.job_classes),
    )
    return {job.tag: job for job in jobs}


TABLE_LOADERS: dict[str, Callable[[], Mapping[str, object]]] = {
    "sampling_rules": load_sampling_rules,
    "comparison_methods": load_comparison_methods,
    "optimizers": load_optimizers,
    "jobs": load_jobs,
    "samplers": load_samplers,
    "task_specs": load_task_specs,
    "task_classes": load_task_classes,
    "spec_classes": load_spec_classes,
    "formulation_builders": load_formulation_builders,
    "predictor_builders": load_predictor_builders,
}
