from django.urls import path

from apps.figures import views

BUNDLE_URLS = {
    "plotly-cartesian": (views.CARTESIAN_BUNDLE_PATH.name, views.CARTESIAN_BUNDLE_PATH),
    "plotly": (f"plotly-{views.PLOTLY_DISTRIBUTION.version}.min.js", views.FULL_BUNDLE_PATH),
}

app_name = "figures"
urlpatterns = [
    path(route, views.serve_plotly_bundle, {"path": bundle_path}, name=name)
    for name, (route, bundle_path) in BUNDLE_URLS.items()
]
