import errno
import html
import re
from datetime import timedelta

import pytest
from django.contrib.auth.models import User
from django.core.management import call_command
from django.db import OperationalError
from django.test import Client
from django.utils import timezone

from apps.engine.problems.experiment_validation import validate_experiment
from apps.experiments import service, storage
from apps.experiments.backups import create_backup, restore_backup
from apps.experiments.deletion import CHECKPOINT_RETENTION, delete_experiment, remove_stale_files
from apps.experiments.models import ExecutionStatus, Experiment
from apps.predictions.reference_checks import find_reference_check, submit_reference_check
from apps.review.models import DecisionEvent, FrozenDecision
from apps.review.review_status import compute_review_status
from apps.tasks.models import ReferenceFile, SavedTask
from tests.support.browser import assert_page_accessible
from tests.support.experiment_specs import LINEAR_1D_TASK, THREE_RULE_SEARCH_SPEC, TINY_TRAIN_SPEC
from tests.support.gallery_specs import GALLERY_MIXTURE_SEARCH_SPEC
from workers.experiment_attempt import ExperimentAttempt

pytestmark = pytest.mark.django_db
UPLOAD_SPEC = {**TINY_TRAIN_SPEC, "task": {**LINEAR_1D_TASK, "reference": "line.csv"}}
UPLOADS = {"line.csv": ("x,u\n" + "".join(f"{n / 99},{n / 99}\n" for n in range(100))).encode()}


def create_checkpointed_experiment(owner, status, **columns):
    experiment = service.create_experiment(
        validate_experiment(TINY_TRAIN_SPEC), {}, owner=owner, status=status, **columns
    )
    storage.open_unit_store(experiment.pk).write_object("unit", bytes(5000))
    return experiment


@pytest.mark.parametrize("interface", ["page", "api"])
@pytest.mark.parametrize("status", ExecutionStatus.values)
def test_owner_deletes_an_experiment_in_any_status(
    authenticated_client, user, create_finished_experiment, status, interface
):
    retained_experiment = create_finished_experiment(TINY_TRAIN_SPEC)
    retained_paths = set(storage.walk_directory(""))
    experiment = (
        create_finished_experiment(TINY_TRAIN_SPEC)
        if status == "done"
        else create_checkpointed_experiment(user, status)
    )
    if interface == "page":
        assert 'action="/gallery/delete/"' in authenticated_client.get(experiment.get_absolute_url()).text
        assert (
            "Deleted “Training on"
            in authenticated_client.post("/gallery/delete/", {"id": experiment.pk}, follow=True).text
        )
    else:
        assert authenticated_client.delete(f"/api/experiments/{experiment.pk}").status_code == 204

    assert set(storage.walk_directory("")) == retained_paths
    assert list(Experiment.objects.all()) == [retained_experiment]
    page = authenticated_client.get(experiment.get_absolute_url())
    assert page.status_code == 410 and "was deleted" in page.text
    for suffix in ("", "/report", "/models", "/exports/bundle.zip"):
        assert authenticated_client.get(f"/api/experiments/{experiment.pk}{suffix}").status_code == 404
    assert authenticated_client.post(f"/api/experiments/{experiment.pk}/retry").status_code == 404
    assert create_checkpointed_experiment(user, "queued").pk > experiment.pk


def test_restored_backup_does_not_reuse_deleted_id(
    tmp_path, transactional_db, user, create_finished_experiment
):
    experiment = create_finished_experiment(THREE_RULE_SEARCH_SPEC)
    delete_experiment(experiment)
    assert create_backup(tmp_path / "backup.zip") == 0
    call_command("flush", interactive=False)
    restore_backup(tmp_path / "backup.zip")
    assert not Experiment.objects.exists()
    assert compute_review_status(FrozenDecision.objects.get()).state == "waiting"
    assert create_checkpointed_experiment(None, "queued").pk > experiment.pk


def test_deletion_frees_files_first_if_the_database_is_full(user, monkeypatch):
    experiment, cancel_experiment = create_checkpointed_experiment(user, "failed"), service.cancel_experiment

    def cancel_experiment_unless_full(experiment):
        if list(storage.walk_directory("")):
            raise OperationalError from OSError(errno.ENOSPC, "No space left on device")
        return cancel_experiment(experiment)

    monkeypatch.setattr(service, "cancel_experiment", cancel_experiment_unless_full)
    delete_experiment(experiment)
    assert not Experiment.objects.exists()


def test_only_owners_and_administrators_delete(authenticated_client, admin_client, user):
    owned_experiment = create_checkpointed_experiment(user, "failed")
    foreign_experiment = create_checkpointed_experiment(User.objects.create_user("other"), "failed")
    ownerless = create_checkpointed_experiment(None, "failed")
    for experiment in (foreign_experiment, ownerless):
        assert (
            authenticated_client.post(
                "/gallery/delete/", {"id": [owned_experiment.pk, experiment.pk]}
            ).status_code
            == 403
        )
        assert authenticated_client.delete(f"/api/experiments/{experiment.pk}").status_code == 403
        assert "Delete the experiment" not in authenticated_client.get(experiment.get_absolute_url()).text
    assert Experiment.objects.count() == 3
    admin_client.post("/gallery/delete/", {"id": [owned_experiment.pk, foreign_experiment.pk, ownerless.pk]})
    assert not Experiment.objects.exists()


def test_deletion_erases_user_text_and_preserves_clones(
    authenticated_client, user, create_finished_experiment
):
    original = create_finished_experiment({**UPLOAD_SPEC, "name": "confidential"}, uploads=UPLOADS)
    original.set_labels("tag", ["confidential"])
    Experiment.objects.update(notes="confidential")
    clone = service.submit_experiment(validate_experiment(UPLOAD_SPEC), user, cloned_from=original)
    delete_experiment(original)
    assert (
        "confidential"
        not in str(list(Experiment.all_objects.values())) + authenticated_client.get("/gallery/").text
    )
    assert clone.read_uploads() == UPLOADS
    assert "since deleted" in authenticated_client.get(clone.get_absolute_url()).text


def test_reference_check_is_not_found_after_deletion(user):
    source = create_checkpointed_experiment(user, "failed")
    submit_reference_check(TINY_TRAIN_SPEC, user, source)
    delete_experiment(find_reference_check(TINY_TRAIN_SPEC))
    assert find_reference_check(TINY_TRAIN_SPEC) is None
    submit_reference_check(TINY_TRAIN_SPEC, user, source)
    assert find_reference_check(TINY_TRAIN_SPEC).status == ExecutionStatus.QUEUED


def test_worker_writes_are_fenced_after_deletion(user):
    experiment = create_checkpointed_experiment(user, "running", attempt=1)
    attempt = ExperimentAttempt(experiment)
    delete_experiment(experiment)
    storage.open_unit_store(experiment.pk).write_object("late", b"unit")
    storage.write_file(storage.get_result_path(experiment.pk, 1, 0), b"late result")
    assert not attempt.mark_failed("late")
    remove_stale_files()
    assert list(storage.walk_directory("")) == []


@pytest.mark.parametrize(
    "spec_data", [THREE_RULE_SEARCH_SPEC, GALLERY_MIXTURE_SEARCH_SPEC], ids=["plan", "mixture"]
)
def test_deletion_retains_frozen_decision(
    authenticated_client, admin_client, admin_user, create_finished_experiment, spec_data
):
    experiment, other_experiment = (
        create_finished_experiment(spec_data),
        create_finished_experiment(spec_data),
    )
    decision = experiment.decisions.get()
    decision.append_log_entry(DecisionEvent.REJECTED, admin_user, "Too few seeds")
    expected_outcome = admin_client.get(decision.get_absolute_url()).context["outcome"]
    delete_experiment(experiment)

    review_page = admin_client.get(decision.get_absolute_url())
    assert (review_page.context["integrity_errors"], review_page.context["outcome"]) == ([], expected_outcome)
    assert admin_client.get(other_experiment.decisions.get().get_absolute_url()).context["ranked_count"] == 2
    assert "deleted" in admin_client.get("/admin/review/frozendecision/").text
    assert "Too few seeds" in authenticated_client.get(experiment.get_absolute_url()).text
    (record,) = authenticated_client.get(f"/api/experiments/{experiment.pk}/decisions").json()
    assert (record["digest"], record["state"]) == (decision.digest, "rejected")


def test_deleted_search_is_counted_as_undecided(admin_client, user, create_finished_experiment):
    delete_experiment(service.create_experiment(validate_experiment(THREE_RULE_SEARCH_SPEC), {}, owner=user))
    assert (
        admin_client.get(
            create_finished_experiment(THREE_RULE_SEARCH_SPEC).decisions.get().get_absolute_url()
        ).context["undecided_count"]
        == 1
    )


@pytest.mark.parametrize(
    ("status", "is_expired", "is_retained"),
    [
        ("cancelled", True, False),
        ("failed", True, False),
        ("done", False, False),
        ("cancelled", False, True),
        ("running", True, True),
    ],
)
def test_cleanup_removes_only_expired_checkpoints(user, status, is_expired, is_retained):
    age = CHECKPOINT_RETENTION + timedelta(hours=1 if is_expired else -1)
    experiment = create_checkpointed_experiment(user, status, finished_at=timezone.now() - age)
    storage.write_file("units/999/unknown", b"not this database's")
    remove_stale_files()
    expected = {"units/999/unknown", *([f"units/{experiment.pk}/unit"] if is_retained else [])}
    assert set(storage.walk_directory("")) == expected


def test_usage_is_reported_by_experiment_and_in_total(authenticated_client, user, create_finished_experiment):
    done, cancelled = (
        create_finished_experiment(TINY_TRAIN_SPEC),
        create_checkpointed_experiment(None, "cancelled"),
    )
    result_bytes = sum(len(done.outcome.read_file(name)) for name in done.outcome.files)
    storage.open_reference_cache().write_object("entry", bytes(70))
    usage = authenticated_client.get("/api/storage").json()
    assert [(entry["id"], entry["total_bytes"]) for entry in usage["experiments"]] == [
        (done.pk, result_bytes),
        (cancelled.pk, 5000),
    ]
    assert usage["total_bytes"] == result_bytes + 5000 + 70 + usage["database_bytes"]
    assert [row[0] for row in authenticated_client.get("/gallery/storage/").context["rows"]] == [
        done,
        cancelled,
    ]
    assert [row[0] for row in authenticated_client.get("/gallery/storage/?mine=1").context["rows"]] == [done]
    assert "Its files take 4.9\xa0KB" in authenticated_client.get(cancelled.get_absolute_url()).text


@pytest.mark.parametrize(
    ("spec_data", "damage"),
    [
        (UPLOAD_SPEC, "removed"),
        (THREE_RULE_SEARCH_SPEC, "removed"),
        (GALLERY_MIXTURE_SEARCH_SPEC, "removed"),
        (TINY_TRAIN_SPEC, "truncated"),
    ],
)
def test_every_path_reports_missing_or_damaged_files(
    authenticated_client, create_finished_experiment, spec_data, damage
):
    experiment = create_finished_experiment(spec_data, uploads=UPLOADS if spec_data is UPLOAD_SPEC else {})
    other_experiment = create_finished_experiment(TINY_TRAIN_SPEC)
    api_url = f"/api/experiments/{experiment.pk}"
    if damage == "removed":
        storage.remove_directory(storage.get_experiment_directory(experiment.pk))
    else:
        for name in experiment.outcome.files:
            storage.write_file(experiment.outcome.get_path(name), b"\0" * 20)
    expected = "missing from the storage" if damage == "removed" else "is damaged"

    page = authenticated_client.get(experiment.get_absolute_url())
    assert page.status_code == 200 and "Delete the experiment" in page.text
    assert expected in page.text or "data-figure" in page.text
    for suffix in (f"/files/{experiment.outcome.files[0]}", "/model.onnx"):
        response = authenticated_client.get(api_url + suffix)
        assert response.status_code == 410 and expected in response.json()["detail"]

    linked_urls = re.findall(r'(?:href|data-figure)="(/(?!static)[^"]+)"', page.text)
    compare_url = f"/gallery/compare/?id={experiment.pk}&id={other_experiment.pk}"
    for url in {*map(html.unescape, linked_urls), compare_url, f"{api_url}/models", f"{api_url}/report"}:
        response = authenticated_client.get(url, follow=True)
        assert response.status_code == 200 or (response.status_code == 410 and expected in response.text), url


def test_clone_accepts_replacement_for_missing_upload(user, create_finished_experiment):
    original = create_finished_experiment(UPLOAD_SPEC, uploads=UPLOADS)
    storage.remove_directory(storage.get_experiment_directory(original.pk))
    assert (
        service.submit_experiment(
            validate_experiment(UPLOAD_SPEC), user, UPLOADS, cloned_from=original
        ).read_uploads()
        == UPLOADS
    )


def test_editor_opens_a_saved_task_whose_file_is_missing(authenticated_client, user):
    file = ReferenceFile.store_upload("line.csv", UPLOADS["line.csv"])
    task = SavedTask.objects.create(name="line", owner=user, keys=UPLOAD_SPEC["task"], file=file)
    storage.remove_directory(file.directory)
    page = authenticated_client.get(task.get_absolute_url())
    assert page.status_code == 200 and "upload the file again" in page.text


@pytest.mark.parametrize("status", ["done", "queued", "failed"])
def test_archived_notice_is_shown_to_other_users(user, create_finished_experiment, status):
    experiment = (
        create_finished_experiment(TINY_TRAIN_SPEC)
        if status == "done"
        else create_checkpointed_experiment(user, status)
    )
    client = Client()
    client.force_login(User.objects.create_user("colleague"))
    assert "is archived" not in client.get(experiment.get_absolute_url()).text
    Experiment.objects.update(archived=True)
    assert "is archived" in client.get(experiment.get_absolute_url()).text


def test_experiments_are_deleted_in_a_browser(page, create_finished_experiment):
    first, second, third = (create_finished_experiment(TINY_TRAIN_SPEC) for _ in range(3))
    page.goto("/gallery/")
    page.get_by_label(f"Compare no. {first.pk},").check()
    page.once("dialog", lambda dialog: dialog.dismiss())
    page.get_by_role("button", name="Delete").click()
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Delete").click()
    page.get_by_text("Deleted “Training on").wait_for()

    page.get_by_role("link", name="Disk usage").click()
    assert_page_accessible(page)
    page.get_by_label(f"Select no. {second.pk},").check()
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Delete the selected").click()
    page.get_by_text("Deleted “Training on").wait_for()
    assert list(Experiment.objects.all()) == [third]
