"""Loading the experiment that a form's URL names."""

from django.contrib import messages
from django.core.exceptions import BadRequest
from django.db.models import Model, QuerySet
from django.http import Http404, HttpRequest, QueryDict
from django.shortcuts import get_object_or_404

from apps.engine.spec.experiment_base import ExperimentSpec
from apps.engine.spec.experiment_file import parse_experiment
from apps.experiments import service
from apps.experiments.models import ExecutionStatus, Experiment
from apps.plan_builder.examples import load_examples
from apps.plan_builder.models import LoadedExperiment


def get_row_by_id[Row: Model](rows: QuerySet[Row], raw_id: str) -> Row:
    try:
        return get_object_or_404(rows, pk=int(raw_id))
    except ValueError:
        message = f"The {rows.model._meta.verbose_name} id {raw_id[:40]!r} is not an integer."
        raise BadRequest(message) from None


def get_clone_source(request: HttpRequest) -> Experiment | None:
    """Return the experiment being cloned, or None if it was deleted, so that an open form stays usable."""
    source_id = request.POST.get("from") or request.GET.get("from")
    if not source_id:
        return None
    source = get_row_by_id(Experiment.all_objects.all(), source_id)
    if source.deleted_at is None:
        return source
    if request.method == "GET":
        message = f"Experiment no. {source.pk} was deleted, so its settings cannot be loaded."
        messages.warning(request, message)
    return None


def load_initial_spec(query: QueryDict, source: Experiment | None) -> ExperimentSpec | None:
    """Return the spec of `source`, or of the `loaded` file or the `example` in `query`, or None."""
    if source and "plan" in query:
        return _build_screened_plan_spec(source, query.get("seed"), query.get("plan"))
    if source:
        return service.build_renamed_spec(source)
    if digest := query.get("loaded"):
        loaded = LoadedExperiment.objects.filter(digest=digest).first()
        if loaded is None:
            raise Http404(f"The loaded file {digest[:12]!r} is no longer stored. Load it again.")
        return parse_experiment(loaded.keys)
    if stem := query.get("example"):
        if stem not in load_examples():
            raise Http404(f"There is no example named {stem[:40]!r}.")
        return load_examples()[stem].parse_spec()
    return None


def _build_screened_plan_spec(search: Experiment, seed: str | None, plan_index: str | None) -> ExperimentSpec:
    """Return a spec that trains one plan of `search`, with the same task, settings and seed."""
    if search.kind == "search" and search.status == ExecutionStatus.DONE:
        for run in search.outcome.result.searches:
            for row in run.decision.plans:
                if (str(run.seed), str(row.index)) == (seed, plan_index):
                    changes = {"kind": "train", "name": "", "seeds": (run.seed,), "plan": row.plan}
                    return search.spec.model_copy(update=changes)
    raise Http404(f"Experiment {search.pk} screened no plan {plan_index!r} with seed {seed!r}.")
