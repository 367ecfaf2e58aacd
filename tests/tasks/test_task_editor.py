import tracemalloc
from datetime import timedelta

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.urls import reverse
from django.utils import timezone
from playwright.sync_api import expect

from apps.engine.problems.parsing import parse_problem
from apps.engine.spec.builtin_tasks import BUILTIN_TASKS
from apps.experiments.models import Experiment
from apps.tasks.forms import TaskForm
from apps.tasks.models import ReferenceFile, SavedTask
from apps.tasks.preview_figure import build_preview_figure
from tests.support.browser import assert_page_accessible, wait_for_figures
from tests.support.form_data import build_task_post_data
from tests.support.plate_specs import decode_typed_array
from tests.support.task_builders import (
    SPACE_TIME_DOMAIN,
    UNIT_CUBE,
    UNIT_INTERVAL,
    UNIT_SQUARE,
    UNIT_TIME_INTERVAL,
    build_equation_task,
)

pytestmark = pytest.mark.django_db
ROD_TASK = build_equation_task("u_xx = k", UNIT_INTERVAL, "boundary: u = 0", constants={"k": 2}, name="Rod")
CSV_TEXT = "Rod, measured\nposition;Messwert;Fehler\n" + "".join(f"0,{n};{n};1\n" for n in range(10))


def upload_csv(client, text):
    files = {"upload": SimpleUploadedFile("rod.csv", text.encode())}
    return client.post(reverse("problems:upload"), files).json()


def test_task_round_trips_through_form():
    task_data = {"constants": {"k": [5, "10 pi"], "g(u)": "u^3"}, "units": {"k": "W/(m K)", "u": "K"}}
    parametric_task = build_equation_task(
        "u_tt = k u_xx - g(u)",
        SPACE_TIME_DOMAIN,
        "t = 0: u = 0",
        "t = 0: u_t = 1",
        "boundary: u = 0",
        **task_data,
    )
    for task in (parametric_task, *(builtin.task for builtin in BUILTIN_TASKS.values())):
        round_tripped = TaskForm(build_task_post_data(task)).task
        assert (parse_problem(round_tripped), round_tripped.paper) == (parse_problem(task), task.paper)


def test_rejected_form_assigns_errors_and_preserves_escaped_input(authenticated_client):
    values = build_task_post_data(ROD_TASK, **{"on-x-high": "u = <b>1", "constants": "k = 2\nh 5"})
    response = authenticated_client.post(reverse("problems:new"), values)
    assert set(response.context["form"].errors_by_location) == {"on-x-high", "constants"}
    assert b"u = &lt;b&gt;1</textarea>" in response.content
    assert b"<b>" not in response.content
    assert not SavedTask.objects.exists()


@pytest.mark.parametrize(
    ("changes", "location"),
    [
        ({"name": ""}, "name"),
        ({"name": "ROD"}, "name"),
        ({"name": "Burgers"}, "name"),
        ({"name": "n" * 300}, "name"),
        ({"x": False}, "domain"),
        ({"x-high": "0,5"}, "domain"),
        ({"boundary": "", "on-x-low": "0"}, "on-x-high"),
        ({"boundary": "u = 0\n" * 30}, "conditions"),
        ({"constants": "k = 1\nk = 2"}, "constants"),
        ({"equation": "u_xx = 1\0"}, "equation"),
        ({"file": "7"}, "file"),
    ],
)
def test_invalid_input_is_reported_at_its_location(authenticated_client, changes, location):
    authenticated_client.post(reverse("problems:new"), build_task_post_data(ROD_TASK))
    response = authenticated_client.post(
        reverse("problems:new"), build_task_post_data(ROD_TASK, **{"name": "Other", **changes})
    )
    assert list(response.context["form"].errors_by_location) == [location]
    assert SavedTask.objects.count() == 1


def test_non_owner_can_clone_but_not_edit_or_delete_task(authenticated_client, django_user_model):
    authenticated_client.post(reverse("problems:new"), build_task_post_data(ROD_TASK))
    saved_task = SavedTask.objects.get()
    authenticated_client.post(
        saved_task.get_absolute_url(), build_task_post_data(ROD_TASK, equation="u_xx = 2 k")
    )
    authenticated_client.force_login(django_user_model.objects.create_user("other"))
    assert (
        authenticated_client.post(saved_task.get_absolute_url(), build_task_post_data(ROD_TASK)).status_code
        == 403
    )
    assert authenticated_client.post(reverse("problems:delete", args=[saved_task.pk])).status_code == 403
    assert SavedTask.objects.get().task.equation == "u_xx = 2 k"
    clone = authenticated_client.get(saved_task.get_absolute_url(), follow=True).context["form"].task
    assert (clone.name, clone.equation) == ("Rod (copy)", "u_xx = 2 k")
    assert b"Rod" in authenticated_client.get(reverse("problems:index")).content


def test_upload_rejects_unreadable_file_and_deletes_expired_files(authenticated_client):
    assert "No row of numbers" in upload_csv(authenticated_client, "hello")["error"]
    used_id, _ = (upload_csv(authenticated_client, CSV_TEXT)["id"] for _ in range(2))
    authenticated_client.post(
        reverse("problems:new"),
        build_task_post_data(ROD_TASK, file=used_id, **{"column-x": "position", "column-u": "Messwert"}),
    )
    ReferenceFile.objects.update(last_used=timezone.now() - timedelta(days=8))
    new_id = upload_csv(authenticated_client, CSV_TEXT)["id"]
    assert {str(file.pk) for file in ReferenceFile.objects.all()} == {used_id, new_id}
    assert SavedTask.objects.get().read_uploads() == {"rod.csv": CSV_TEXT.encode()}


def test_preview_figure_depends_on_column_mapping_and_equation(authenticated_client):
    file = upload_csv(authenticated_client, CSV_TEXT)["id"]

    def get_panel_maxima(**changes):
        values = build_task_post_data(
            ROD_TASK,
            file=file,
            **{"column-x": "position", "column-u": "Messwert", "file-unit-u": "1", **changes},
        )
        url = authenticated_client.post(reverse("problems:preview"), values).context["preview"].figure_url
        return [
            decode_typed_array(panel["data"][0]["y"]).max()
            for panel in authenticated_client.get(url).json()["panels"]
        ]

    assert get_panel_maxima() == [9, 2]
    assert get_panel_maxima(equation="u_xx = 3 k") == [9, 6]
    assert get_panel_maxima(**{"column-u": "Fehler"}) == [1, 2]
    assert get_panel_maxima(**{"x-high": "0.5"}) == [5, 2]


@pytest.mark.django_db(transaction=True)
def test_editor_saves_and_queues_task_with_reference_file(page):
    page.goto(reverse("problems:new"))
    page.get_by_label("Name").fill("Rod")
    page.get_by_label("t", exact=True).uncheck()
    expect(page.locator("#id_on-t-low")).to_be_hidden()
    for field, text in {"x-low": "0", "x-high": "1", "boundary": "0"}.items():
        page.fill(f"#id_{field}", text)
    page.fill("#id_equation", "−uxx = 0")
    expect(page.locator("#errors-equation")).to_contain_text('Did you mean "u_xx"?')
    expect(page.locator("#errors-equation mark")).to_have_text("uxx")

    page.fill("#id_equation", "−u_xx = 0")
    page.get_by_label("Exact solution").fill("sin(πx)")
    page.get_by_role("button", name="Derive the forcing").click()
    expect(page.locator(".forcing annotation")).to_contain_text(r"f = \pi^{2} \sin")
    expect(page.locator("#task-status")).to_have_text("Passes every check")

    page.set_input_files("#upload", {"name": "rod.csv", "mimeType": "text/csv", "buffer": CSV_TEXT.encode()})
    expect(page.locator("#errors-file")).to_contain_text("which column holds x")
    page.get_by_label("Column for x").select_option("position")
    page.get_by_label("Column for u").select_option("Messwert")
    expect(page.locator("#task-preview")).to_contain_text("rod.csv, with 10 points")
    wait_for_figures(page)
    expect(page.locator(".katex-error")).to_have_count(0)
    assert_page_accessible(page)

    page.get_by_role("button", name="Save and train").click()
    page.locator("#run").click()
    page.wait_for_url(lambda url: "saved_task" not in url)
    experiment = Experiment.objects.get()
    assert experiment.spec.task.reference_columns == {"x": "position", "u": "Messwert"}
    assert experiment.read_uploads() == {"rod.csv": CSV_TEXT.encode()}


def parse_constants(text):
    form = TaskForm(build_task_post_data(ROD_TASK, constants=f"k = 2\nm = 3\nq0 = 100\n{text}"))
    return form, form.task


@pytest.mark.parametrize(
    ("text", "low", "high", "unit"),
    [
        ("[1, 5] * 1e4", 1e4, 5e4, ""),
        ("[1, 5]e4", 1e4, 5e4, ""),
        ("[1, 5] × 10^4 W/m^2", 1e4, 5e4, "W/m^2"),
        ("[1, 5] x 10⁻³ m²/s", 1e-3, 5e-3, "m²/s"),
        ("1e4 [1, 5]", 1e4, 5e4, ""),
        ("[2, 3]^2 × (1 + 1)", 8, 18, ""),
        ("[1, 5]/1000", 1e-3, 5e-3, ""),
        ("[1, 2 + 3] q0 W/(m K)", 100, 500, "W/(m K)"),
        ("[20, 80] + 273.15 K", 293.15, 353.15, "K"),
        ("[0, max(k, m)] 1/s", 0, 3, "1/s"),
        ("[1, 5] [m]", 1, 5, "m"),
        ("[1, 5] wt%", 1, 5, "wt%"),
        ("[1, 5] -", 1, 5, "-"),
    ],
)
def test_range_arithmetic_applies_to_both_bounds(text, low, high, unit):
    _, parsed_task = parse_constants(f"q = {text}")
    axis = parse_problem(parsed_task).axes[-1]
    assert (axis.low, axis.high, axis.unit) == (pytest.approx(low), pytest.approx(high), unit)
    assert TaskForm(build_task_post_data(parsed_task)).task == parsed_task


@pytest.mark.parametrize(
    ("text", "expected_text"), [("[1, 5] m", "[1, 5]*m"), ("[1, 5] W * 1e4", "factor first")]
)
def test_ambiguous_range_unit_is_rejected(text, expected_text):
    form, _ = parse_constants(f"q = {text}")
    assert expected_text in form.errors_by_location["constants"][0]


def test_empty_form_has_no_initial_values(authenticated_client):
    form = authenticated_client.get(reverse("problems:new")).context["form"]
    assert {field.name for field in form.visible_fields() if field.value()} == {"x", "t"}
    assert not form.errors_by_location
    assert TaskForm.from_task(ROD_TASK).data["y-high"] == ""


SLAB_TASK = build_equation_task(
    "u_t = u_xx", SPACE_TIME_DOMAIN, "t = 0: 300", "x = 0: u_n = 1", "x = 1: 300", name="Slab"
)


@pytest.mark.parametrize(
    ("changes", "fields"),
    [
        ({"on-x-high": ""}, ["on-x-high"]),
        ({"on-t-low": ""}, ["on-t-low"]),
        ({"equation": "u_tt = u_xx", "on-x-low": ""}, ["on-x-low", "on-t-low"]),
        ({"equation": "u_t + u_x = 0", "on-x-low": ""}, ["on-x-low"]),
    ],
)
def test_missing_condition_is_reported_at_face_field(authenticated_client, changes, fields):
    errors = (
        authenticated_client.post(reverse("problems:new"), build_task_post_data(SLAB_TASK, **changes))
        .context["form"]
        .errors_by_location
    )
    assert list(errors) == fields
    assert all(errors[field][0].startswith("A condition is missing") for field in fields)


@pytest.mark.parametrize(
    ("changes", "field", "expected_text"),
    [
        ({"domain": {"x": [0, 1], "t": [0, "2 h"]}}, "domain", "Is h a unit"),
        ({"equation": "u_t = e^-h t u_xx"}, "equation", "extent of the exponent"),
        ({"constants": {"h": 1, "q": "Δh"}}, "constants", "Laplacian"),
    ],
)
def test_editor_opens_ambiguous_saved_task_with_error(
    authenticated_client, user, changes, field, expected_text
):
    task_data = SLAB_TASK.model_dump(mode="json") | {"constants": {"h": 800}} | changes
    saved_task = SavedTask.objects.create(name="Slab", keys=task_data, owner=user)
    form = authenticated_client.get(saved_task.get_absolute_url()).context["form"]
    assert expected_text in form.errors_by_location[field][0]
    assert [form[name].value() for name in ("on-t-low", "on-x-low")] == ["300", "u_n = 1"]
    for url in (reverse("problems:index"), f"{reverse('plans:new')}?saved_task={saved_task.pk}"):
        assert b"Slab" in authenticated_client.get(url).content


def build_step_sum(axes, count):
    return " + ".join(f"step({axis} - {(n + 0.4) / count:.3f})" for axis in axes for n in range(count))


@pytest.mark.parametrize(
    ("left_side", "domain", "source"),
    [
        ("u_t", UNIT_CUBE | UNIT_TIME_INTERVAL, build_step_sum("xyz", 10)),
        ("0", UNIT_CUBE, build_step_sum("xyz", 30)),
        ("u_t", UNIT_SQUARE | UNIT_TIME_INTERVAL, "mod(x, 0.026) + mod(y, 0.026)"),
        (
            "u_t",
            UNIT_SQUARE | UNIT_TIME_INTERVAL,
            build_step_sum("xy", 12) + "".join(f"+sin({n}x+y)u" for n in range(100)),
        ),
    ],
    ids=["transient-box", "steady-box", "plane", "many-terms"],
)
def test_preview_figure_uses_bounded_memory(left_side, domain, source):
    conditions = ["boundary: 0", "t = 0: 0"] if "t" in domain else ["boundary: 0"]
    problem = parse_problem(
        build_equation_task(f"{left_side} = lap(u) + q", domain, *conditions, constants={"q": source})
    )
    tracemalloc.start()
    try:
        figure = build_preview_figure(problem, None)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 100e6
    assert "too much time or memory" in figure["note"]
    assert len(figure["panels"]) == 1


@pytest.mark.django_db(transaction=True)
def test_editor_focuses_field_of_missing_condition(page):
    page.goto(reverse("problems:new"))
    expect(page.locator("#task .errorlist li")).to_have_count(0)
    values = {"name": "Wall", "equation": "ρ u_t = ∇·(k∇u) + q̇ (x < 0.5)", "on-x-low": "k u_n = q''"}
    values |= {
        "constants": "ρ = 7800 kg/m^3\nk = 15 W/(m·°C)\nq'' = [1, 5]e4 W/m²\nq̇ = mod(t, 2)\nT_∞ = 293.15"
    }
    values |= {"x-low": "0", "x-high": "1", "t-low": "0", "t-high": "9", "on-t-low": "T_∞"}
    for name, text in values.items():
        page.fill(f"#id_{name}", text)
    page.get_by_role("button", name="Save and train").click()
    expect(page.get_by_label("x = 1", exact=True)).to_be_focused()
    expect(page.locator("#errors-on-x-high")).to_have_text("A condition is missing on x = 1.")
    page.keyboard.type("293.15")
    expect(page.locator("#task-status")).to_have_text("Passes every check")
    expect(page.locator(".katex-error")).to_have_count(0)
