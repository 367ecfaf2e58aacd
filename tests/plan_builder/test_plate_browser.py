import re

from playwright.sync_api import expect

from apps.experiments.models import Experiment
from tests.support.browser import assert_page_accessible, wait_for_figures
from tests.support.plate_specs import (
    MARKUP_ALLOY_NAME,
    SMALL_PLATE_TASK,
    TINY_PLATE_TRAINING,
)


def test_plate_form_queues_mixture_with_library_alloy(page):
    page.goto("/thermal/materials/")
    for label, value in {
        "Name": MARKUP_ALLOY_NAME,
        "Density": "7850",
        "Heat capacity": "470",
        "Conductivity": "42",
    }.items():
        page.get_by_label(label).fill(value)
    page.get_by_role("button", name="Add to the library").click()
    expect(page.locator("#library")).to_contain_text(MARKUP_ALLOY_NAME)
    assert_page_accessible(page)

    page.goto("/thermal/new/")
    expect(page.locator("#estimate")).to_be_visible()
    for _ in range(5):
        page.get_by_label("Remove this alloy").first.click()
    page.get_by_label("Add an alloy from the library").select_option(label=MARKUP_ALLOY_NAME)
    for key in SMALL_PLATE_TASK.keys() - {"base"}:
        page.locator(f'[name="task.{key}"]').fill(str(SMALL_PLATE_TASK[key]))

    page.get_by_label("Density: high end").fill("2000")
    field_errors = page.locator(".field", has=page.get_by_label("Density: high end")).locator(".errorlist")
    expect(field_errors).to_contain_text("reversed")
    page.get_by_label("Density: high end").fill("9000")
    expect(field_errors).to_have_count(0)

    page.get_by_role("button", name="Learn power and speed too").click()
    page.get_by_label("Scan speed: high end").fill("20")
    page.get_by_role("button", name="Shorten the scan to 0.45 s").click()
    expect(page.locator("#beam-exit-notice")).to_be_hidden()

    page.locator(".rule-card", has_text="Uniform").drag_to(page.locator("#selected-bases"))
    expect(page.locator("#selected-bases .rule-card")).to_have_count(2)
    page.get_by_role("checkbox", name="Domain-informed").press("Space")
    expect(page.locator("#selected-bases .rule-card")).to_have_text(re.compile("Uniform"))
    page.get_by_label("Alpha, slider").press("ArrowRight")
    expect(page.locator("#flow-fraction")).to_have_text("35% of the points")
    wait_for_figures(page)
    expect(page.locator("#base-points .panel-title").first).to_contain_text("Uniform base")
    assert page.locator("figure.alloys .plot").first.evaluate("plot => plot._fullLayout._size.h") >= 20
    assert_page_accessible(page)

    page.get_by_text("Training", exact=False).and_(page.locator("summary")).click()
    page.get_by_label("Steps", exact=True).fill(str(TINY_PLATE_TRAINING["steps"]))
    page.wait_for_load_state("networkidle")
    page.get_by_role("button", name="Train", exact=True).click()
    page.wait_for_url(re.compile(r"/experiments/\d+/"))
    spec = Experiment.objects.get().spec
    assert (spec.mixture.alpha, spec.mixture.base, spec.material_names) == (
        (0.65,),
        ("uniform",),
        [MARKUP_ALLOY_NAME],
    )
    assert (spec.task.density, spec.task.speed, spec.task.duration) == ((3000, 9000), (5, 20), 0.45)


def test_plate_form_loads_file_applies_text_and_marks_invalid_cell(page):
    content = b'kind = "cfm"\ntask = "plate"\nmaterials = ["Copper", "SS 316L"]\nmixture = { search = true }'
    page.goto("/thermal/new/")
    page.locator("#load").set_input_files({"name": "a.toml", "mimeType": "text/plain", "buffer": content})
    expect(page.locator("#alloys tbody tr")).to_have_count(2)
    expect(page.get_by_label("Replication")).to_be_visible()

    page.get_by_text("The same settings as text").click()
    text = page.get_by_role("textbox", name="The experiment file")
    expect(text).to_have_value(re.compile("search = true"))
    text.fill("seeds = [8]\n" + text.input_value())
    page.get_by_role("button", name="Apply to the form").click()
    expect(page.get_by_label("Seeds")).to_have_value("8")

    cell = page.locator("#alloys td.conductivity").nth(1)
    cell.locator("input").fill("-3")
    page.get_by_role("button", name="Train", exact=True).click()
    expect(cell).to_contain_text("positive")
    expect(cell.locator("input")).to_be_focused()
    expect(cell.locator("input")).to_have_value("-3")
    assert_page_accessible(page)
