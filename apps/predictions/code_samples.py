"""Code samples for one prediction in Python, on the command line and over the API."""

import json
import shlex
import unicodedata
from keyword import iskeyword

from django.urls import reverse


def _format_keyword_argument(name: str, value: float) -> str:
    # Python applies NFKC to identifiers, which would turn the micro sign into a Greek mu.
    if name.isidentifier() and not iskeyword(name) and unicodedata.is_normalized("NFKC", name):
        return f"{name}={value}"
    return f"**{json.dumps({name: value}, ensure_ascii=False)}"


def build_code_samples(experiment_id: int, model: str | None, inputs: dict[str, float]) -> dict[str, str]:
    """Return the samples by interface. `model` is None for the experiment's default model."""
    load_arguments = f"{experiment_id}, {json.dumps(model, ensure_ascii=False)}" if model else experiment_id
    predict_arguments = ", ".join(_format_keyword_argument(name, value) for name, value in inputs.items())
    command = ["pinnweb", "predict", str(experiment_id), *(["--model", model] if model else [])]
    command += [f"{name}={value}" for name, value in inputs.items()]
    body = {"at": inputs, "model": model} if model else {"at": inputs}
    python_lines = [
        "import pinnweb",
        f"model = pinnweb.load_model({load_arguments})",
        f"model.predict({predict_arguments})",
    ]
    api_path = reverse("api-v1:predict", args=[experiment_id])
    return {
        "python": "\n".join(python_lines),
        "command": shlex.join(command),
        "api": f"POST {api_path}\n{json.dumps(body, ensure_ascii=False)}",
    }
