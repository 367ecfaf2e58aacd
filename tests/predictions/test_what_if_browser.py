import re

from playwright.sync_api import expect

from apps.experiments.models import Experiment
from apps.predictions.model_cache import load_predictor
from tests.support.browser import assert_page_accessible, wait_for_figures
from tests.support.plate_specs import (
    PARAMETRIC_ROD_SPEC,
    PROCESS_RANGE_SPEC,
)

TIMEOUT_MS = 45_000


def click_plot(page, plot, x, y):
    """Click at `x`, `y` in data coordinates."""
    plot.scroll_into_view_if_needed()
    position = plot.evaluate(
        """({ _fullLayout: { xaxis, yaxis } }, [x, y]) =>
            ({ x: xaxis._offset + xaxis.l2p(x), y: yaxis._offset + yaxis.l2p(y) })""",
        [x, y],
    )
    plot.hover(position=position)
    page.wait_for_timeout(300)  # Plotly throttles hovering, and a click takes the point last hovered.
    plot.click(position=position)


def test_process_map_click_opens_what_if_and_runs_reference(page, create_finished_experiment, request):
    plate, rod = (
        create_finished_experiment(PROCESS_RANGE_SPEC),
        create_finished_experiment(PARAMETRIC_ROD_SPEC),
    )
    # Started late, or it would reclaim the experiments that `create_finished_experiment` is storing.
    request.getfixturevalue("worker")
    page.goto(f"/thermal/{plate.pk}/map/")
    page.get_by_label("Depth, mm: at least").fill("0.1")
    expect(page.locator("#map")).to_contain_text("meet the limits", timeout=TIMEOUT_MS)
    wait_for_figures(page)
    assert_page_accessible(page)
    with page.expect_download() as download:
        page.get_by_role("link", name="Download as CSV").click()
    assert "limit-depth-least=0.1" in download.value.url
    # Between the nodes, which are 0.21 mm/s and 19 W apart. A pixel is about 0.02 mm/s and 2 W.
    click_plot(page, page.locator("#map .plot").first, 7.16, 533)
    page.wait_for_url(re.compile("what-if"))
    expect(page.get_by_label("Power W")).to_have_value(re.compile(r"^53[0-5]\b"), timeout=TIMEOUT_MS)
    expect(page.get_by_label("Scan speed mm/s")).to_have_value(re.compile(r"^7\.1[3-9]"))
    expect(page.get_by_role("radio", name="Melt pool")).to_be_checked()

    page.locator("#alloy").select_option(label="AlSi10Mg")
    expect(page.locator(".slider-field.warn label")).to_have_text(
        [re.compile("Density"), re.compile("Conductivity")]
    )
    page.locator("#alloy").select_option(label="SS 316L")
    page.get_by_label("Conductivity, slider").press("ArrowLeft")
    expect(page.locator("#alloy")).to_have_value("")

    page.get_by_role("radio", name="Top and section").check()
    expect(page.locator("#fields .plot")).to_have_count(2, timeout=TIMEOUT_MS)
    page.wait_for_selector(
        "#measures:not([data-partial])", timeout=TIMEOUT_MS
    )  # The layout may shift until then.
    wait_for_figures(page)
    click_plot(page, page.locator("#fields .plot").last, 4, 2)
    expect(page.locator("#history")).to_contain_text(
        re.compile(r"x = 4(\.0\d)?, y = 3, z = 2 mm"), timeout=TIMEOUT_MS
    )

    expect(page.locator("#difference")).to_be_hidden()
    page.get_by_role("button", name="Run the reference solver").click()
    expect(page.locator("#difference")).to_be_visible(timeout=TIMEOUT_MS)
    wait_for_figures(page)
    expect(page.locator("#difference")).to_contain_text("largest difference")
    peak = Experiment.objects.get(kind="reference").outcome.result.details.materials[0].measures.peak
    expect(page.get_by_role("row", name="Peak temperature").locator("td").nth(1)).to_have_text(f"{peak:.0f}")
    assert_page_accessible(page)

    page.get_by_role("radio", name="3D").check()
    expect(page.locator("#fields canvas").first).to_be_attached(timeout=TIMEOUT_MS)
    wait_for_figures(page)
    page.locator("#fields .plot").hover()
    expect(page.locator("#fields .hovertext")).to_contain_text(re.compile(r"\d+ K"), timeout=TIMEOUT_MS)
    page.get_by_role("radio", name="Top and section").check()
    expect(page.locator("#fields .hm image")).to_have_count(2, timeout=TIMEOUT_MS)
    page.get_by_label("Power W").fill("-1")
    expect(page.locator("#fields")).to_contain_class("outdated")

    page.goto(f"/thermal/{rod.pk}/what-if/")
    page.locator('[name="set-k"]').fill("20")
    value = load_predictor(rod).predict(x=0.0005, t=0.05, k=20)
    expect(page.locator("#value")).to_contain_text(f"{value:.6g}"[:5], timeout=TIMEOUT_MS)
    page.get_by_role("button", name="Run the reference solver").click()
    expect(page.locator("#error")).to_be_visible(timeout=TIMEOUT_MS)
    wait_for_figures(page)
    expect(page.locator("#difference .plot")).to_have_count(2)
    assert_page_accessible(page)
