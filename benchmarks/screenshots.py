"""Regenerate the screenshots in docs/images from real experiments on a new deployment.

python -m benchmarks.screenshots [--home DIRECTORY] [--no-plate]
"""

import argparse
import io
from pathlib import Path

from PIL import Image
from playwright.sync_api import Page

from apps.engine.execution.records import JsonObject
from benchmarks.deployment import open_deployment
from benchmarks.experiment_specs import REPOSITORY_ROOT, load_example_spec
from benchmarks.web_client import open_authenticated_page
from tests.support.browser import wait_for_figures
from tests.support.deployment import ADMIN_PASSWORD, LocalDeployment

IMAGE_DIRECTORY = REPOSITORY_ROOT / "docs" / "images"
VIEWPORT_WIDTH_PIXELS = 1360
EXPERIMENT_SPECS: dict[str, JsonObject] = {
    "search": load_example_spec("starter"),
    "plate": load_example_spec("plate"),
    "comparison": load_example_spec("drawing-rules") | {"seeds": [29, 37]},
    "plan": load_example_spec("one-plan"),
    **{task: {"name": task.title(), "kind": "train", "task": task} for task in ("modal-mix", "helmholtz")},
    **{task: {"name": task.title(), "kind": "reference", "task": task} for task in ("burgers", "allen-cahn")},
}


def _run_missing_experiments(deployment: LocalDeployment, names: list[str]) -> dict[str, int]:
    """Return the experiment ids by name. They run sequentially, so that the displayed times are valid."""
    completed = deployment.call_api("GET", "", params={"status": "done"}).json()["items"]
    ids_by_title = {experiment["title"]: experiment["id"] for experiment in completed}
    ids = {}
    for name in names:
        spec_data = EXPERIMENT_SPECS[name]
        ids[name] = ids_by_title.get(spec_data["name"]) or deployment.submit_experiment(spec_data)
        experiment = deployment.wait_for_experiment(ids[name], timeout=3600, poll_interval=1)
        if experiment["status"] != "done":
            raise RuntimeError(f"Experiment {name!r} is {experiment['status']}: {experiment['failure']}")
    return ids


def _capture_screenshot(page: Page, name: str, path: str, height: int) -> None:
    page.set_viewport_size({"width": VIEWPORT_WIDTH_PIXELS, "height": height})
    page.goto(path, wait_until="networkidle")
    wait_for_figures(page)
    page.evaluate("scrollTo(0, 0)")
    Image.open(io.BytesIO(page.screenshot())).save(IMAGE_DIRECTORY / f"{name}.webp", quality=82, method=6)


def regenerate_screenshots(home: Path | None, includes_plate: bool) -> None:
    IMAGE_DIRECTORY.mkdir(exist_ok=True)
    with open_deployment(home) as deployment:
        deployment.start_server()
        if "Authorization" not in deployment.api_session.headers:
            deployment.post_form(
                f"{deployment.url}/accounts/sign-in/", username="admin", password=ADMIN_PASSWORD
            )
            deployment.create_api_token()
        names = [name for name in EXPERIMENT_SPECS if includes_plate or name != "plate"]
        ids = _run_missing_experiments(deployment, names)
        with open_authenticated_page(deployment, device_scale_factor=1.25) as page:
            _capture_screenshot(page, "builder", f"/?from={ids['plan']}", 1360)
            _capture_screenshot(page, "search", f"/experiments/{ids['search']}/", 1230)
            _capture_screenshot(page, "comparison", f"/experiments/{ids['comparison']}/", 1000)
            _capture_screenshot(page, "gallery", "/gallery/", 900)
            if includes_plate:
                page.emulate_media(color_scheme="dark")
                _capture_screenshot(page, "plate", f"/experiments/{ids['plate']}/", 1230)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--home", type=Path, help="a data directory; its completed experiments are reused")
    parser.add_argument("--no-plate", action="store_true", help="skip the plate, the slowest experiment")
    options = parser.parse_args()
    regenerate_screenshots(options.home, includes_plate=not options.no_plate)
