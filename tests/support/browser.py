"""Playwright helpers, and assertions that apply to every page."""

import shutil
from contextlib import contextmanager
from urllib.parse import urlsplit

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

BROWSER_EXECUTABLES = ("chromium", "chromium-browser", "google-chrome")
expect.set_options(timeout=30_000)


@contextmanager
def launch_chromium():
    """Launch the Chromium on PATH, or else Playwright's bundled one."""
    with sync_playwright() as playwright:
        path = next(filter(None, map(shutil.which, BROWSER_EXECUTABLES)), None)
        browser = playwright.chromium.launch(executable_path=path)
        yield browser
        browser.close()


@contextmanager
def open_monitored_page(browser, base_url, **context_options):
    """Yield a page that fails its test on a console error or a request outside `base_url`.

    A test that makes requests fail sets `page.expects_failed_requests`.
    """
    errors = []
    context = browser.new_context(base_url=base_url, **context_options)
    page = context.new_page()

    def check_host(request):
        if urlsplit(request.url).scheme not in ("data", "blob") and not request.url.startswith(base_url):
            errors.append(f"request to {request.url}")

    def check_console_message(message):
        is_expected = page.expects_failed_requests and message.text.startswith("Failed to load resource")
        if message.type == "error" and not is_expected:
            errors.append(message.text)

    page.expects_failed_requests = False
    page.on("request", check_host)
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("console", check_console_message)
    try:
        yield page
    finally:
        context.close()
    assert not errors, errors


def wait_for_figures(page):
    """Scroll each visible figure into view, and wait until it has rendered."""
    for figure in page.locator("[data-figure]:visible").all():
        figure.scroll_into_view_if_needed()
        expect(figure).to_have_attribute("aria-busy", "false", timeout=60_000)
        expect(figure).not_to_have_attribute("data-stale", "")
        expect(figure.locator(".notice.bad")).to_have_count(0)


def assert_page_accessible(page):
    violations = Axe().run(page).response["violations"]
    serious_violations = {
        violation["id"]: [node["html"][:200] for node in violation["nodes"][:3]]
        for violation in violations
        if violation["impact"] in ("serious", "critical")
    }
    assert not serious_violations, serious_violations
