import math
from typing import Any

import numpy as np
from django.http import FileResponse, Http404, HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from apps.figures.heatmaps import PlotCoordinate
from apps.gallery.compare.figures import COMPARISON_FIGURE_BUILDERS
from apps.gallery.compare.ranking import ExperimentRanking, RankingRow, rank_experiments
from apps.gallery.compare.selection import ComparisonSelection
from apps.gallery.compare.settings_table import build_setting_rows
from apps.gallery.contents.artifacts import ExportTable, TableRecord
from apps.gallery.contents.result_tables import build_contrast_verdict_record, build_statistics_record
from apps.gallery.exports import build_table_response
from apps.review.review_status import compute_review_statuses


@require_safe
def show_comparison(request: HttpRequest) -> HttpResponse:
    selection = ComparisonSelection(request.GET)
    experiments, query = selection.experiments, selection.build_query()
    settings, show_all = build_setting_rows(experiments), "all" in request.GET
    ranking = rank_experiments(experiments)
    review_statuses = compute_review_statuses([compared.experiment for compared in experiments])
    rows = []
    for compared in experiments:
        other_ids = [other.experiment.pk for other in experiments if other is not compared]
        rows.append((compared, review_statuses.get(compared.experiment.pk), other_ids))
    off_plane_axes = {axis.name for _, field in selection.fields for axis in field.free_axes[2:]}
    context = {
        "selection": selection,
        "query": query,
        "rows": rows,
        "ranking": ranking,
        "has_planes": any(len(field.free_axes) > 1 for _, field in selection.fields),
        "sliders": [
            _build_slider_context(axis, position) | {"is_off_plane": name in off_plane_axes}
            for name, (axis, position) in selection.axes.items()
        ],
        "settings": [row for row in settings if show_all or row.has_differences],
        "equal_count": sum(not row.has_differences for row in settings),
        "show_all": show_all,
        "unresolved_letters": [
            compared.letter_label
            for compared in experiments
            if not (compared.contents and compared.contents.result.has_all_settings)
        ],
    }
    return render(request, "gallery/compare.html", context)


def _build_slider_context(axis: PlotCoordinate, position: float) -> dict[str, Any]:
    """Return a range with a power-of-ten step or, for a logarithmic `axis`, a menu of its nodes."""
    if axis.log:
        nearest = axis.values[np.abs(axis.values - position).argmin()]
        return {"axis": axis, "nodes": [f"{node:.4g}" for node in axis.values], "value": f"{nearest:.4g}"}
    low, high = float(axis.values[0]), float(axis.values[-1])
    step = 10 ** math.floor(math.log10((high - low) / 25))
    low, high = math.floor(round(low / step, 6)) * step, math.ceil(round(high / step, 6)) * step
    attributes = {"low": low, "high": high, "step": step, "value": position}
    return {"axis": axis, **{name: f"{value:.12g}" for name, value in attributes.items()}}


@require_safe
def get_comparison_figure(request: HttpRequest, name: str) -> JsonResponse:
    if name not in COMPARISON_FIGURE_BUILDERS:
        raise Http404(f"A comparison has no figure {name!r}.")
    return JsonResponse(COMPARISON_FIGURE_BUILDERS[name](ComparisonSelection(request.GET)))


@require_safe
def download_comparison_table(request: HttpRequest, suffix: str) -> FileResponse:
    """Export each experiment's selected run, its rank over all seeds, and the settings that differ."""
    experiments = ComparisonSelection(request.GET).experiments
    differing_rows = [row for row in build_setting_rows(experiments) if row.has_differences]
    ranking = rank_experiments(experiments)
    ranking_records = {row.method.compared.index: _build_ranking_record(ranking, row) for row in ranking.rows}
    empty_record = dict.fromkeys(name for record in ranking_records.values() for name in record)
    records: list[TableRecord] = []
    for compared in experiments:
        labels = [compared.run_options[compared.run_index].label] if compared.run_options else []
        record: TableRecord = {
            "no.": compared.experiment.pk,
            "title": compared.experiment.title,
            "run": "; ".join([*labels, compared.run.label]),
            "error": compared.run.accuracy.error,
            "rise error": compared.run.accuracy.rise_error,
            "worst": compared.run.accuracy.worst,
            **empty_record | ranking_records.get(compared.index, {}),
            "seconds": compared.experiment.seconds,
        }
        records.append(record | {row.name: row.cells[compared.index] for row in differing_rows})
    return build_table_response(ExportTable.from_records(records), "comparison", suffix)


def _build_ranking_record(ranking: ExperimentRanking, row: RankingRow) -> TableRecord:
    record: TableRecord = {
        "rank": row.summary.rank,
        "measure": ranking.analysis.measure,
        "basis": ranking.analysis.basis,
        **build_statistics_record("mean", row.statistics),
        "finished runs": row.statistics.count if row.statistics else 0,
    }
    if row.contrast is None:
        return record | {"verdict": "the baseline"}
    return record | build_contrast_verdict_record(row.contrast)
