"""Thumbnails, inlined in the page as data URLs."""

from base64 import b64encode

from apps.experiments.models import Experiment, Outcome
from apps.figures.png_rendering import render_heatmap_png


def build_thumbnail_urls(experiments: list[Experiment]) -> dict[int, str]:
    """Return the URLs by experiment id."""
    thumbnails = Outcome.objects.filter(experiment__in=experiments).values_list("pk", "thumbnail")
    return {
        pk: f"data:image/png;base64,{b64encode(render_heatmap_png(rows)).decode()}"
        for pk, rows in thumbnails
        if rows
    }
