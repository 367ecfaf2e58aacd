"""Fixtures that all tests share."""

import asyncio
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from django import conf
from django.utils import timezone
from playwright.sync_api import Error as PlaywrightError

from apps.engine.compute.inline_executor import InlineExecutor
from apps.engine.execution.records import DirectoryStore
from apps.engine.execution.study_context import StudyContext
from apps.engine.problems.experiment_validation import validate_experiment
from apps.engine.studies.study import run_study
from apps.experiments import service
from apps.experiments.models import ExecutionStatus
from apps.review.decision_log import DatabaseDecisionLog
from tests.support.browser import launch_chromium, open_monitored_page
from tests.support.experiment_specs import TINY_SEARCH_SPEC
from tests.support.skip_policy import skip_test_outside_ci
from workers.experiment_attempt import ExperimentAttempt, get_package_versions
from workers.garbage_collection import tune_garbage_collector

pytest_plugins = ["tests.support.server_fixtures"]


def pytest_collection_finish():
    tune_garbage_collector()


@pytest.fixture(autouse=True)
def isolate_file_storage(settings, tmp_path_factory):
    """Give each test an empty storage directory, because primary keys restart in each test."""
    backend = "django.core.files.storage.FileSystemStorage"
    storage_directory = tmp_path_factory.mktemp("files")
    settings.STORAGES = {
        **settings.STORAGES,
        "default": {"BACKEND": backend, "OPTIONS": {"location": storage_directory}},
    }


@pytest.fixture
def user(django_user_model):
    return django_user_model.objects.create_user("member")


@pytest.fixture
def authenticated_client(client, user):
    """Django's test client, logged in as `user`."""
    client.force_login(user)
    return client


class RecordingDecisionLog:
    def __init__(self):
        self.calls = []

    def freeze_decision(self, *arguments):
        self.calls.append(("freeze_decision", arguments))

    def record_final_set_read(self, *arguments):
        self.calls.append(("record_final_set_read", arguments))


@pytest.fixture(scope="session")
def unit_store(tmp_path_factory):
    """The work units that in-process studies share for the whole session."""
    return DirectoryStore(tmp_path_factory.mktemp("units"))


@pytest.fixture(scope="session")
def run_cached_study(unit_store):
    """`run_cached_study(spec, uploads)` runs a study in-process, and caches the result for the session."""
    cached_results = {}

    def run_or_load_study(spec, uploads):
        cache_key = json.dumps(
            [spec.model_dump(mode="json"), {name: hash(data) for name, data in uploads.items()}]
        )
        if cache_key not in cached_results:
            decision_log = RecordingDecisionLog()
            context = StudyContext(InlineExecutor(unit_store), unit_store, decision_log, uploads)
            # On a thread, since a browser test already has an event loop on this one.
            with ThreadPoolExecutor(1) as executor:
                output = executor.submit(asyncio.run, run_study(spec, context)).result()
            cached_results[cache_key] = output, decision_log.calls
        return cached_results[cache_key]

    return run_or_load_study


@pytest.fixture
def create_finished_experiment(user, run_cached_study):
    """`create_finished_experiment(spec_data)` trains an experiment and stores it in the test database."""

    def create_finished_experiment(spec_data, owner=user, uploads=None):
        spec, uploads = validate_experiment(spec_data), uploads or {}
        claim_fields = {
            "status": ExecutionStatus.RUNNING,
            "attempt": 1,
            "device": "cpu",
            "versions": get_package_versions(),
        }
        experiment = service.create_experiment(
            spec, uploads, owner=owner, started_at=timezone.now(), **claim_fields
        )
        attempt = ExperimentAttempt(experiment)
        output, decisions = run_cached_study(spec, uploads)
        for method, arguments in decisions:
            getattr(DatabaseDecisionLog(experiment), method)(*arguments)
        attempt.save_files(output)
        attempt.mark_done(output)
        experiment.refresh_from_db()
        return experiment

    return create_finished_experiment


@pytest.fixture
def finished_experiment(create_finished_experiment):
    """A finished search at a tiny budget, owned by `user`."""
    return create_finished_experiment(TINY_SEARCH_SPEC)


@pytest.fixture(scope="session")
def django_db_modify_db_settings():
    """Use the data directory's SQLite file, so that a worker process can share the test database."""
    database = conf.settings.DATABASES["default"]
    database["TEST"]["NAME"] = str(database["NAME"])
    database["OPTIONS"]["init_command"] += "; PRAGMA synchronous=OFF"


@pytest.fixture
def worker(transactional_db, settings):
    """A real `pinnweb worker`, with one training process, on this test's database and storage."""
    storage = settings.STORAGES["default"]["OPTIONS"]["location"]
    command = [sys.executable, "-m", "pinnweb", "worker", "--device", "cpu", "--cores", "1"]
    with subprocess.Popen(command, env={**os.environ, "PINNWEB_STORAGE": str(storage)}) as process:
        yield process
        process.terminate()


@pytest.fixture(scope="module")
def browser():
    """Module-scoped: while Playwright runs its event loop on this thread, `asyncio.run` fails."""
    with ExitStack() as stack:
        try:
            browser = stack.enter_context(launch_chromium())
        except PlaywrightError as error:
            if "Executable doesn't exist" not in str(error):
                raise
            skip_test_outside_ci("Chromium is not installed, so the browser tests did not run")
        yield browser


@pytest.fixture
def page(live_server, browser, authenticated_client, settings):
    """A page logged in as `user`. A console error or a request to another host fails the test."""
    cookie_name = settings.SESSION_COOKIE_NAME
    with open_monitored_page(browser, live_server.url) as page:
        page.context.add_cookies(
            [
                {
                    "name": cookie_name,
                    "value": authenticated_client.cookies[cookie_name].value,
                    "url": live_server.url,
                }
            ]
        )
        yield page
