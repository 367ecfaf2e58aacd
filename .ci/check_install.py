"""Installs pinnweb in a new environment outside the checkout, runs a search and loads its pages.

`make wheel-check` installs a wheel built here. In `ARGS`, `--git` installs the last commit by URL instead,
and `--python python3.15` selects the interpreter.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import tomli_w

REPOSITORY_ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(REPOSITORY_ROOT))

from tests.support.deployment import LocalDeployment  # noqa: E402
from tests.support.experiment_specs import THREE_RULE_SEARCH_SPEC  # noqa: E402


def install_package(directory: Path, python: str, from_git: bool) -> Path:
    subprocess.run([python, "-m", "venv", "environment"], check=True, cwd=directory)
    pip = [directory / "environment/bin/pip", "--quiet", "--disable-pip-version-check"]
    if from_git:
        source = f"git+{REPOSITORY_ROOT.as_uri()}"
    else:
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", directory, REPOSITORY_ROOT], check=True)
        source = str(next(directory.glob("pinnweb-*.whl")))
    # Constraints pin versions without installing packages, so an undeclared dependency still fails.
    constraints_path = directory / "constraints.txt"
    constraints_path.write_text(re.sub(r"\[.*\]", "", (REPOSITORY_ROOT / "requirements.txt").read_text()))
    options = ["--only-binary", ":all:", "--constraint", constraints_path]
    subprocess.run([*pip, "install", *options, source], check=True, cwd=directory)
    return directory / "environment/bin/pinnweb"


def check_installation(command: Path, home: Path) -> None:
    with LocalDeployment(home, {"PYTHONPATH": ""}, (str(command),)) as deployment:
        (home / "search.toml").write_text(tomli_w.dumps(THREE_RULE_SEARCH_SPEC))
        completed = deployment.run_command("run", "search.toml", "--json")
        assert completed.returncode == 0, completed.stderr
        deployment.start_server()
        experiment_id = deployment.submit_experiment(THREE_RULE_SEARCH_SPEC)
        assert deployment.wait_for_result(experiment_id)["runs"] == json.loads(completed.stdout)["runs"]

        home_page = deployment.web_session.get(deployment.url).text
        pages = {
            "/",
            "/api/docs",
            deployment.get_experiment(experiment_id)["url"],
            *re.findall(r'href="(/[^"?]*/)"', home_page),
        }
        static_paths = set()
        for page in pages:
            response = deployment.web_session.get(deployment.url + page)
            response.raise_for_status()
            static_paths |= set(re.findall(r'"(/static/[^"]+|/figures/plotly[^"]+)"', response.text))
        for path in static_paths:
            deployment.web_session.get(deployment.url + path).raise_for_status()
        assert any(path.endswith("pinnweb.css") for path in static_paths)
        for export_option in deployment.call_api("GET", f"/{experiment_id}/exports").json():
            for filename in export_option["files"].values():
                deployment.call_api("GET", f"/{experiment_id}/exports/{filename}")
        print(f"Ran a search and served {len(pages)} pages with {len(static_paths)} static files.")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--git", action="store_true")
parser.add_argument("--python", default=sys.executable)
arguments = parser.parse_args()
with tempfile.TemporaryDirectory() as directory_name:
    command_path = install_package(Path(directory_name), arguments.python, arguments.git)
    check_installation(command_path, Path(directory_name) / "data")
