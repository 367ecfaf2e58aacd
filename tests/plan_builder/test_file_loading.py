"""Loading experiment files, as they are downloaded, zipped, or saved by editors."""

import io
import json
import tomllib
import zipfile

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.urls import reverse

from apps.engine.datafiles import experiment_archive
from apps.engine.problems.experiment_validation import parse_experiment_toml, validate_experiment
from apps.engine.spec.experiment_file import dump_experiment_toml
from apps.experiments import service
from apps.experiments.models import Experiment
from apps.plan_builder import attachments
from apps.tasks.models import ReferenceFile, SavedTask
from tests.support.experiment_specs import LINEAR_1D_TASK, TINY_TRAIN_SPEC
from tests.support.form_data import (
    REFERENCE_CSV_BYTES,
    FormControlParser,
    build_post_data,
    parse_loaded_values,
)

pytestmark = pytest.mark.django_db
SPEC_WITH_DATA = {"kind": "train", "task": {**LINEAR_1D_TASK, "reference": "data/line.csv"}}
TOML_WITH_DATA = dump_experiment_toml(validate_experiment(SPEC_WITH_DATA))


def build_zip(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def load_file(client, content):
    return client.post(reverse("plans:load"), {"file": SimpleUploadedFile("experiment", content)})


def submit_loaded_file(client, content):
    reply = client.post(reverse("plans:submit"), load_file(client, content).json()["values"]).json()
    assert "errors" not in reply
    return Experiment.objects.latest("pk")


def test_downloaded_zip_and_bundle_load_with_reference_data(authenticated_client):
    fields = build_post_data(SPEC_WITH_DATA, uploads=SimpleUploadedFile("line.csv", REFERENCE_CSV_BYTES))
    first = submit_loaded_file(
        authenticated_client, authenticated_client.post(reverse("plans:download"), fields).content
    )
    bundle = authenticated_client.get(reverse("gallery:export", args=[first.pk, "bundle.zip"])).getvalue()
    second = submit_loaded_file(authenticated_client, bundle)
    assert second.keys == first.keys
    assert second.read_uploads() == first.read_uploads() == {"upload-1-line.csv": REFERENCE_CSV_BYTES}


@pytest.mark.parametrize(
    "members",
    [
        {
            "run/a.toml": TOML_WITH_DATA,
            "run/data/line.csv": REFERENCE_CSV_BYTES,
            "__MACOSX/run/._a.toml": b"\0\5",
        },
        {"A.TOML": TOML_WITH_DATA.encode("utf-16"), "data\\line.csv": REFERENCE_CSV_BYTES},
    ],
    ids=["macos", "windows"],
)
def test_zip_from_file_manager_loads(authenticated_client, members):
    assert submit_loaded_file(authenticated_client, build_zip(members)).read_uploads() == {
        "data/line.csv": REFERENCE_CSV_BYTES
    }
    upload = SimpleUploadedFile("a.zip", build_zip(members))
    reply = authenticated_client.post("/api/experiments/from-file", {"file": upload}).json()
    assert Experiment.objects.get(pk=reply["id"]).read_uploads() == {"data/line.csv": REFERENCE_CSV_BYTES}


@pytest.mark.parametrize(
    ("content", "expected_cause"),
    [
        (build_zip({"notes.txt": ""}), "this one holds 0"),
        (build_zip({"a.toml": "", "b.toml": ""}), "this one holds 2"),
        (build_zip({"a.toml": " " * 1_000_001}), "The limit is 1,000,000"),
        (build_zip({"a.toml": TOML_WITH_DATA, "data/line.csv": "0" * 100_001}), "at most 100,000 bytes"),
        (build_zip({"a.toml": TOML_WITH_DATA})[:60], "cannot be read"),
        (bytes(range(256)), "not valid TOML"),
    ],
    ids=["no-toml", "two-tomls", "large-toml", "large-data", "truncated", "binary"],
)
def test_load_error_states_cause(authenticated_client, monkeypatch, content, expected_cause):
    monkeypatch.setattr(experiment_archive, "MAX_EXTRACTED_BYTES", 100_000)
    assert expected_cause in load_file(authenticated_client, content).json()["errors"]["__all__"][0]


@pytest.mark.parametrize(
    ("encoding", "name"),
    [
        ("utf-8", "ΔT"),
        ("utf-8-sig", "ν = 0.01"),
        ("utf-16", "Wärme λ"),
        ("utf-16-be", "25 °C"),
        ("cp1252", "5 µm"),
        ("cp1252", "Öl – 25 °C"),
    ],
)
def test_load_decodes_common_text_encodings(authenticated_client, encoding, name):
    content = f'name = "{name}"\r\nkind = "train"\r\ntask = "heat"\r\n'.encode(encoding)
    assert (
        parse_experiment_toml(content).name
        == parse_loaded_values(load_file(authenticated_client, content)).name
        == name
    )
    reply = authenticated_client.post(
        "/api/experiments/from-file", {"file": SimpleUploadedFile("a.toml", content)}
    )
    assert reply.json()["title"] == name


@pytest.mark.parametrize(
    ("probe_count", "is_zipped"), [(4000, False), (10_000, False), (4000, True), (0, False)]
)
def test_plate_file_redirects_to_short_url(authenticated_client, probe_count, is_zipped):
    probes = [{"x": index / 333, "y": 5, "z": 6, "t": 0.5} for index in range(probe_count)]
    spec = validate_experiment({"kind": "cfm", "task": "plate", "probes": probes})
    content = dump_experiment_toml(spec).encode()
    url = load_file(authenticated_client, build_zip({"a.toml": content}) if is_zipped else content).json()[
        "url"
    ]
    assert len(url) < 100
    fields = FormControlParser(authenticated_client.get(url)).values
    assert parse_experiment_toml(authenticated_client.post("/thermal/new/download/", fields).content) == spec


def test_attach_stores_file_under_upload_name(authenticated_client, monkeypatch):
    def attach_file(file_name):
        fields = {
            "upload_names": ["data/a.csv", "b.csv"],
            "uploads": SimpleUploadedFile(file_name, REFERENCE_CSV_BYTES),
        }
        return authenticated_client.post(reverse("plans:attach"), fields).json()

    assert attach_file("a.csv") == {"attachments": {"data/a.csv": str(ReferenceFile.objects.get().pk)}}
    assert attach_file("c.csv") == {"errors": {"__all__": ["No selected file is named data/a.csv or b.csv."]}}
    monkeypatch.setattr(attachments, "MAX_UPLOAD_BYTES", 10)
    assert attach_file("b.csv") == {"errors": {"__all__": ["b.csv holds more than 10 bytes."]}}


def test_apply_returns_changed_fields_and_saved_task_file(authenticated_client):
    file = ReferenceFile.store_upload("data/line.csv", REFERENCE_CSV_BYTES)
    task = SavedTask.objects.create(name="Line", keys=SPEC_WITH_DATA["task"], file=file)
    fields = {
        "original_text": TOML_WITH_DATA,
        "edited_text": "seeds = [4]\n" + TOML_WITH_DATA.replace("u_xx = 0", "2 u_xx = 0"),
        "tasks": json.dumps([{"saved": task.pk}]),
    }
    reply = authenticated_client.post(reverse("plans:apply"), fields).json()
    assert set(reply["values"]) == {"seeds", "tasks"}
    assert reply["attachments"] == {"data/line.csv": str(file.pk)}


@pytest.mark.parametrize(
    "spec_data", [TINY_TRAIN_SPEC, {**TINY_TRAIN_SPEC, "name": "Old"}, {"kind": "cfm", "task": "plate"}]
)
def test_renamed_title_propagates_to_clone_bundle_and_file(authenticated_client, user, spec_data):
    experiment = service.create_experiment(validate_experiment(spec_data), {}, owner=user)

    def get_names():
        clone_form = authenticated_client.get("/", {"from": experiment.pk}, follow=True).context["form"]
        bundle = authenticated_client.get(
            reverse("gallery:export", args=[experiment.pk, "bundle.zip"])
        ).getvalue()
        file_text = authenticated_client.get(f"/api/experiments/{experiment.pk}/experiment.toml").text
        page_text = authenticated_client.get(experiment.get_absolute_url()).context["experiment_toml"]
        return {
            clone_form["name"].value(),
            experiment_archive.read_experiment_file(io.BytesIO(bundle))[0].name,
            *(tomllib.loads(text).get("name", "") for text in (file_text, page_text)),
        }

    assert get_names() == {spec_data.get("name", "")}
    Experiment.objects.update(title="New")
    assert get_names() == {"New"}
    assert Experiment.objects.get().keys == experiment.keys
