from django.urls import include, path

from apps.review import admin

handler400 = "apps.submissions.failures.handle_bad_request"
handler500 = "pinnweb.error_responses.handle_server_error"
urlpatterns = [
    path("", include("apps.plan_builder.urls")),
    path("", include("apps.results.urls")),
    path("", include("apps.api.urls")),
    path("accounts/", include("apps.accounts.urls")),
    path("admin/", admin.site.urls),
    path("figures/", include("apps.figures.urls")),
    path("gallery/", include("apps.gallery.urls")),
    path("tasks/", include("apps.tasks.urls")),
    path("thermal/", include("apps.predictions.urls")),
    path("thermal/materials/", include("apps.materials.urls")),
]
