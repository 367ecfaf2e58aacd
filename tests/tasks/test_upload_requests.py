"""Uploads through the editor and the API: ambiguous files, parse caching and per-user request limits."""

import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor, as_completed

import numpy as np
import pytest
import tomli_w
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection
from django.test import Client
from django.urls import reverse
from playwright.sync_api import expect

from apps.accounts.models import Token
from apps.engine.datafiles import loader
from apps.engine.datafiles.cache import SharedCache
from apps.engine.reference import file_points
from apps.engine.reference.task_validation import validate_task
from apps.engine.reference.uploaded_reference import load_uploaded_reference
from apps.engine.spec.base import InputValidationError
from apps.experiments import storage
from apps.submissions.concurrency import TooManyRequestsError, UserRequestQueue
from apps.tasks import views
from apps.tasks.models import ReferenceFile, SavedTask
from tests.support.browser import assert_page_accessible
from tests.support.data_files import (
    ROD_ROWS,
    assert_rod_solution,
    build_rod_task,
    build_workbook,
    format_table,
)
from tests.support.form_data import build_task_post_data
from tests.support.task_builders import build_equation_task

TIMEOUT_SECONDS = 30
# Its decimal mark, its sheet and its unit of u are all ambiguous.
HOT_ROWS = [("x", "T"), *enumerate(["950", "1.000", "1.050", "1.100", "1.150", "1.200"])]
HOT_WORKBOOK = build_workbook({"Cold": [("x", "T"), *enumerate(range(6))], "Hot": HOT_ROWS})
HOT_ROD = build_equation_task(
    "u_xx = 0", {"x": [0, 5]}, "x = 0: u = 1223.15", "x = 5: u = 1473.15", units={"u": "K"}, name="Hot rod"
)
FILE_OPTIONS = {"reference_decimal": ",", "reference_table": "Hot", "reference_units": {"u": "degC"}}


def record_calls(monkeypatch, module, name):
    calls, function = [], getattr(module, name)

    def record_call(*arguments):
        calls.append(arguments)
        return function(*arguments)

    monkeypatch.setattr(module, name, record_call)
    return calls


def build_unique_csv():
    return format_table(f"# {uuid.uuid4()}\nx (mm),t,T (°C)").encode()


def upload_file(client, data, name="data.csv"):
    return client.post(reverse("problems:upload"), {"upload": SimpleUploadedFile(name, data)}).json()["id"]


def create_authenticated_client(user):
    client = Client()
    client.force_login(user)
    return client


def test_api_reports_each_file_ambiguity_under_its_key(user):
    client = Client(headers={"Authorization": f"Bearer {Token(owner=user, name='test').issue_secret()}"})
    task_data = HOT_ROD.model_dump(mode="json", exclude_defaults=True) | {"reference": "hot.xlsx"}

    def submit_file():
        file = SimpleUploadedFile("hot.toml", tomli_w.dumps({"kind": "train", "task": task_data}).encode())
        references = [SimpleUploadedFile("hot.xlsx", HOT_WORKBOOK)]
        return client.post("/api/experiments/from-file", {"file": file, "references": references})

    for key, value in FILE_OPTIONS.items():
        response = submit_file()
        assert response.status_code == 422
        assert [path.split(".")[1] for path in response.json()["faults"]] == [key]
        task_data[key] = value
    assert submit_file().status_code == 201


@pytest.mark.django_db(transaction=True)
def test_editor_reports_each_file_ambiguity_and_saves_options(page, user):
    saved_task = SavedTask.objects.create(name="Hot rod", keys=HOT_ROD.model_dump(mode="json"), owner=user)
    page.goto(saved_task.get_absolute_url())
    page.set_input_files(
        "#upload", {"name": "hot.xlsx", "mimeType": "application/zip", "buffer": HOT_WORKBOOK}
    )
    errors = page.locator("#errors-file")
    expect(errors).to_contain_text('is "1.000" 1 or 1000?', timeout=1000 * TIMEOUT_SECONDS)
    page.get_by_label("Decimal mark").select_option(",")
    expect(errors).to_contain_text("Which table", timeout=1000 * TIMEOUT_SECONDS)
    page.get_by_label("Sheet or table").select_option("Hot")
    expect(errors).to_contain_text("Is the column in degC or in K?")
    page.get_by_label("Unit of u in the file").fill("degC")
    expect(page.locator("#task-status")).to_have_text("Passes every check")
    assert_page_accessible(page)

    page.get_by_role("button", name="Save", exact=True).click()
    expect(page.get_by_text("Saved Hot rod.")).to_be_visible()
    expect(page.get_by_label("Decimal mark")).to_have_value(",")
    saved_task.refresh_from_db()
    assert {key: saved_task.keys[key] for key in FILE_OPTIONS} == FILE_OPTIONS
    assert load_uploaded_reference(saved_task.task, saved_task.read_uploads()).values == pytest.approx(
        np.linspace(1223.15, 1473.15, 6)
    )


def test_editor_selects_column_named_without_its_unit(authenticated_client):
    file_id = upload_file(authenticated_client, build_unique_csv())
    data = build_task_post_data(build_rod_task(), file=file_id, **{"column-u": "T"})
    assert (
        '<option value="T (°C)" selected>'
        in authenticated_client.post(reverse("problems:preview"), data).text
    )


def test_editor_opens_a_task_whose_stored_file_is_missing(authenticated_client, user):
    file = ReferenceFile.store_upload("data.csv", build_unique_csv())
    task_data = build_rod_task().model_dump(mode="json")
    saved_task = SavedTask.objects.create(name="Rod", keys=task_data, file=file, owner=user)
    storage.remove_directory(file.directory)
    assert list(
        authenticated_client.get(saved_task.get_absolute_url()).context["form"].errors_by_location
    ) == ["file"]


def test_interleaved_previews_parse_each_file_once(authenticated_client, django_user_model, monkeypatch):
    parses = record_calls(monkeypatch, loader, "run_reader")
    mappings = record_calls(monkeypatch, file_points, "_map_points")
    clients = [
        authenticated_client,
        create_authenticated_client(django_user_model.objects.create_user("other")),
    ]
    contents = [build_unique_csv(), build_unique_csv()]
    file_ids = [upload_file(client, data) for client, data in zip(clients, contents, strict=True)]
    upload_file(clients[1], contents[0], "renamed.txt")
    for diffusivity in (1, 2, 3):
        for client, file_id in zip(clients, file_ids, strict=True):
            data = build_task_post_data(
                build_rod_task(), file=file_id, equation=f"u_t = {diffusivity}e-5 u_xx"
            )
            preview = client.post(reverse("problems:preview"), data).context["preview"]
            assert preview.reference_source == "The file data.csv, with 12 points."
            assert client.get(preview.figure_url).status_code == 200
    assert (len(parses), len(mappings)) == (2, 2)


def test_tasks_that_share_a_file_parse_it_once_even_concurrently(monkeypatch):
    parses = record_calls(monkeypatch, loader, "run_reader")
    uploads = {"data.csv": build_unique_csv()}
    tasks = [build_rod_task(constants={"k": number}) for number in range(8)]
    with ThreadPoolExecutor(8) as pool:
        references = list(pool.map(lambda task: load_uploaded_reference(task, uploads), tasks))
    assert validate_task(tasks[0], uploads)
    assert_rod_solution(references[-1])
    assert len(parses) == 1
    assert all(reference.points is references[0].points for reference in references)


def test_unreadable_file_is_parsed_once(monkeypatch):
    parses = record_calls(monkeypatch, loader, "run_reader")
    uploads = {"data.csv": build_unique_csv() + b"1,1,typo"}
    for _ in range(2):
        with pytest.raises(InputValidationError, match="typo"):
            load_uploaded_reference(build_rod_task(), uploads)
    assert len(parses) == 1


def test_large_file_is_parsed_outside_the_server_process(monkeypatch):
    parses_in_process = record_calls(monkeypatch, loader, "run_reader")
    data = format_table("x (mm),t,T (°C)", ROD_ROWS * 600).encode()
    assert_rod_solution(load_uploaded_reference(build_rod_task(), {"data.csv": data}))
    assert parses_in_process == []


def test_cache_evicts_the_least_recently_used_past_its_byte_limit():
    cache, computed_keys = SharedCache(10, len), []
    for key in "abacab":
        cache.get_or_compute(key, lambda key=key: computed_keys.append(key) or bytes(4))
    assert computed_keys == ["a", "b", "c", "b"]


@pytest.mark.django_db(transaction=True)
def test_preview_burst_is_limited_to_two_threads_per_user(user, django_user_model, monkeypatch):
    is_running, may_finish = threading.Event(), threading.Event()
    build_task_preview = views.build_task_preview

    def delay_preview(form):
        if form.get_value("name") == "slow":
            is_running.set()
            assert may_finish.wait(TIMEOUT_SECONDS)
        return build_task_preview(form)

    def post_preview(client, name):
        try:
            return client.post(
                reverse("problems:preview"), {"name": name}, headers={"HX-Request": "true"}
            ).status_code
        finally:
            connection.close()

    monkeypatch.setattr(views, "build_task_preview", delay_preview)
    clients = [create_authenticated_client(user) for _ in range(10)]
    other_client = create_authenticated_client(django_user_model.objects.create_user("other"))
    with ThreadPoolExecutor(10) as pool:
        requests = [pool.submit(post_preview, client, "slow") for client in clients]
        completed = as_completed(requests, TIMEOUT_SECONDS)
        try:
            assert [next(completed).result() for _ in range(8)] == [429] * 8
            assert is_running.wait(TIMEOUT_SECONDS)
            assert post_preview(other_client, "quick") == 200
        finally:
            may_finish.set()
        assert [request.result() for request in completed] == [200, 200]


@pytest.mark.parametrize(("supersede", "expected"), [(False, [1]), (True, [2])])
def test_full_queue_rejects_the_newest_request_or_supersedes_the_oldest(supersede, expected):
    queue, served_numbers = UserRequestQueue(1, "Busy.", supersede=supersede), []

    def serve_request(number):
        with queue.acquire_slot("user"):
            served_numbers.append(number)

    with ThreadPoolExecutor(2) as pool, queue.acquire_slot("user"):
        requests = [pool.submit(serve_request, 1)]
        while len(queue._tickets["user"]) < 2:
            time.sleep(0.001)
        requests.append(pool.submit(serve_request, 2))
        assert isinstance(next(as_completed(requests, TIMEOUT_SECONDS)).exception(), TooManyRequestsError)
    assert served_numbers == expected
