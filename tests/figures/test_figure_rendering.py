"""Figures in a browser: printed, saved as SVG and on a narrow viewport."""

from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

from apps.experiments.models import Experiment
from tests.support.browser import wait_for_figures
from tests.support.experiment_specs import THREE_RULE_SEARCH_SPEC, TINY_TRAIN_SPEC
from tests.support.plate_specs import PROCESS_RANGE_SPEC

LABELS = [f"width w={width}" for width in range(5, 17)]
TWELVE_METHOD_SPEC = {
    **TINY_TRAIN_SPEC,
    "kind": "compare",
    "task": None,
    "tasks": ["thin-ring", "heat"],
    "methods": [{"label": label, "method": "standard"} for label in LABELS],
}
LIGHT_TEXT_COLOURS = {"rgb(24, 32, 43)", "rgb(86, 97, 114)"}
FIGURE_STATE_SCRIPT = """() => [...document.querySelectorAll("[data-figure]")].map((figure) => ({
    errors: figure.querySelectorAll(".notice.bad").length,
    note: figure.querySelector(".figure-note")?.textContent,
    plots: [...figure.querySelectorAll(".plot")].map((plot) => ({
        traces: plot.querySelectorAll(".trace, .hm").length,
        overflow: plot.querySelector(".main-svg").getBoundingClientRect().right - 690,
        colour: plot._fullLayout.font.color,
    })),
}))"""


def print_page(page):
    """Print to PDF, and return the state of each figure when the browser took its snapshot."""
    page.wait_for_function("() => window.Plotly")
    page.evaluate(f"addEventListener('beforeprint', () => (window.printed = ({FIGURE_STATE_SCRIPT})()))")
    page.pdf()
    return page.evaluate("window.printed")


def save_svg(page, plot):
    plot.hover()
    with page.expect_download() as download:
        plot.locator('[data-title="Download as SVG"]').click()
    return ElementTree.parse(download.value.path()).getroot()


def test_printing_renders_offscreen_figures_in_light_theme_and_restores_page(
    page, create_finished_experiment
):
    page.emulate_media(color_scheme="dark")
    page.goto(create_finished_experiment(THREE_RULE_SEARCH_SPEC).get_absolute_url())
    figures = print_page(page)
    page_margin = (page.viewport_size["width"] - 690) / 2
    assert len(figures) == 4
    for figure in figures:
        assert figure["plots"] and not figure["errors"]
        for plot in figure["plots"]:
            assert plot["traces"] and plot["overflow"] <= page_margin
            assert plot["colour"] in LIGHT_TEXT_COLOURS
    page.wait_for_function("""() => [...document.querySelectorAll(".plot")].every((plot) =>
        plot._fullLayout.font.color === "rgb(155, 167, 183)"
        && Math.abs(plot._fullLayout.width - plot.clientWidth) < 4)""")


def test_plate_page_prints_current_settings_saves_its_legend_and_evaluates_a_point(
    page, create_finished_experiment
):
    experiment = create_finished_experiment(PROCESS_RANGE_SPEC)
    page.goto(experiment.get_absolute_url())
    page.get_by_role("slider", name="Time").fill("5")
    for name, value in PROCESS_RANGE_SPEC["probes"][0].items():
        page.locator(f"#point [name=at-{name}]").fill(str(value))
    page.get_by_role("button", name="Evaluate").click()
    expected = experiment.outcome.runs[0]["probes"][0]
    assert float(page.locator("#point-values dd").first.inner_text().split()[0]) == pytest.approx(expected)

    figures = print_page(page)
    assert all(figure["plots"] for figure in figures)
    assert "0.1 s" in figures[1]["note"]
    svg = save_svg(page, page.locator("[data-legend] .plot").first)
    assert "Reference" in [text.text for text in svg.iterfind(".//{*}text[@class='legendtext']")]


def test_twelve_methods_fit_the_page_and_a_saved_svg(page, create_finished_experiment):
    page.emulate_media(color_scheme="dark")
    page.goto(create_finished_experiment(TWELVE_METHOD_SPEC).get_absolute_url())
    wait_for_figures(page)
    assert page.get_by_role("region", name="Errors by task").evaluate("e => e.scrollWidth <= e.clientWidth")
    plot = page.locator("#cost .plot")
    assert len(set(plot.evaluate("plot => plot.data.map((trace) => trace.marker.color)"))) == 12

    svg = save_svg(page, plot)
    assert [text.text for text in svg.iterfind(".//{*}text[@class='legendtext']")] == LABELS
    assert not svg.findall(".//{*}g[@class='legend']//*[@clip-path]")
    assert "fill: rgb(255, 255, 255); fill-opacity: 1" in svg.find("{*}rect").get("style")
    for text in svg.iterfind(".//{*}text"):
        assert any(f"fill: {colour}" in text.get("style") for colour in LIGHT_TEXT_COLOURS)
        assert "Inter" not in text.get("style")

    page.set_viewport_size({"width": 375, "height": 800})
    page.reload()
    wait_for_figures(page)
    legend, toolbar = (plot.locator(selector).bounding_box() for selector in (".legend", ".modebar"))
    assert toolbar["y"] + toolbar["height"] <= legend["y"]
    assert legend["height"] < plot.bounding_box()["height"] / 3
    assert plot.evaluate("plot => plot._fullLayout._size.h") > 200


def test_long_names_do_not_overflow_cards_in_narrow_viewport(page, create_finished_experiment, user):
    experiment, long_name = create_finished_experiment(THREE_RULE_SEARCH_SPEC), "W" * 100
    Experiment.objects.update(title=long_name, conclusion=long_name)
    experiment.set_labels("tag", ["w" * 40])
    experiment.set_labels("task", [long_name])
    user.username = long_name
    user.save()
    user.alloy_set.create(name=long_name, density=4000, heat_capacity=500, conductivity=9)
    page.set_viewport_size({"width": 375, "height": 800})
    for url in (experiment.get_absolute_url(), "/gallery/", "/thermal/materials/", "/thermal/new/"):
        page.goto(url)
        expect(page.locator(".card:visible").first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), url
        overflow_count = page.locator(".card").evaluate_all(
            "cards => cards.filter((card) => card.scrollWidth > card.clientWidth).length"
        )
        assert overflow_count == 0, url
