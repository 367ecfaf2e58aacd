"""Factories of stored experiments for the benchmarks. Call `django.setup` before importing this."""

import asyncio
import random
from itertools import product

import numpy as np
from django.contrib.auth.models import User
from django.db import transaction
from django.forms import model_to_dict

from apps.engine.execution.records import ArrayRecord, JsonObject
from apps.engine.problems.experiment_validation import validate_experiment
from apps.engine.spec.experiment_file import dump_experiment
from apps.engine.studies.study import run_study
from apps.experiments import service, storage
from apps.experiments.models import Experiment, Label, Outcome
from apps.review.decision_log import DatabaseDecisionLog
from apps.review.models import DecisionEvent, Entry, FrozenDecision
from benchmarks.engine_runner import create_inline_context, open_store
from workers.experiment_attempt import ExperimentAttempt

USER_COUNT = 20
VALUE_COUNTS_BY_FACET = {"task": 20, "tag": 100}


def create_completed_experiment(spec_data: JsonObject) -> Experiment:
    """Run `spec_data` in this process, and store its outcome."""
    spec = validate_experiment(spec_data)
    experiment = service.create_experiment(spec, {}, status="running", attempt=1)
    with open_store() as store:
        context = create_inline_context(store)
        context.decision_log = DatabaseDecisionLog(experiment)
        output = asyncio.run(run_study(spec, context))
    attempt = ExperimentAttempt(experiment)
    attempt.save_files(output)
    attempt.mark_done(output)
    return Experiment.objects.get(pk=experiment.pk)


@transaction.atomic
def create_search_copies(
    search: Experiment, count: int, complete_count: int, seed_count: int = 1
) -> list[Experiment]:
    """Create `count` copies of `search`, with its only run and sealed decision repeated `seed_count` times.

    Only the last `complete_count` copies have a report and result files.
    """
    copies = _create_experiment_rows(search, count)
    outcome, complete_copies = search.outcome, set(copies[count - complete_count :])
    result = outcome.result
    seeds = [result.seeds[0] + offset for offset in range(seed_count)]
    repeated_fields = {
        "seeds": seeds,
        "runs": [result.runs[0].model_copy(update={"seed": seed}) for seed in seeds],
        "cells": [result.cells[0].model_copy(update={"seed": seed}) for seed in seeds],
    }
    result_columns = {
        "report": result.model_copy(update=repeated_fields).model_dump(mode="json"),
        "runs": outcome.runs * seed_count,
        "files": outcome.files,
    }
    outcomes = []
    for copy in copies:
        columns = result_columns if copy in complete_copies else {}
        outcomes.append(Outcome(experiment=copy, attempt=1, thumbnail=outcome.thumbnail, **columns))
    Outcome.objects.bulk_create(outcomes)
    for index, data in enumerate(map(outcome.read_file, outcome.files)):
        for copy in complete_copies:
            storage.write_file(storage.get_result_path(copy.pk, 1, index), data)
    columns = model_to_dict(search.decisions.get(), ["statement", "text", "digest", "keys_text"])
    for copy, seed in product(copies, seeds):
        decision = FrozenDecision.objects.create(experiment=copy, name=f"thin-ring/search/{seed}", **columns)
        Entry.objects.create(decision=decision, follows=decision.seal, event=DecisionEvent.FINAL_SET_READ)
    return copies


def _create_experiment_rows(search: Experiment, count: int) -> list[Experiment]:
    rng = random.Random(0)
    users = [User.objects.get_or_create(username=f"user-{index}")[0] for index in range(USER_COUNT)]
    columns = model_to_dict(search, ["kind", "recipe", "status", "conclusion", "keys"])
    copies = []
    for index in range(count):
        copy = Experiment(
            title=f"Rerun {index}", owner=users[index % USER_COUNT], notes="Ölbad " * 20, **columns
        )
        copy.error = copy.headline_error = rng.random()
        copies.append(copy)
    Experiment.objects.bulk_create(copies)
    Label.objects.bulk_create(
        Label(experiment=copy, facet=facet, value=f"{facet}-{index % value_count}")
        for index, copy in enumerate(copies)
        for facet, value_count in VALUE_COUNTS_BY_FACET.items()
    )
    return copies


def refine_field_grid(experiment: Experiment, factor: int) -> None:
    """Interpolate the file `field-0` of `experiment` onto `factor` times as many nodes along x."""
    outcome = experiment.outcome
    field = outcome.read_record("field-0")
    coarse = field.arrays["axis/x"]
    fine = np.linspace(coarse[0], coarse[-1], factor * len(coarse))
    arrays = {
        name: np.apply_along_axis(lambda line: np.interp(fine, coarse, line), 0, values).astype(values.dtype)
        for name, values in field.arrays.items()
        if values.ndim == 2 or name == "axis/x"
    }
    record = ArrayRecord(field.attributes, field.arrays | arrays)
    storage.write_file(outcome.get_path("field-0"), record.to_bytes())


def create_experiment_with_upload(row_count: int) -> Experiment:
    """Create a queued experiment whose reference is a CSV file of `row_count` rows."""
    task = {
        "domain": {"x": [0, 1]},
        "equation": "u_xx = 0",
        "conditions": [{"on": "boundary", "equation": "u = x"}],
        "reference": "line.csv",
    }
    spec = validate_experiment({"kind": "train", "task": task})
    experiment = Experiment.objects.create(keys=dump_experiment(spec))
    rows = "".join(f"{x},{u}\n" for x, u in np.random.default_rng(0).random((row_count, 2)).tolist())
    storage.write_file(storage.get_upload_path(experiment.pk, "line.csv"), f"x,u\n{rows}".encode())
    return experiment
