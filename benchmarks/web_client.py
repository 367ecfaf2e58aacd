"""Requests to a deployment as its signed-in administrator, over HTTP and in Chromium."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from statistics import median
from typing import Any

import requests
from playwright.sync_api import Page

from benchmarks.timing_table import TimingRow
from tests.support.browser import launch_chromium, open_monitored_page
from tests.support.deployment import LocalDeployment

type RequestOptions = dict[str, Any]
"""The `params`, `data` or `files` of a request. With either of the last two it is a POST."""
ERROR_RESPONSE_PATTERN = re.compile(rb'^{"errors?": .*|^{"panels": \[\].*|Not ready')
"""Matches the responses that report an error with status 200."""


def send_request(deployment: LocalDeployment, path: str, **options: Any) -> requests.Response:
    method = "POST" if options.keys() - {"params"} else "GET"
    headers = {"X-CSRFToken": str(deployment.web_session.cookies["csrftoken"])}
    response = deployment.web_session.request(method, deployment.url + path, headers=headers, **options)
    response.raise_for_status()
    if match := ERROR_RESPONSE_PATTERN.search(response.content):
        raise RuntimeError(f"{method} {path} returned an error: {match[0]!r}")
    return response


def time_request(
    deployment: LocalDeployment,
    title: str,
    size: str,
    path: str,
    build_options: Callable[[int], RequestOptions] = lambda _: {},
) -> TimingRow:
    """Return the median of three requests. `build_options(attempt)` can vary them to bypass caches."""
    durations = []
    for attempt in range(3):
        options = build_options(attempt)
        start = time.perf_counter()
        response = send_request(deployment, path, **options)
        durations.append(time.perf_counter() - start)
    note = f"{size}, {len(response.content) / 1000:,.0f} kB, {1000 * durations[0]:,.0f} ms the first time"
    return TimingRow(title, median(durations), note)


def select_slowest_figure(page_title: str, rows: list[TimingRow]) -> TimingRow:
    slowest = max(rows, key=lambda row: row.seconds)
    title = f"The slowest of the {len(rows)} figures of {page_title}"
    return TimingRow(title, slowest.seconds, f"`{slowest.title}`, {slowest.note}")


@contextmanager
def open_authenticated_page(deployment: LocalDeployment, **options: Any) -> Iterator[Page]:
    with launch_chromium() as browser, open_monitored_page(browser, deployment.url, **options) as page:
        for cookie in deployment.web_session.cookies:
            page.context.add_cookies([{"name": cookie.name, "value": cookie.value, "url": deployment.url}])
        yield page
