"""Data written by release 0.1.0, which every later version must load. Never rewrite these files.

`data-folder-1.zip` is a data directory. `backup-1.zip` is a backup, and `backup-1.json` has that release's
API replies for it. Some of the backup's inputs are ambiguous, and fail current validation.
"""

import html
import json
import re
from pathlib import Path
from zipfile import ZipFile

DATA_DIRECTORY_ARCHIVE = Path(__file__).parents[1] / "lab" / "data-folder-1.zip"
EXPECTED_RESULTS_FILENAME = "expected.json"
SEAL_CHECK_SCRIPT = (
    "print([row.has_valid_hmac for model in (FrozenDecision, Entry) for row in model.objects.all()])"
)


def extract_released_data(home):
    with ZipFile(DATA_DIRECTORY_ARCHIVE) as archive:
        archive.extractall(home)
    return home


def assert_released_data_loads(deployment):
    with ZipFile(DATA_DIRECTORY_ARCHIVE) as archive:
        assert_experiments_load(deployment, json.loads(archive.read(EXPECTED_RESULTS_FILENAME)), seal_count=2)


def assert_experiments_load(deployment, expected_experiments, seal_count):
    """Check each experiment's JSON, page, figures and exports, and that `seal_count` HMACs are valid."""
    for expected in expected_experiments:
        actual = deployment.get_experiment(expected["id"])
        assert {key: actual[key] for key in expected} == expected
        page = deployment.web_session.get(deployment.url + actual["url"], allow_redirects=False)
        page.raise_for_status()
        assert html.escape(expected["conclusion"]) in page.text
        for figure in re.findall(r'data-figure="([^"]+)"', page.text):
            deployment.web_session.get(deployment.url + html.unescape(figure)).raise_for_status()
        for name in actual["files"]:
            deployment.call_api("GET", f"/{expected['id']}/files/{name}")
        deployment.call_api("GET", f"/{expected['id']}/exports/bundle.zip")
    assert (
        deployment.run_command("shell", "--verbosity", 0, "--command", SEAL_CHECK_SCRIPT).stdout
        == f"{[True] * seal_count}\n"
    )
