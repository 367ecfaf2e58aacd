import os
import shutil
from pathlib import Path

import pytest
from django.db import connection

from apps.engine.execution.records import ArrayRecord
from apps.experiments import storage
from apps.experiments.models import Installation
from apps.experiments.outages import OutageError
from apps.experiments.storage_ownership import MARKER_FILENAME, check_marker, claim_storage
from tests.support.deployment import LocalDeployment
from tests.support.experiment_specs import TINY_TRAIN_SPEC
from tests.support.released_data import extract_released_data


@pytest.fixture
def use_storage(settings):
    def use_storage(directory):
        options = {"OPTIONS": {"location": directory}}
        settings.STORAGES = {**settings.STORAGES, "default": settings.STORAGES["default"] | options}

    return use_storage


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_second_data_directory_is_rejected_without_writes(tmp_path):
    first_home = extract_released_data(tmp_path / "first")
    expected_files = read_files(first_home / "files")
    with LocalDeployment(
        tmp_path / "second", {"PINNWEB_STORAGE": str(first_home / "files")}
    ) as second_deployment:
        completed = second_deployment.run_command("serve", "--no-worker", "--port", second_deployment.port)
    assert completed.returncode == 1 and "belongs to another database" in completed.stderr
    assert read_files(first_home / "files") == expected_files


@pytest.mark.parametrize(
    "path", [MARKER_FILENAME, "experiments/1/result-1/0.safetensors", "units/4/key", "references/a/data"]
)
def test_new_database_cannot_claim_used_storage(db, path):
    storage.write_file(path, b"another database's")
    for _ in range(2):
        with pytest.raises(OutageError, match="belongs to another database"):
            claim_storage()
    assert list(storage.walk_directory("")) == [path]


def test_existing_database_claims_its_own_unmarked_storage_only(
    create_finished_experiment, use_storage, tmp_path
):
    original_directory, experiment = storage.get_directory(), create_finished_experiment(TINY_TRAIN_SPEC)
    use_storage(tmp_path)
    with pytest.raises(OutageError, match="Check that it is mounted"):
        claim_storage()
    storage.write_file(storage.get_result_path(experiment.pk + 1, 1, 0), b"another database's")
    with pytest.raises(OutageError, match="belongs to another database"):
        claim_storage()
    use_storage(original_directory)
    claim_storage()
    assert storage.read_file(MARKER_FILENAME).decode() == Installation.objects.get().marker


def test_claim_fails_when_storage_variable_is_unset(
    create_finished_experiment, use_storage, settings, tmp_path
):
    settings.PINNWEB_HOME, original_directory = tmp_path, storage.get_directory()
    claim_storage()
    create_finished_experiment(TINY_TRAIN_SPEC)
    use_storage(tmp_path / "files")
    with pytest.raises(OutageError, match=f"last used {original_directory}"):
        claim_storage()


def test_deleted_default_storage_is_reclaimed(create_finished_experiment, use_storage, settings, tmp_path):
    settings.PINNWEB_HOME = tmp_path
    use_storage(tmp_path / "files")
    claim_storage()
    create_finished_experiment(TINY_TRAIN_SPEC)
    shutil.rmtree(tmp_path / "files")
    check_marker()
    claim_storage()
    assert list(storage.walk_directory("")) == [MARKER_FILENAME]


def test_copied_storage_replaces_the_original(create_finished_experiment, use_storage, tmp_path):
    claim_storage()
    original_directory, experiment = storage.get_directory(), create_finished_experiment(TINY_TRAIN_SPEC)
    use_storage(shutil.copytree(original_directory, tmp_path / "copy"))
    claim_storage()
    assert experiment.find_missing_files() == []
    use_storage(original_directory)
    with pytest.raises(OutageError, match="not the storage"):
        claim_storage()


def test_copied_data_directory_is_rejected_and_moved_one_accepted(db, tmp_path):
    claim_storage()
    Installation.objects.update(data_directory=tmp_path)
    original_database = tmp_path / Path(connection.settings_dict["NAME"]).name
    original_database.touch()
    with pytest.raises(OutageError, match=f"is a copy of {tmp_path}"):
        claim_storage()
    original_database.unlink()
    claim_storage()
    assert Installation.objects.get().data_directory != str(tmp_path)


def test_claim_error_detail_includes_marker(db):
    storage.write_file(MARKER_FILENAME, b"a discarded database's")
    with pytest.raises(OutageError) as error:
        claim_storage()
    marker = Installation.objects.get().marker
    assert marker in str(error.value) and marker not in error.value.message
    storage.write_file(MARKER_FILENAME, f"{marker}\n".encode())
    claim_storage()


def test_trim_cache_deletes_oldest_entries_and_no_foreign_files(monkeypatch):
    entry = ArrayRecord({"value": 1}).to_bytes()
    foreign_files = {
        "cache/thesis.pdf": bytes(1000),
        "cache/pip/wheels/a.whl": b"wheel",
        f"cache/1.0/{'f' * 32}": b"another program's, named by its MD5",
        "cache/1.0/model.safetensors": entry,
    }
    entry_paths = [f"cache/0.1.0/{digit * 32}" for digit in "123"]
    for modified_at, (path, data) in enumerate((foreign_files | dict.fromkeys(entry_paths, entry)).items()):
        storage.write_file(path, data)
        os.utime(storage.get_directory() / path, (modified_at, modified_at))
    monkeypatch.setattr(storage, "MAX_CACHE_BYTES", 2 * len(entry))
    storage.trim_cache()
    assert set(storage.walk_directory("")) == {*foreign_files, *entry_paths[1:]}
