# %% [markdown]
# # Driving pinnweb from a notebook
# Create a token under *API* in the top bar, and set `PINNWEB_TOKEN`. Requires `requests` and `safetensors`.
# Editors that support `# %%` cells open this file as a notebook; it also runs as a script.

# %%
import os
import time

import requests
import safetensors.numpy

API_URL = os.environ.get("PINNWEB_URL", "http://127.0.0.1:8000") + "/api"
session = requests.Session()
session.headers["Authorization"] = f"Bearer {os.environ['PINNWEB_TOKEN']}"


def call_api(method: str, path: str, **options) -> requests.Response:
    response = session.request(method, API_URL + path, timeout=30, **options)
    if not response.ok:
        raise RuntimeError(response.text)
    return response


# %% Submit. The keys are those of an experiment file.
spec_data = {
    "kind": "train",
    "task": "corner-hotspot",
    "recipe": "paper",
    "plan": ["schedule-b-sobol", "rad", "keep"],
    "probes": [{"x": 0.85, "y": 0.82}],
}
experiment = call_api("POST", "/experiments", json=spec_data).json()
path = f"/experiments/{experiment['id']}"

# %% Poll until the experiment ends.
while experiment["status"] in ("queued", "running"):
    print(f"{experiment['progress']['fraction']:4.0%} {experiment['progress']['activity']}")
    time.sleep(1)
    experiment = call_api("GET", path).json()
print(experiment["conclusion"] or experiment["failure"])

# %% Print the errors, and download the arrays.
for run in experiment["runs"]:
    print(f"seed {run['seed']}: error {run['error']:.3g}, u at the probe {run['probes'][0]:.4f}")
for name in experiment["files"]:
    arrays = safetensors.numpy.load(call_api("GET", f"{path}/files/{name}").content)
    print(name, {key: array.shape for key, array in arrays.items() if not key.startswith("_")})
