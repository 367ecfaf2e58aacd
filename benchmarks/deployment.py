"""A temporary deployment that runs the code of this checkout."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.experiment_specs import REPOSITORY_ROOT
from tests.support.deployment import LocalDeployment


@contextmanager
def open_deployment(home: Path | None = None, **variables: str) -> Iterator[LocalDeployment]:
    """`home` is the data directory, by default a temporary one. `variables` extend the environment."""
    # The commands run in `home`, so the entries must be absolute.
    entries = [REPOSITORY_ROOT, *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    variables["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, map(str, entries)))
    with (
        tempfile.TemporaryDirectory() as directory,
        LocalDeployment((home or Path(directory)).resolve(), variables) as deployment,
    ):
        yield deployment
