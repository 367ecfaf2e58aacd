"""The Makefile's set-up script, in a temporary checkout. Only downloads are mocked."""

import sys

import pytest

from scripts import set_up_environment as script
from scripts.set_up_environment import PythonInterpreter

PYTHON_314 = PythonInterpreter("/usr/bin/python3.14", "3.14", "Linux", "x86_64", "2.36")
PYTHON_315 = PYTHON_314._replace(path="/usr/bin/python3.15", version="3.15")
PYTHON_311 = PYTHON_314._replace(path="/usr/bin/python3.11", version="3.11")


@pytest.fixture
def pip_calls(tmp_path, monkeypatch):
    calls = []
    (tmp_path / "requirements.txt").write_text("torch==2.16.0\n")
    (tmp_path / "pyproject.toml").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(script, "REPOSITORY_ROOT", tmp_path)
    monkeypatch.setattr(script, "VENV_DIRECTORY", tmp_path / ".venv")
    monkeypatch.setattr(script, "STATE_FILE", tmp_path / ".venv/state.json")
    monkeypatch.setattr(
        script, "run_pip", lambda *arguments, quiet=False: calls.append(arguments) or not quiet
    )
    monkeypatch.setattr(script, "fetch_interpreter", lambda: None)
    monkeypatch.delenv("PYTHON", raising=False)
    monkeypatch.delenv("TORCH", raising=False)
    return calls


@pytest.mark.parametrize(
    ("installed", "current", "needs_tools", "expected"),
    [
        ({"python3.14": PYTHON_314}, None, False, PYTHON_314),
        ({"python3.14": PYTHON_314}, PYTHON_311, False, PYTHON_314),
        ({"python3.14": PYTHON_314}, PYTHON_315, False, PYTHON_315),
        ({"python3.14": PYTHON_314}, PYTHON_315, True, PYTHON_314),
        ({}, None, False, PYTHON_315),
    ],
)
def test_select_interpreter(pip_calls, monkeypatch, installed, current, needs_tools, expected):
    monkeypatch.setattr(script, "probe_interpreter", {sys.executable: PYTHON_315, **installed}.get)
    assert script.select_interpreter(current, needs_tools) == expected


def test_missing_interpreter_names_the_install_command(pip_calls, monkeypatch):
    monkeypatch.setattr(script, "probe_interpreter", {sys.executable: PYTHON_315}.get)
    with pytest.raises(SystemExit, match=r"uv python install 3\.14"):
        script.set_up_environment("dev")
    assert not script.VENV_DIRECTORY.exists()


@pytest.mark.parametrize(
    ("platform", "message"),
    [
        (("Darwin", "arm64", "13.6.1"), "macOS 14.0 or newer"),
        (("Darwin", "x86_64", "15.1"), "Apple silicon"),
        (("Linux", "x86_64", "2.17"), "glibc 2.28"),
        (("Linux", "x86_64", ""), "glibc 2.28"),
        (("Linux", "ppc64le", "2.36"), "ppc64le"),
        (("Windows", "AMD64", ""), "WSL"),
    ],
)
def test_unsupported_platform_is_rejected_before_venv_creation(pip_calls, monkeypatch, platform, message):
    interpreter = PythonInterpreter("python3.14", "3.14", *platform)
    monkeypatch.setattr(script, "probe_interpreter", {"python3.14": interpreter}.get)
    with pytest.raises(SystemExit, match=message):
        script.set_up_environment(None)
    assert not script.VENV_DIRECTORY.exists()


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has two builds of torch")
def test_stale_venv_is_rebuilt_and_current_venv_is_kept(pip_calls, monkeypatch):
    (script.VENV_DIRECTORY / "bin").mkdir(parents=True)
    (script.VENV_DIRECTORY / "bin/python").symlink_to("/removed/python3.11")
    sentinel_file = script.VENV_DIRECTORY / "installed"
    sentinel_file.touch()
    monkeypatch.setenv("PYTHON", sys.executable)
    monkeypatch.setenv("TORCH", "cpu")
    script.set_up_environment(None)
    assert script.probe_interpreter(script.VENV_DIRECTORY / "bin/python")
    assert not sentinel_file.exists()
    cpu_build, fallback = pip_calls
    assert script.TORCH_CPU_INDEX in cpu_build
    assert fallback == ("-r", "requirements.txt", "-e", ".")

    pip_calls.clear()
    sentinel_file.touch()
    monkeypatch.delenv("PYTHON")
    monkeypatch.delenv("TORCH")
    script.set_up_environment(None)
    assert sentinel_file.exists()
    assert pip_calls == []

    monkeypatch.setenv("TORCH", "cuda")
    script.set_up_environment(None)
    assert not sentinel_file.exists()
    assert pip_calls == [fallback]
