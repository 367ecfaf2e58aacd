from django.urls import path

from apps.predictions import process_map_views, what_if_views

app_name = "predictions"
urlpatterns = [
    path("<int:pk>/what-if/", what_if_views.show_what_if_page, name="what-if"),
    path("<int:pk>/what-if/findings/", what_if_views.render_what_if_metrics, name="metrics"),
    path("<int:pk>/what-if/code-samples/", what_if_views.render_code_samples, name="code-samples"),
    path("<int:pk>/what-if/figures/<slug:name>/", what_if_views.serve_what_if_figure, name="what-if-figure"),
    path("<int:pk>/model.onnx", what_if_views.download_onnx_model, name="onnx"),
    path("<int:pk>/map/", process_map_views.show_process_map, name="map"),
    path("<int:pk>/map/figure/", process_map_views.serve_process_map_figure, name="map-figure"),
    path("<int:pk>/map.csv", process_map_views.download_process_map_csv, name="map-csv"),
]
