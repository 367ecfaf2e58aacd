from playwright.sync_api import expect

from apps.experiments.templatetags.pages import format_optional_number
from apps.predictions.model_cache import load_predictor
from tests.support.browser import assert_page_accessible, wait_for_figures
from tests.support.plate_specs import BASELINE_COMPARISON_SPEC, MARKUP_ALLOY_NAME, PROCESS_RANGE_SPEC

TIMEOUT_MS = 45_000


def test_plate_result_figures_update_with_controls(page, create_finished_experiment):
    page.goto(create_finished_experiment(PROCESS_RANGE_SPEC).get_absolute_url())
    wait_for_figures(page)
    assert_page_accessible(page)
    expect(page.locator(".legend .key", has_text=MARKUP_ALLOY_NAME)).to_have_count(1)

    get_x_script = "figure => [...figure.querySelector('.plot').data.at(-1).x]"
    page.locator("#transport-controls input").fill("0")
    initial_x = page.locator("#transport").evaluate(get_x_script)
    page.get_by_role("button", name="Play").click()
    expect(page.locator("#transport-controls output")).to_have_text("1", timeout=TIMEOUT_MS)
    assert page.locator("#transport").evaluate(get_x_script) != initial_x

    page.get_by_role("slider", name="Time").fill("5")
    page.locator("[name=material]").select_option("1")
    page.reload()
    fields = page.locator("#temperatures")
    fields.scroll_into_view_if_needed()
    expect(fields).to_contain_text("At 0.1 s", timeout=TIMEOUT_MS)
    expect(fields).to_contain_text("With no liquidus")


def test_tables_and_point_follow_the_selected_method_and_seed(page, create_finished_experiment):
    experiment = create_finished_experiment(BASELINE_COMPARISON_SPEC)
    page.goto(experiment.get_absolute_url())
    page.locator("[name=method]").select_option("cfm-domain-informed-0.6")
    page.locator("[name=seed]").select_option("2")
    expect(page.locator("#model-tables h2").first).to_contain_text("alpha 0.6 (domain-informed base), seed 2")
    point = {"x": 6, "y": 3, "z": 3, "t": 0.3}
    for name, value in point.items():
        page.locator(f"#point [name=at-{name}]").fill(str(value))
    page.get_by_role("button", name="Evaluate").click()
    predictor = load_predictor(experiment, "model-cfm-domain-informed-0.6-2")
    expected = predictor.predict(**point, **experiment.outcome.result.details.materials[0].parameters)
    expect(page.locator("#point-values dd")).to_contain_text(format_optional_number(float(expected), 7))
