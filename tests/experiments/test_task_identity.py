import pytest

from apps.engine.spec.experiment_file import dump_experiment, parse_experiment
from apps.experiments import storage
from apps.experiments.models import Experiment
from apps.experiments.task_identity import identify_tasks
from tests.support.gallery_specs import build_upload_spec
from tests.support.plate_specs import STEEL_MATERIAL

pytestmark = pytest.mark.django_db
UPLOAD = b"x,u\n0,0\n2,4\n"


def identify_task(spec_data, upload=UPLOAD):
    experiment = Experiment.objects.create(keys=dump_experiment(parse_experiment(spec_data)))
    for name in experiment.spec.upload_names if upload else ():
        storage.write_file(storage.get_upload_path(experiment.pk, name), upload)
    (identity,) = identify_tasks(experiment).values()
    return identity


@pytest.mark.parametrize(
    ("overrides", "upload", "is_equal"),
    [
        ({"name": "rod", "reference": "copy.csv"}, UPLOAD, True),
        ({"equation": "u_xx=2", "paper": {"steps": 8}}, UPLOAD, True),
        ({}, UPLOAD + b"1,1\n", False),
        ({"reference_columns": {"x": "u", "u": "x"}}, UPLOAD, False),
        ({"reference_units": {"x": "mm"}}, UPLOAD, False),
        ({"reference_decimal": ","}, UPLOAD, False),
        ({"equation": "u_xx = 3"}, UPLOAD, False),
    ],
)
def test_identity_depends_only_on_content(overrides, upload, is_equal):
    original = identify_task(build_upload_spec("rod.csv"))
    assert (identify_task(build_upload_spec("rod.csv", **overrides), upload) == original) == is_equal


def test_missing_uploads_are_never_equal():
    first, second = (identify_task(build_upload_spec("rod.csv"), upload=None) for _ in range(2))
    assert first != second


def test_measurement_seed_changes_only_test_set():
    first, second = (
        identify_task(build_upload_spec("a.csv", paper={"measurement_seed": seed})) for seed in (1, 2)
    )
    assert first.digest == second.digest and first.test_set_digest != second.test_set_digest


def test_plate_test_set_depends_on_material_properties_only():
    def identify_plate(*materials):
        return identify_task({"kind": "cfm", "materials": materials})

    original = identify_plate("Copper", STEEL_MATERIAL)
    assert identify_plate({**STEEL_MATERIAL, "name": "4140"}, "Copper") == original
    changed = identify_plate("Copper", {**STEEL_MATERIAL, "density": 7000})
    assert changed.digest == original.digest and changed.test_set_digest != original.test_set_digest
