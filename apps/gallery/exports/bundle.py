"""A zip file from which `pinnweb run` repeats an experiment."""

import copy
import io
import json
import re
import zipfile
from collections.abc import Mapping

import tomli_w
from django.utils.text import slugify

from apps.engine.execution.records import JsonObject
from apps.experiments.models import Experiment
from apps.experiments.service import build_renamed_spec
from apps.gallery.contents import load_result_contents
from apps.gallery.exports.tables import export_csv

EXPERIMENT_FILENAME = "experiment.toml"
README_INTRODUCTION = f"""Run this in the unzipped directory:

    pinnweb run {EXPERIMENT_FILENAME}

The same seed repeats a run exactly on the same machine and versions, and closely elsewhere.

{EXPERIMENT_FILENAME}: the experiment's keys. The recipe chooses the settings that it omits, such as the
  depth and the optimizer, and another version may choose others.
record.json: the original run's status, device and package versions, and any results and decision hashes."""
SETTINGS_DESCRIPTION = "settings.json: every setting of each method on each task, as the recipe resolved it."
PARTIAL_SETTINGS_DESCRIPTION = "settings.json: the few resolved settings, if any, that its version recorded."
VERDICTS_DESCRIPTION = """
The column "verdict" is followed by the figures that decide it: the p-value of a t-test on the log error
ratios, and the gain at their geometric mean with its 95% interval. In contrasts.csv that p-value has
Holm's correction, and the columns before "verdict" are descriptive."""
UNRECORDED_EVIDENCE_DESCRIPTION = "\nThe version that ran it did not record the p-values behind its verdicts."
SEARCH_DESCRIPTION = "A search is tested only on fresh seeds. record.json has the errors of its selection."
BUNDLED_TABLE_STEMS = ("methods", "contrasts", "replication")


def export_bundle(experiment: Experiment) -> bytes:
    contents = load_result_contents(experiment)
    record = {
        "status": experiment.status,
        "conclusion": experiment.conclusion,
        "device": experiment.device,
        "versions": experiment.versions,
        "runs": contents.outcome.runs if contents else [],
        "decisions": dict(experiment.decisions.values_list("name", "digest")),
    }
    files = {"record.json": json.dumps(record, indent=1).encode()}
    readme_lines = [README_INTRODUCTION]
    if contents:
        result, is_complete = contents.result, contents.result.has_all_settings
        if result.methods:
            settings = [entry.model_dump(mode="json") for entry in result.settings]
            files["settings.json"] = json.dumps(settings, indent=1).encode()
            readme_lines.append(SETTINGS_DESCRIPTION if is_complete else PARTIAL_SETTINGS_DESCRIPTION)
        for stem, table in contents.list_tables().items():
            if stem in BUNDLED_TABLE_STEMS:
                files[f"{stem}.csv"] = export_csv(table.build())
                readme_lines.append(f"{stem}.csv: {table.title.lower()}.")
        if files.keys() & {"contrasts.csv", "replication.csv"}:
            readme_lines.append(VERDICTS_DESCRIPTION if is_complete else UNRECORDED_EVIDENCE_DESCRIPTION)
        if any(cell.search for cell in result.cells):
            readme_lines.append(SEARCH_DESCRIPTION)
    files["README.txt"] = "\n".join([*readme_lines, ""]).encode()
    spec_data = experiment.keys | {"name": build_renamed_spec(experiment).name}
    return build_experiment_archive(spec_data, experiment.read_uploads(), files)


def build_experiment_archive(
    spec_data: JsonObject, uploads: Mapping[str, bytes], extra_files: Mapping[str, bytes] = {}
) -> bytes:
    """Zip `spec_data` as TOML, with the `uploads` that it names and `extra_files`."""
    member_names = {name: _sanitize_upload_name(number, name) for number, name in enumerate(uploads, start=1)}
    spec_data = copy.deepcopy(spec_data)
    for task in (spec_data.get("task"), *spec_data.get("tasks", ())):
        if isinstance(task, dict) and task.get("reference") in member_names:
            task["reference"] = member_names[task["reference"]]
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(EXPERIMENT_FILENAME, tomli_w.dumps(spec_data))
        for name, data in extra_files.items():
            archive.writestr(name, data)
        for name, data in uploads.items():
            archive.writestr(member_names[name], data)
    return buffer.getvalue()


def _sanitize_upload_name(number: int, name: str) -> str:
    """Reduce the path `name` to a unique filename in the archive's root."""
    basename = name.replace("\\", "/").rsplit("/", 1)[-1]
    basename = re.sub(r"^upload-\d+-", "", basename)  # It may come from an earlier bundle.
    return f"upload-{number}-" + ".".join(map(slugify, basename[-100:].split("."))).rstrip(".")
