from django.urls import path

from apps.experiments import service
from apps.results import views

app_name = "results"
urlpatterns = [
    path("experiments/<int:pk>/", views.show_experiment, name="detail"),
    path("experiments/<int:pk>/live/", views.render_live_progress, name="live"),
    path("experiments/<int:pk>/live/<slug:name>/", views.serve_live_figure, name="live-figure"),
    path("experiments/<int:pk>/figures/<slug:name>/", views.serve_result_figure, name="figure"),
    path("thermal/<int:pk>/figures/losses/", views.serve_result_figure, {"name": "population-loss"}),
    path("thermal/<int:pk>/figures/<slug:name>/", views.serve_result_figure),
    path("experiments/<int:pk>/point/", views.render_point_values, name="point"),
    path("experiments/<int:pk>/cancel/", views.apply_action, {"action": service.cancel_experiment}, "cancel"),
    path("experiments/<int:pk>/retry/", views.apply_action, {"action": service.retry_experiment}, "retry"),
]
