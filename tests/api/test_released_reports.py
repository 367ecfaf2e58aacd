import json
import sqlite3
from contextlib import closing
from zipfile import ZipFile

import pytest

from apps.experiments.models import Experiment, Outcome
from tests.support.released_data import DATA_DIRECTORY_ARCHIVE, extract_released_data


def read_data_directory_reports(tmp_path):
    query = "SELECT keys, report FROM experiments_experiment JOIN experiments_outcome ON id = experiment_id"
    with closing(sqlite3.connect(extract_released_data(tmp_path) / "pinnweb.sqlite3")) as database:
        return [tuple(map(json.loads, row)) for row in database.execute(query)]


def read_backup_reports(_):
    with ZipFile(DATA_DIRECTORY_ARCHIVE.with_name("backup-1.zip")) as archive:
        rows = list(map(json.loads, archive.read("database.jsonl").splitlines()))
    fields = {(row["model"], row["pk"]): row["fields"] for row in rows}
    return [
        (fields["experiments.experiment", pk]["keys"], outcome["report"])
        for (model, pk), outcome in fields.items()
        if model == "experiments.outcome"
    ]


def find_differences(actual, expected, path=""):
    """Yield the paths at which `actual` lacks a value of `expected`. Additional keys are allowed."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key, value in expected.items():
            yield from find_differences(actual.get(key, KeyError), value, f"{path}.{key}")
    elif isinstance(expected, list) and isinstance(actual, list) and len(actual) == len(expected):
        for index, value in enumerate(expected):
            yield from find_differences(actual[index], value, f"{path}.{index}")
    elif actual != expected:
        yield path


@pytest.mark.parametrize("read_reports", [read_data_directory_reports, read_backup_reports])
def test_report_contains_every_released_value(authenticated_client, tmp_path, read_reports):
    reports = read_reports(tmp_path)
    assert reports
    for spec_data, expected in reports:
        experiment = Experiment.objects.create(keys=spec_data)
        Outcome.objects.create(experiment=experiment, attempt=1, report=expected)
        actual = authenticated_client.get(f"/api/experiments/{experiment.pk}/report").json()
        assert list(find_differences(actual, expected)) == []
