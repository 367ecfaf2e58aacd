"""The gallery, review pages, comparisons and exports at two sizes, through Django's test client."""

import os
import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import django
from django.core.management import call_command
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext

from benchmarks.experiment_specs import PAPER_SEARCH_SPEC, PAPER_TRAIN_SPEC
from benchmarks.timing_table import TimingRow, measure_both_scales, print_timing_table
from workers.garbage_collection import tune_garbage_collector

if TYPE_CHECKING:
    from apps.experiments.models import Experiment

TRAINING_OVERRIDES = {"width": 8, "depth": 2, "steps": 4, "points": 32, "pool": 128}
SEARCH_SPEC = {**PAPER_SEARCH_SPEC, "training": TRAINING_OVERRIDES}
"""It screens all 140 plans, so that the report and the frozen decision have their real size."""
PLATE_SPEC = {
    "kind": "compare",
    "task": "plate",
    "methods": ["static"],
    "materials": ["Copper"],
    "training": {"steps": 4},
}
LIST_PAGE_URLS = {
    "Gallery, cards": "/gallery/",
    "Gallery, table sorted by error": "/gallery/?view=table&sort=error",
    "Gallery, last page": "/gallery/?p=999",
    "Gallery, filtered by task, tag and owner": "/gallery/?task=task-3&tag=tag-3&owner=user-3",
    "Gallery, search for two words": "/gallery/?q=rerun+tag-7",
    "Gallery, search outside ASCII": "/gallery/?q=ölbad",
    "The gallery's list as CSV": "/gallery/experiments.csv",
    "The gallery's list as LaTeX": "/gallery/experiments.tex",
    "Review queue": "/admin/review/frozendecision/",
}
COMPARISON_FIGURE_NAMES = ("losses", "fields", "deviations", "profiles")
BASE_SEARCH_COUNT = 1000
COMPLETE_SEARCH_COUNT = 101


class TimingClient(Client):
    def time_request(self, title: str, url: str, size: str, traces_memory: bool = False) -> TimingRow:
        """Return the faster of two requests. With `traces_memory`, a third measures the peak allocation."""
        durations = []
        for _ in range(2):
            start = time.perf_counter()
            with CaptureQueriesContext(connection) as queries:
                byte_count = self._fetch_response_size(url)
            durations.append(time.perf_counter() - start)
        note = f"{size}, {len(queries)} queries, {byte_count / 1000:,.0f} kB"
        if traces_memory:
            tracemalloc.start()
            self._fetch_response_size(url)
            note += f", {tracemalloc.get_traced_memory()[1] / 1e6:.1f} MB of memory"
            tracemalloc.stop()
        return TimingRow(title, min(durations), note)

    def time_export(self, title: str, experiment: "Experiment", filename: str, size: str) -> TimingRow:
        url = f"/gallery/{experiment.pk}/exports/{filename}"
        return self.time_request(f"Export of {title}", url, size, traces_memory=True)

    def _fetch_response_size(self, url: str) -> int:
        response: Any = self.get(url)
        if response.status_code != 200:
            raise RuntimeError(f"GET {url} returned status {response.status_code}")
        return sum(map(len, response))


def _measure_gallery_pages(client: TimingClient, search: "Experiment", scale: int) -> Iterator[TimingRow]:
    from benchmarks import seed_data

    count = BASE_SEARCH_COUNT * scale
    missing_count = count - type(search).objects.count()
    latest = seed_data.create_search_copies(search, missing_count, COMPLETE_SEARCH_COUNT)[-1]
    urls = LIST_PAGE_URLS | {"A decision beside 100 others": latest.decisions.get().get_absolute_url()}
    for title, url in urls.items():
        yield client.time_request(title, url, f"{count:,} searches")

    compared = seed_data.create_search_copies(search, 8, complete_count=8, seed_count=scale)
    for experiment in compared:
        seed_data.refine_field_grid(experiment, scale)
    query, latest = "&".join(f"id={experiment.pk}" for experiment in compared), compared[-1]
    seed_size = f"{scale} seed(s)"
    grid_size = f"{latest.outcome.read_record('field-0').arrays['prediction'].size:,} nodes"
    urls = {
        "A decision, of a search with more seeds": latest.decisions.latest("pk").get_absolute_url(),
        "Comparison of eight searches, page": f"/gallery/compare/?{query}",
        "Comparison of eight searches, CSV": f"/gallery/compare/table.csv?{query}",
    }
    for title, url in urls.items():
        yield client.time_request(title, url, seed_size)
    for name in COMPARISON_FIGURE_NAMES:
        url = f"/gallery/compare/figures/{name}/?{query}"
        yield client.time_request(f"Comparison of eight searches, {name}", url, f"{seed_size}, {grid_size}")

    width, row_count = round(64 * scale**0.5), 50_000 * scale
    training = {**TRAINING_OVERRIDES, "width": width, "depth": 4}
    wide_training = seed_data.create_completed_experiment({**PAPER_TRAIN_SPEC, "training": training})
    with_upload = seed_data.create_experiment_with_upload(row_count)
    for experiment, size, filenames in (
        (latest, seed_size, ["plans.csv", "plans.tex"]),
        (latest, grid_size, ["field-seed-29.csv", "field-seed-29.vtu"]),
        (wide_training, f"4 x {width}", ["weights-seed-29.safetensors", "weights-seed-29.onnx"]),
        (with_upload, f"an upload of {row_count:,} rows", ["bundle.zip"]),
    ):
        for filename in filenames:
            yield client.time_export(filename, experiment, filename, size)


def run_benchmark() -> Iterator[TimingRow]:
    from django.contrib.auth.models import User

    from apps.gallery.exports import list_export_options
    from benchmarks import seed_data

    client = TimingClient(SERVER_NAME="localhost")
    client.force_login(User.objects.create_superuser("reader"))
    search = seed_data.create_completed_experiment(SEARCH_SPEC)
    tune_garbage_collector()  # The server does the same after start-up.
    yield from measure_both_scales(partial(_measure_gallery_pages, client, search))
    plate = seed_data.create_completed_experiment(PLATE_SPEC)
    top_face = next(option for option in list_export_options(plate) if option.group == "Fields")
    for label, filename in top_face.files.items():
        yield client.time_export(f"the plate's top face, {label}", plate, filename, "31 times")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        for variable in ("DATABASE_URL", "REDIS_URL", "PINNWEB_STORAGE", "PINNWEB_URL"):
            os.environ.pop(variable, None)
        os.environ.update(
            PINNWEB_HOME=home, DJANGO_SETTINGS_MODULE="pinnweb.settings", DJANGO_ALLOW_ASYNC_UNSAFE="1"
        )
        django.setup()
        call_command("migrate", verbosity=0)
        print_timing_table(run_benchmark())
