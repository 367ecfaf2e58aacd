"""Create or update `.venv`: `set_up_environment.py [dev | bench]`.

The Makefile runs this with the user's default `python3`, so it uses only the standard library of Python 3.8.
`PYTHON` names the interpreter for `.venv`. `TORCH` is `cpu` or `cuda`, and selects the Linux build of torch.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

REPOSITORY_ROOT = Path(__file__).resolve().parents[1]
VENV_DIRECTORY = REPOSITORY_ROOT / ".venv"
STATE_FILE = VENV_DIRECTORY / "pinnweb-state.json"
PINNED_VERSION = (REPOSITORY_ROOT / ".python-version").read_text().strip()
TORCH_CPU_INDEX = "https://download.pytorch.org/whl/cpu"
MIN_MACOS_VERSION = "14.0"
MIN_GLIBC_VERSION = "2.28"
PROBE_SCRIPT = """import json, platform as p, sys
print(json.dumps([sys._base_executable, "%d.%d" % sys.version_info[:2], p.system(), p.machine(),
                  p.mac_ver()[0] or p.libc_ver()[1]]))"""


class PythonInterpreter(NamedTuple):
    path: str
    version: str
    system: str
    machine: str
    system_version: str  # Of macOS, or of glibc.


def parse_version(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in re.findall(r"\d+", version))


def read_output(*command: str | Path) -> str:
    """Return the standard output of `command`, or an empty string if it is missing or fails."""
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return ""


def probe_interpreter(command: str | Path) -> PythonInterpreter | None:
    output = read_output(command, "-c", PROBE_SCRIPT)
    return PythonInterpreter(*json.loads(output)) if output else None


def is_supported_version(version: str, needs_tools: bool) -> bool:
    """The product runs on newer versions too, but the tests' ONNX Runtime and h5py have no wheels there."""
    if needs_tools:
        return version == PINNED_VERSION
    return parse_version(version) >= parse_version(PINNED_VERSION)


def fetch_interpreter() -> PythonInterpreter | None:
    """Let uv find the pinned version outside PATH, or download a prebuilt one."""
    print(f"python{PINNED_VERSION} is not on PATH. Trying to get it with uv.", flush=True)
    with tempfile.TemporaryDirectory() as directory:
        uv = shutil.which("uv")
        if uv is None:
            read_output(sys.executable, "-m", "venv", directory)
            read_output(f"{directory}/bin/pip", "install", "--only-binary", ":all:", "uv")
            uv = f"{directory}/bin/uv"
        find_command = [uv, "python", "find", "--system", "--no-project", PINNED_VERSION]
        if not read_output(*find_command):
            read_output(uv, "python", "install", "--no-bin", PINNED_VERSION)
        return probe_interpreter(read_output(*find_command))


def select_interpreter(venv_interpreter: PythonInterpreter | None, needs_tools: bool) -> PythonInterpreter:
    """Prefer `PYTHON`, then `venv_interpreter`, then the pinned version, then `sys.executable`."""
    requirement = f"Python {PINNED_VERSION}" + ("" if needs_tools else " or newer")
    command = os.environ.get("PYTHON")
    if command:
        interpreter = probe_interpreter(command)
        if interpreter is None:
            sys.exit(f"PYTHON={command} does not run. This target needs {requirement}.")
        if not is_supported_version(interpreter.version, needs_tools):
            sys.exit(f"PYTHON={command} is Python {interpreter.version}. This target needs {requirement}.")
        return interpreter
    if venv_interpreter and is_supported_version(venv_interpreter.version, needs_tools):
        return venv_interpreter
    interpreter = (
        probe_interpreter(f"python{PINNED_VERSION}")
        or fetch_interpreter()
        or probe_interpreter(sys.executable)
    )
    if interpreter is None or not is_supported_version(interpreter.version, needs_tools):
        sys.exit(
            f"This target needs {requirement}, which could not be found or downloaded. Install it with\n\n"
            f"    uv python install {PINNED_VERSION}\n\n"
            "(https://docs.astral.sh/uv/), or name one that you have: make PYTHON=/path/to/python"
        )
    return interpreter


def find_platform_error(interpreter: PythonInterpreter) -> str | None:
    """Return an error message if torch has no wheel for `interpreter`."""
    system, machine, version = interpreter.system, interpreter.machine, interpreter.system_version
    if system == "Darwin":
        if machine != "arm64":
            return f"On macOS, torch has wheels only for Apple silicon, and {interpreter.path} is {machine}."
        if parse_version(version) < parse_version(MIN_MACOS_VERSION):
            return f"torch needs macOS {MIN_MACOS_VERSION} or newer, and this is macOS {version}."
    elif system == "Linux":
        if machine not in ("x86_64", "aarch64"):
            return f"On Linux, torch has wheels only for x86_64 and aarch64, and this machine is {machine}."
        if parse_version(version) < parse_version(MIN_GLIBC_VERSION):
            return f"torch needs glibc {MIN_GLIBC_VERSION} or newer, and this system has {version or 'none'}."
    else:
        return f"pinnweb runs on Linux and macOS, not on {system}. On Windows, use WSL 2."
    return None


def select_torch_build(override: str) -> str:
    build = override or ("cuda" if shutil.which("nvidia-smi") else "cpu")
    if build not in ("cpu", "cuda"):
        sys.exit(f"TORCH={build}: expected cpu or cuda.")
    return build


def run_pip(*arguments: str, quiet: bool = False) -> bool:
    command = [str(VENV_DIRECTORY / "bin/python"), "-m", "pip", "install", "--disable-pip-version-check"]
    completed = subprocess.run([*command, "--only-binary", ":all:", *arguments], capture_output=quiet)
    return completed.returncode == 0


def install_cpu_torch() -> None:
    """PyPI's Linux build brings 3 GB of CUDA libraries. The next step installs it if this one fails."""
    (pin,) = re.findall(r"^torch==\S+", Path("requirements.txt").read_text(), re.MULTILINE)
    print(f"Installing the CPU build of {pin}. For an NVIDIA GPU, run: make install TORCH=cuda", flush=True)
    options = ["--no-deps", "--retries", "1", "--timeout", "15", "--index-url", TORCH_CPU_INDEX]
    if not run_pip(*options, pin, quiet=True):
        print(f"{TORCH_CPU_INDEX} did not provide it. Installing the larger default build.", flush=True)


def set_up_environment(group: str | None) -> None:
    os.chdir(REPOSITORY_ROOT)
    venv_interpreter = probe_interpreter(VENV_DIRECTORY / "bin/python")
    interpreter = select_interpreter(venv_interpreter, needs_tools=group is not None)
    platform_error = find_platform_error(interpreter)
    if platform_error:
        sys.exit(f"{platform_error} Nothing was installed.")

    state = json.loads(STATE_FILE.read_text()) if STATE_FILE.exists() else {}
    # An explicit TORCH holds for later targets; without one, the build follows the hardware.
    torch_override = os.environ.get("TORCH") or state.get("torch_override", "")
    torch_build = select_torch_build(torch_override)
    # An environment's scripts hold its absolute path, so a moved checkout needs a new one.
    identity = [str(REPOSITORY_ROOT), os.path.realpath(interpreter.path), interpreter.version, torch_build]
    if venv_interpreter is None or state.get("identity") != identity:
        print(f"Creating .venv with Python {interpreter.version} ({interpreter.path}).", flush=True)
        if subprocess.run([interpreter.path, "-m", "venv", "--clear", VENV_DIRECTORY]).returncode:
            sys.exit(f"{interpreter.path} could not create {VENV_DIRECTORY}.")
        state = {"identity": identity, "digests": {}}
    state["torch_override"] = torch_override
    STATE_FILE.write_text(json.dumps(state))

    for requirements in ["requirements.txt", *([f"requirements-{group}.txt"] if group else [])]:
        content = Path(requirements).read_bytes() + Path("pyproject.toml").read_bytes()
        digest = hashlib.sha256(content).hexdigest()
        if state["digests"].get(requirements) == digest:
            continue
        is_runtime = requirements == "requirements.txt"
        if is_runtime and torch_build == "cpu" and interpreter.system == "Linux":
            install_cpu_torch()
        if not run_pip("-r", requirements, *(["-e", "."] if is_runtime else [])):
            sys.exit(f"pip could not install {requirements}; its message is above.")
        state["digests"][requirements] = digest
        STATE_FILE.write_text(json.dumps(state))


if __name__ == "__main__":
    set_up_environment(sys.argv[1] if sys.argv[1:] else None)
