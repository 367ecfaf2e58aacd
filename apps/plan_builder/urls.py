from django.urls import URLPattern, path

from apps.plan_builder import file_views, views
from apps.plan_builder.equations import views as equation_views
from apps.plan_builder.plate import views as plate_views


def _build_form_patterns(family: str, prefix: str, check_path: str = "check/") -> list[URLPattern]:
    """`reverse` selects among the families by the keyword `family`, and otherwise takes the last."""
    kwargs = {"family": family}
    return [
        path(f"{prefix}{check_path}", views.check_experiment, kwargs, name="check"),
        path(f"{prefix}submit/", views.submit_experiment_form, kwargs, name="submit"),
        path(f"{prefix}download/", views.download_experiment_file, kwargs, name="download"),
        path(f"{prefix}load/", file_views.load_experiment_file, kwargs, name="load"),
        path(f"{prefix}apply/", file_views.apply_edited_toml, kwargs, name="apply"),
    ]


app_name = "plans"
urlpatterns = [
    path("thermal/new/", views.show_experiment_form, {"family": "plate"}, name="new-plate"),
    *_build_form_patterns("plate", "thermal/new/", check_path="review/"),
    path("thermal/new/alloy-options/", plate_views.render_alloy_options, name="alloy-options"),
    path("thermal/new/base/", plate_views.serve_base_points_figure, name="base-figure"),
    path("thermal/new/alloys/", plate_views.serve_alloy_ranges_figure, name="alloys-figure"),
    path("", views.show_experiment_form, {"family": "equation"}, name="new"),
    *_build_form_patterns("equation", "plans/"),
    path("plans/attach/", file_views.attach_files, name="attach"),
    path("plans/starter/", views.submit_starter_example, name="starter"),
    path("plans/choices/", equation_views.render_choices, name="choices"),
    path("plans/preview/", equation_views.preview_plan_stages, name="preview"),
    path("plans/saved/", equation_views.save_plan, name="save"),
    path("plans/saved/<int:pk>/delete/", equation_views.delete_plan, name="delete"),
]
