"""The Plotly bundles. WhiteNoise would neither compress them nor set a long cache lifetime."""

import gzip
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.views.decorators.cache import cache_control
from django.views.decorators.http import require_safe
from django.views.decorators.vary import vary_on_headers

PLOTLY_DISTRIBUTION = distribution("plotly")
FULL_BUNDLE_PATH = Path(str(PLOTLY_DISTRIBUTION.locate_file("plotly/package_data/plotly.min.js")))
CARTESIAN_BUNDLE_PATH = settings.ASSETS_DIRECTORY / "static/vendor/plotly/plotly-cartesian-4.1.1.min.js"
"""A third of the full bundle's size. It renders every figure but a 3D scene."""
CACHE_MAX_AGE_SECONDS = 365 * 24 * 3600


@cache
def _compress_file(path: Path) -> bytes:
    return gzip.compress(path.read_bytes(), compresslevel=2)


@require_safe
@cache_control(private=True, max_age=CACHE_MAX_AGE_SECONDS, immutable=True)
@vary_on_headers("Accept-Encoding")
def serve_plotly_bundle(request: HttpRequest, path: Path) -> HttpResponse:
    content_type = "text/javascript; charset=utf-8"
    if "gzip" in request.headers.get("Accept-Encoding", ""):
        return HttpResponse(_compress_file(path), content_type, headers={"Content-Encoding": "gzip"})
    return HttpResponse(path.read_bytes(), content_type)
