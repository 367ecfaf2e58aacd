"""Browser tests from the equation form to the result pages."""

import json
import re
import tomllib

from playwright.sync_api import expect

from apps.experiments.models import Experiment, LiveView
from tests.support.browser import assert_page_accessible, wait_for_figures
from tests.support.experiment_specs import TINY_SEARCH_SPEC, TINY_TRAIN_SPEC, TINY_TRAINING

RUN_TIMEOUT_MS = 150_000


def open_form(page, kind, url="/"):
    page.goto(url)
    page.get_by_role("radio", name=kind).check()
    page.get_by_role("radio", name="Paper").check()
    page.get_by_text("A blank field takes").click()
    for key, value in TINY_TRAINING.items():
        page.locator(f'[name="training.{key}"]').fill(str(value))


def get_rule_card(page, rule):
    return page.locator(f'#palette [data-rule="{rule}"]')


def get_drop_zone(page, stage):
    return page.locator(".drop-zone").nth(stage - 1)


def drag_card(page, source, target):
    source.hover()
    page.mouse.down()
    for offset in range(3):
        target.hover(position={"x": 30 + offset, "y": target.bounding_box()["height"] - 8}, force=True)
        page.wait_for_timeout(60)
    page.mouse.up()


def read_plan(page):
    return json.loads(page.locator("[name=plan]").input_value())


def evaluate_on_plots(figure, expression):
    return figure.locator(".plot").evaluate_all(f"plots => plots.map(plot => {expression})")


def test_search_is_submitted_run_by_worker_and_plotted(page, worker):
    open_form(page, "Auto-search")
    page.get_by_role("radio", name="Edge Strip", exact=True).check()
    expect(page.locator("#plan-count")).to_have_text("140 plans")
    page.get_by_label("Budget").fill("lots")
    page.get_by_role("button", name="Search", exact=True).click()
    expect(page.locator(".field:has([name=budget]) .errorlist")).to_have_text("Enter a whole number.")
    expect(page.get_by_label("Budget")).to_have_value("lots")
    assert not Experiment.objects.exists()
    assert_page_accessible(page)

    page.get_by_label("Budget").fill("20")
    page.get_by_label("Replication").fill("2")
    expect(page.locator("#plan-count")).to_have_text("20 plans")
    page.get_by_role("button", name="Search", exact=True).click()
    expect(page.locator("#status")).to_have_text("Done", timeout=RUN_TIMEOUT_MS)
    wait_for_figures(page)

    experiment = Experiment.objects.get()
    assert experiment.tasks == ["edge-strip"]
    expect(page.locator(".conclusion")).to_have_text(experiment.conclusion)
    assert evaluate_on_plots(page.locator("#solution"), "plot.data[0].type") == ["heatmap"] * 4
    assert all(count > 1 for count in evaluate_on_plots(page.locator("#points"), "plot.data.length"))
    assert_page_accessible(page)

    page.get_by_role("button", name="No.", exact=True).click()
    page.get_by_role("button", name="No.", exact=True).click()
    page.reload()
    expect(page.locator("#plans tbody td:nth-child(2)")).to_have_text([str(n) for n in range(20, 0, -1)])
    page.get_by_label("Open plan 20 in the builder").click()
    expect(page.locator("#stages .rule-card").first).to_be_visible()
    assert read_plan(page) == experiment.outcome.report["runs"][0]["decision"]["plans"][19]["plan"]


def test_plan_is_built_by_drag_and_by_keyboard(page, create_finished_experiment):
    page.set_viewport_size({"width": 1360, "height": 1400})
    open_form(page, "Build a plan")
    expected_plan = ["schedule-b-sobol", {"blend": ["rad", "r3"], "weight": 0.52}, "keep"]

    for rule, stage in (("schedule-b-sobol", 1), ("rad", 2), ("r3", 2), ("keep", 3)):
        drag_card(page, get_rule_card(page, rule), get_drop_zone(page, stage))
        expect(page.locator("#announcement")).to_contain_text(f"Stage {stage}")
        expect(get_drop_zone(page, stage).locator(f'[data-rule="{rule}"][data-stage]')).to_have_count(1)
    page.get_by_label("Share of RAD in stage 2").fill("52")
    assert read_plan(page) == expected_plan
    page.get_by_label("Name of the plan").fill("<b>Mine</b>")
    page.keyboard.press("Enter")
    expect(page.locator("[data-plan]")).to_have_text("<b>Mine</b>")

    page.get_by_role("button", name="Clear").press("Enter")
    assert read_plan(page) is None
    get_rule_card(page, "keep").press("1")
    expect(page.locator("#announcement")).to_contain_text("no points to keep")
    for rule, key in (("schedule-b-sobol", "1"), ("rad", "2"), ("keep", "3")):
        get_rule_card(page, rule).press(key)
    get_rule_card(page, "r3").press("Enter")
    while "stage 2" not in page.evaluate("document.activeElement.textContent"):
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    for _ in range(2):
        page.get_by_label("Share of RAD in stage 2").press("ArrowRight")
    assert read_plan(page) == expected_plan

    expect(page.locator("#preview .panel").nth(2)).to_contain_text("32 kept")
    expect(page.locator("#preview")).to_contain_text("stands in for the residual")
    assert_page_accessible(page)
    page.get_by_role("button", name="Clear").click()
    page.locator("[data-plan]").click()
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_label("Delete <b>Mine</b>").click()
    expect(page.locator("[data-plan]")).to_have_count(0)
    page.get_by_role("button", name="Train", exact=True).click()
    expect(page.locator("#status")).to_have_text("Queued")
    spec_data = Experiment.objects.get().keys
    assert spec_data["plan"] == expected_plan
    page.goto(create_finished_experiment(spec_data).get_absolute_url())
    expect(page.locator("#status")).to_have_text("Done")
    wait_for_figures(page)


def test_file_with_upload_is_loaded_downloaded_and_edited(page, tmp_path):
    text = """kind = "train"
        seeds = [3, 1]
        task = { domain = { x = [0, 1] }, equation = "u_xx = 0", reference = "data/line.csv", conditions = [
            { on = "boundary", equation = "u = x" }] }"""
    (tmp_path / "line.toml").write_text(text)
    (tmp_path / "broken.toml").write_text(text.replace("seeds", "seed"))
    (tmp_path / "line.csv").write_text("x,u\n" + "".join(f"{i / 999},{i / 999}\n" for i in range(1000)))
    page.goto("/")
    page.locator("#load").set_input_files(tmp_path / "broken.toml")
    expect(page.locator("#load-errors")).to_contain_text('seed: Unknown key. Did you mean "seeds"?')

    page.locator("#load").set_input_files([tmp_path / "line.csv", tmp_path / "line.toml"])
    expect(page.get_by_label("Seeds")).to_have_value("3, 1")
    expect(page.get_by_role("radio", name="Own task")).to_be_checked()
    expect(page.locator("#upload-names")).to_have_text("data/line.csv")
    wait_for_figures(page)
    with page.expect_download() as download:
        page.get_by_role("button", name="Download the file").click()
    assert download.value.suggested_filename == "train-custom.zip"

    page.get_by_text("The same settings as text").click()
    file = page.get_by_role("textbox", name="The experiment file")
    assert tomllib.loads(file.input_value())["task"]["equation"] == "u_xx = 0"
    file.fill(file.input_value().replace("u_xx = 0", "2 u_xx = 0"))
    page.get_by_role("button", name="Train", exact=True).click()
    expect(page.locator("#error-summary")).to_contain_text("Apply or discard")
    page.get_by_role("button", name="Apply to the form").click()
    expect(page.locator("#task-summary")).to_contain_text("2 u_xx = 0")
    page.get_by_role("button", name="Train", exact=True).click()
    expect(page.locator("#status")).to_have_text("Queued")
    assert Experiment.objects.get().read_uploads() == {"data/line.csv": (tmp_path / "line.csv").read_bytes()}


def test_live_page_preserves_zoom_pauses_and_cancels(page, finished_experiment):
    plans = finished_experiment.outcome.report["runs"][0]["decision"]["plans"]

    def report_progress(count):
        Experiment.objects.update(status="running", fraction=count / 40, seconds_left=75)
        live_progress = {"plans": plans[:count], "plans_total": 40}
        LiveView.objects.update_or_create(experiment=finished_experiment, defaults={"facts": live_progress})

    report_progress(10)
    page.goto(finished_experiment.get_absolute_url())
    wait_for_figures(page)
    figure, rows = page.locator("[data-live=plans] figure"), page.locator("#live-plans tr")
    expect(rows).to_have_count(10)
    expect(page.locator("#live")).to_contain_text("1 min 15 s")
    box = figure.bounding_box()
    page.mouse.move(box["x"] + 200, box["y"] + 100)
    page.mouse.down()
    page.mouse.move(box["x"] + 350, box["y"] + 250, steps=4)
    page.mouse.up()
    zoom = evaluate_on_plots(figure, "plot.layout.xaxis.range")

    report_progress(20)
    expect(page).to_have_title(re.compile("^50%"))
    expect(rows).to_have_count(20)
    page.wait_for_function("() => document.querySelector('.plot').data.length > 2")
    assert evaluate_on_plots(figure, "plot.layout.xaxis.range") == zoom
    assert_page_accessible(page)

    page.get_by_role("button", name="Pause updates").click()
    report_progress(30)
    page.wait_for_timeout(1600)
    expect(rows).to_have_count(20)
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("#status")).to_have_text("Cancelled")
    page.get_by_role("button", name="Resume").click()
    expect(page.locator("#status")).to_have_text("Queued")


def test_comparison_is_plotted_with_escaped_labels_and_cloned(page, create_finished_experiment):
    label = '<a href="x">%{y}</a>'
    methods = [
        "standard",
        {"label": label, "plan": ["rad", "r3", "keep"]},
        {"label": "small", "method": "search", "budget": 12},
        {"label": "large", "method": "search", "budget": 16},
    ]
    spec_data = {
        **TINY_SEARCH_SPEC,
        "kind": "compare",
        "task": None,
        "tasks": ["thin-ring"],
        "methods": methods,
    }
    experiment = create_finished_experiment(spec_data)
    page.emulate_media(color_scheme="dark")
    page.goto(experiment.get_absolute_url())
    wait_for_figures(page)
    expect(page.locator("[data-figure]")).to_have_count(6)
    expect(page.locator(".legendtext", has_text="href").first).to_have_text(label)
    assert_page_accessible(page)

    page.get_by_role("link", name="Clone and edit").click()
    page.get_by_role("checkbox", name="Burgers").check()
    page.get_by_role("button", name="Compare", exact=True).click()
    expect(page.locator("#status")).to_have_text("Queued")
    assert Experiment.objects.latest("pk").keys == {**experiment.keys, "tasks": ["thin-ring", "burgers"]}


def test_slice_controls_work_on_3d_field_in_narrow_viewport(page, create_finished_experiment):
    task = {
        "domain": {"x": [0, 2], "y": [0, 1], "t": [0, 4]},
        "units": {"t": "s"},
        "equation": "u_t = lap(u) + f",
        "exact": "t x y",
        "conditions": [{"on": face, "equation": "u = exact"} for face in ("t = 0", "boundary")],
    }
    page.set_viewport_size({"width": 380, "height": 800})
    page.goto(create_finished_experiment({**TINY_TRAIN_SPEC, "task": task}).get_absolute_url())
    wait_for_figures(page)
    figure = page.locator("#solution")
    figure.scroll_into_view_if_needed()
    page.get_by_role("slider").press("End")
    expect(figure).to_contain_text("At t = 4 s.")
    page.get_by_role("radio", name="Along t").check()
    expect(page.get_by_role("slider")).to_have_count(2)
    page.reload()
    wait_for_figures(page)
    assert evaluate_on_plots(figure, "plot.layout.xaxis.title.text") == ["t (s)", "t (s)"]
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert_page_accessible(page)
