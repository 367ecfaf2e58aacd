import os
import subprocess
import sys

from django.conf import settings
from playwright.sync_api import expect

from apps.experiments.models import Experiment
from tests.support.browser import assert_page_accessible


def test_example_notebook_runs_with_new_token(page, live_server, worker):
    page.goto("/api/tokens/")
    page.get_by_label("What it is for").fill("notebook")
    page.get_by_role("button", name="Make a token").click()
    token = page.get_by_label("Your new token").input_value()
    assert_page_accessible(page)
    page.goto("/api/tokens/")
    assert token not in page.content()

    page.get_by_role("link", name="API reference").click()
    expect(page.get_by_text("/api/experiments/from-file")).to_be_visible(timeout=30_000)

    environment = {"PINNWEB_URL": live_server.url, "PINNWEB_TOKEN": token, "NO_PROXY": "*"}
    command = [sys.executable, settings.ASSETS_DIRECTORY / "examples/api_notebook.py"]
    output = subprocess.check_output(command, env=os.environ | environment, text=True, timeout=300)
    assert Experiment.objects.get().conclusion in output
    assert "'weights'" in output
