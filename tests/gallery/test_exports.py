import csv
import io
import json
import re
import zipfile

import meshio
import numpy as np
import pytest
import sympy
from django.urls import reverse
from safetensors import safe_open

from apps.engine.laser.plate_model import PlateModel
from apps.engine.problems.experiment_validation import parse_experiment_toml
from apps.engine.spec.experiment_file import dump_experiment
from apps.experiments.models import Experiment, Outcome
from apps.experiments.service import create_experiment
from apps.figures.heatmaps import PlotCoordinate
from apps.gallery.contents.artifacts import ExportTable, GridField
from apps.gallery.exports import build_export_response, fields, latex, list_export_options, tables
from pinnweb import load_model
from tests.support.experiment_specs import THREE_RULE_SEARCH_SPEC, TINY_TRAIN_SPEC
from tests.support.gallery_specs import (
    GALLERY_MIXTURE_SEARCH_SPEC,
    GALLERY_PLATE_REFERENCE_SPEC,
    INJECTION_TEXT,
    METHOD_COMPARISON_SPEC,
    PLATE_COMPARISON_SPEC,
    POISSON_1D_SPEC,
    POISSON_2D_SPEC,
    build_upload_spec,
)

pytestmark = pytest.mark.django_db


def download_export(experiment, filename):
    return build_export_response(experiment, filename).getvalue()


def parse_csv(data):
    return list(csv.DictReader(io.StringIO(data.decode("utf-8-sig"), newline="")))


def read_bundle(experiment):
    with zipfile.ZipFile(io.BytesIO(download_export(experiment, "bundle.zip"))) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def read_mesh(data, directory):
    (path := directory / "field.vtu").write_bytes(data)
    return meshio.read(path)


@pytest.mark.parametrize(
    ("spec_data", "groups"),
    [
        ({**THREE_RULE_SEARCH_SPEC, "replicate": 2}, "Rerun Tables Weights Fields"),
        (POISSON_1D_SPEC, "Rerun Tables Weights Fields"),
        ({"kind": "reference", "task": POISSON_1D_SPEC["task"], "probes": [{"x": 1}]}, "Rerun Tables Fields"),
        (METHOD_COMPARISON_SPEC, "Rerun Tables"),
        (GALLERY_MIXTURE_SEARCH_SPEC, "Rerun Tables Weights Fields"),
        (GALLERY_PLATE_REFERENCE_SPEC, "Rerun Tables Fields"),
    ],
)
def test_every_listed_export_downloads(authenticated_client, create_finished_experiment, spec_data, groups):
    experiment = create_finished_experiment(spec_data)
    Experiment.objects.update(title=INJECTION_TEXT)
    options = list_export_options(experiment)
    assert list(dict.fromkeys(option.group for option in options)) == groups.split()
    for filename in (name for option in options for name in option.files.values()):
        response = authenticated_client.get(reverse("gallery:export", args=[experiment.pk, filename]))
        assert response["Content-Disposition"].endswith(f'-{filename}"')
        assert len(response.getvalue()) > 40
    assert (
        authenticated_client.get(reverse("gallery:export", args=[experiment.pk, "bundle.csv"])).status_code
        == 404
    )


def test_search_tables_match_report(create_finished_experiment):
    experiment = create_finished_experiment({**THREE_RULE_SEARCH_SPEC, "probes": [{"x": 0.25, "y": 0.5}]})
    (run,), (row,) = experiment.outcome.runs, parse_csv(download_export(experiment, "runs.csv"))
    assert (float(row["error"]), float(row["baseline error"])) == (run["error"], run["baseline_error"])
    assert len(parse_csv(download_export(experiment, "plans.csv"))) == run["plans_screened"]
    finalists = experiment.outcome.result.searches[0].decision.finalists
    scores = [float(row["score"]) for row in parse_csv(download_export(experiment, "finalists.csv"))]
    assert scores == [finalist.score for finalist in finalists]
    (probe,) = parse_csv(download_export(experiment, "probes.csv"))
    assert (probe["x"], float(probe["value"])) == ("0.25", run["probes"][0])


def test_mixture_search_exports_shared_tables(create_finished_experiment):
    experiment = create_finished_experiment(GALLERY_MIXTURE_SEARCH_SPEC)
    (search,) = experiment.outcome.result.searches
    (replication,) = search.replications
    records = parse_csv(download_export(experiment, "replication.csv"))
    assert [float(record["error"]) for record in records] == replication.errors
    assert {(record["measure"], record["verdict"]) for record in records} == {
        ("rise_error", replication.verdict)
    }
    (seed_record,) = parse_csv(download_export(experiment, "seeds.csv"))
    assert float(seed_record["typical gain (%)"]) == replication.gain
    assert list(parse_csv(download_export(experiment, "mixtures.csv"))[0]) == [
        "seed",
        "mixture",
        "rise error",
    ]
    assert "pool depth (mm)" in parse_csv(download_export(experiment, "runs.csv"))[0]


def test_contrast_exports_test_search_only_on_fresh_seeds(create_finished_experiment):
    experiment = create_finished_experiment({**METHOD_COMPARISON_SPEC, "replicate": 2})
    contrast = experiment.outcome.result.baseline_contrasts["search"]
    table = download_export(experiment, "contrasts.csv")
    records = {record["basis"]: record for record in parse_csv(table)}
    assert list(records["fresh"])[9:12] == ["Wilcoxon p", "verdict", "corrected p"]
    assert records["fresh"]["verdict"] == contrast.verdict != "not tested"
    assert float(records["fresh"]["corrected p"]) == contrast.corrected_p
    assert float(records["fresh"]["typical 95% low"]) == contrast.typical_interval[0]
    for basis in ("final", "auxiliary"):
        assert (records[basis]["verdict"], records[basis]["corrected p"]) == ("not tested", "")
        assert "fresh seeds" in records[basis]["note"]
    headings = re.findall(r"\\toprule\n(.*)", download_export(experiment, "contrasts.tex").decode())
    assert any(re.search("verdict.*corrected p", heading) for heading in headings)
    bundle = read_bundle(experiment)
    assert bundle["contrasts.csv"] == table and b"only on fresh seeds" in bundle["README.txt"]


def test_unreplicated_search_is_exported_as_not_tested(create_finished_experiment):
    (record,) = parse_csv(download_export(create_finished_experiment(THREE_RULE_SEARCH_SPEC), "runs.csv"))
    assert record["verdict"] == "not tested"


def test_exports_report_failed_method_under_its_own_title(create_finished_experiment):
    diverging = {"label": "rad", "plan": ["uniform"], "training": {"learning_rate": 1e6}}
    experiment = create_finished_experiment(
        {**TINY_TRAIN_SPEC, "kind": "compare", "methods": ["standard", diverging]}
    )
    records = parse_csv(download_export(experiment, "methods.csv"))
    assert [(record["title"], record["status"]) for record in records] == [
        ("Standard PINN", "finished"),
        ("rad", "failed"),
    ]
    contrast = parse_csv(download_export(experiment, "contrasts.csv"))[0]
    assert (contrast["method title"], contrast["verdict"]) == ("rad", "failed")


def test_csv_escapes_formulas_but_not_numbers():
    texts = [INJECTION_TEXT, "+1", "-1", "@a", "\t=1", " =1", "two\nlines, one cell", "Ölbad"]
    records = parse_csv(tables.export_csv(ExportTable(["=name", "gain"], [[text, -1.5] for text in texts])))
    assert [row["'=name"] for row in records] == [f"'{text}" for text in texts[:6]] + texts[6:]
    assert {row["gain"] for row in records} == {"-1.5"}


def test_latex_escapes_special_characters():
    cells = [["\\input{a} & 50% _$#^~", -1.5e-7], ["[1] a--b\n\nα → c", None], ["*", 12345]]
    assert latex.export_latex(ExportTable(["name", "gain (%)"], cells)).decode().splitlines()[4:9] == [
        r"name & gain ({\%}) \\",
        r"\midrule",
        r"{\textbackslash}input{\{}a{\}} {\&} 50{\%} {\_}{\$}{\#}{\textasciicircum}{\textasciitilde}"
        r" & $-1.5\times10^{-7}$ \\",
        r"{}[1] a-{}-b {\ensuremath{\alpha}} {\textrightarrow} c & -- \\",
        r"{}* & $12345$ \\",
    ]


def parse_latex_parts(table):
    """Return the rows of each tabular as lists of cells, with the heading first."""
    bodies = re.findall(r"\\toprule(.*?)\\bottomrule", latex.export_latex(table).decode(), re.DOTALL)
    return [
        [line.removesuffix(r" \\").split(" & ") for line in body.splitlines() if line.endswith(r" \\")]
        for body in bodies
    ]


def test_wide_latex_table_is_split_and_repeats_its_key_columns():
    headings = [f"m{index}" for index in range(12)]
    table = ExportTable(["task", "seed", *headings], [["ring", seed, *[1.234e-5] * 12] for seed in (1, 2)])
    parts = parse_latex_parts(table)
    assert [heading for part in parts for heading in part[0][2:]] == headings
    for part in parts:
        assert [row[:2] for row in part] == [["task", "seed"], ["ring", "$1$"], ["ring", "$2$"]]
        assert len(part[0]) <= 7  # Six such numbers beside the keys overflow an article's line.


def test_split_latex_table_numbers_rows_that_have_no_key():
    parts = parse_latex_parts(ExportTable([f"m{index}" for index in range(12)], [[1.234e-5] * 12] * 2))
    assert len(parts) > 1
    assert all([row[0] for row in part] == ["row", "$1$", "$2$"] for part in parts)


@pytest.mark.parametrize("text", ["uniform then rad " * 9, "W" * 200, "a_b" * 60])
def test_latex_wraps_long_text(text):
    (((_, _), (cell, _)),) = parse_latex_parts(ExportTable(["plan", "error"], [[text, 0.5]]))
    assert float(re.match(r"\\parbox\[t\]\{([\d.]+)em\}", cell)[1]) <= 28
    assert (r"\allowbreak" in cell) == (" " not in text)


def test_latex_page_height_includes_wrapped_lines():
    assert b"longtable" not in latex.export_latex(ExportTable(["plan"], [["rad"]] * 30))
    assert b"booktabs,longtable" in latex.export_latex(ExportTable(["plan"], [["rad " * 30]] * 30))


def test_per_task_table_has_each_mean_with_its_deviation(create_finished_experiment):
    experiment = create_finished_experiment(
        {**TINY_TRAIN_SPEC, "kind": "compare", "methods": ["standard", "rad"], "seeds": [1, 2]}
    )
    errors = [run["error"] for run in experiment.outcome.runs if run["method"] == "rad"]
    mean, deviation = np.mean(errors), np.std(errors, ddof=1)
    (row,) = parse_csv(download_export(experiment, "tasks.csv"))
    assert list(row)[:4] == ["task", "measure", "standard error", "rad error"]
    assert float(row["rad deviation"]) == pytest.approx(deviation)
    for filename in ("tasks.tex", "methods.tex"):
        assert rf"${mean:.4g}\pm{deviation:.2g}$" in download_export(experiment, filename).decode()


def test_field_exports_match_coordinates(create_finished_experiment, tmp_path):
    experiment = create_finished_experiment(POISSON_2D_SPEC)
    header, *lines = download_export(experiment, "field-seed-29.csv").decode("utf-8-sig").splitlines()
    assert header == "x,y,prediction (K),reference (K),deviation (K)"
    x, y, prediction, reference, deviation = np.loadtxt(lines, delimiter=",").T
    np.testing.assert_allclose(reference, x + 10 * y, atol=1e-12)
    np.testing.assert_allclose(deviation, prediction - reference, atol=1e-12)
    mesh = read_mesh(download_export(experiment, "field-seed-29.vtu"), tmp_path)
    np.testing.assert_allclose(mesh.point_data["reference"], mesh.points @ [1, 10, 0], atol=1e-12)
    corners = mesh.points[mesh.cells_dict["quad"]]
    areas = np.cross(corners[:, 2] - corners[:, 0], corners[:, 3] - corners[:, 1])[:, 2] / 2
    assert areas.min() > 0 and areas.sum() == pytest.approx(2)


def test_field_csv_keeps_all_rows_across_chunks():
    x = np.arange(2 * fields.CSV_CHUNK_ROW_COUNT + 1.0)
    records = parse_csv(fields.export_csv(GridField((PlotCoordinate("x", x),), {"reference": -x}, "u", "")))
    assert [(float(row["x"]), float(row["reference"])) for row in records] == list(zip(x, -x, strict=True))


def test_vtk_volume_has_one_array_per_time(tmp_path):
    nodes = {"x": [0.0, 1, 2], "y": [0.0, 3], "z": [0.0, 1, 2, 5], "t": [0.0, 0.5]}
    x, y, z, t = np.meshgrid(*nodes.values(), indexing="ij")
    axes = tuple(PlotCoordinate(name, np.array(values)) for name, values in nodes.items())
    mesh = read_mesh(
        fields.export_vtk(GridField(axes, {"reference": x + 10 * y + 100 * z + t}, "u", "")), tmp_path
    )
    np.testing.assert_allclose(mesh.point_data["reference t=0.5"], mesh.points @ [1, 10, 100] + 0.5)
    corners = mesh.points[mesh.cells_dict["hexahedron"]]
    assert np.linalg.det(corners[:, [1, 3, 4]] - corners[:, :1]).sum() == pytest.approx(2 * 3 * 5)


def test_plate_section_export_follows_beam_track(create_finished_experiment, tmp_path):
    experiment = create_finished_experiment(PLATE_COMPARISON_SPEC)
    section = next(option for option in list_export_options(experiment) if "section" in option.title)
    mesh = read_mesh(download_export(experiment, section.files["VTK"]), tmp_path)
    hottest = mesh.points[mesh.point_data["reference t=0.3"].argmax()]
    np.testing.assert_allclose(hottest, [3 + 10 * 0.3, 3, 3], atol=0.5)
    report = experiment.outcome.result.details
    model = PlateModel(experiment.outcome.read_record(report.trainings[0].model_file))
    expected = model.predict_temperature(
        np.insert(mesh.points, 3, 0.3, axis=1), report.materials[0].parameters
    )
    np.testing.assert_allclose(mesh.point_data["prediction t=0.3"], expected, rtol=1e-5)


@pytest.mark.parametrize("recipe", ["paper", "accurate"])
def test_safetensors_metadata_reproduces_prediction(create_finished_experiment, tmp_path, recipe):
    training = {**TINY_TRAIN_SPEC["training"], "finish": False}
    experiment = create_finished_experiment(
        {**TINY_TRAIN_SPEC, "recipe": recipe, "training": training, "probes": [{"x": 0.3, "y": 0.6}]}
    )
    (path := tmp_path / "weights").write_bytes(download_export(experiment, "weights-seed-29.safetensors"))
    with safe_open(path, "numpy") as file:
        metadata, point = file.metadata(), {"x": 0.3, "y": 0.6}
        activations = np.array(
            [sympy.sympify(text).subs(point) for text in json.loads(metadata["features"])], float
        )
        for index, activation in enumerate(json.loads(metadata["activations"])):
            activations = np.append(activations, 1) @ file.get_tensor(f"layer.{index}")
            activations = np.tanh(activations) if activation == "tanh" else activations
    value = sympy.sympify(metadata["solution"]).subs({**point, "_output": activations[0]})
    assert float(value) == pytest.approx(experiment.outcome.runs[0]["probes"][0], rel=1e-4)
    assert load_model(path).predict(**point) == pytest.approx(float(value), rel=1e-4)


def test_bundle_reproduces_experiment_with_upload(create_finished_experiment):
    name = "../exports/My rod.csv"
    upload = "x,u\n" + "".join(f"{x},{x * x}\n" for x in np.linspace(0, 2, 2001))
    original = create_finished_experiment(build_upload_spec(name), uploads={name: upload.encode()})
    with zipfile.ZipFile(io.BytesIO(download_export(original, "bundle.zip"))) as bundle:
        assert not any("/" in member for member in bundle.namelist())
        spec = parse_experiment_toml(bundle.read("experiment.toml"))
        rerun = create_finished_experiment(
            dump_experiment(spec), uploads={name: bundle.read(name) for name in spec.upload_names}
        )
        assert rerun.outcome.runs == json.loads(bundle.read("record.json"))["runs"] == original.outcome.runs


def test_bundle_states_resolved_settings(create_finished_experiment):
    bundle = read_bundle(create_finished_experiment(THREE_RULE_SEARCH_SPEC))
    (settings,) = json.loads(bundle["settings.json"])
    assert b"optimizer" not in bundle["experiment.toml"]
    assert settings["training"]["phases"][0]["optimizer"] == "adam"
    assert (settings["search"]["guard_threshold"], settings["search"]["weights"]) == (5, [0.5])
    assert b"every setting" in bundle["README.txt"]


def test_bundle_readme_lists_only_recorded_settings(create_finished_experiment, user):
    finished = create_finished_experiment(TINY_TRAIN_SPEC)
    report = finished.outcome.result.to_api_report()
    format_1_report = {key: report[key] for key in ("kind", "task", "training", "runs")}
    Outcome.objects.update(report=format_1_report)
    readme = read_bundle(Experiment.objects.get())["README.txt"]
    assert b"settings.json" in readme and b"every setting" not in readme

    bundle = read_bundle(create_experiment(finished.spec, {}, owner=user))
    assert "settings.json" not in bundle and b"settings.json" not in bundle["README.txt"]
