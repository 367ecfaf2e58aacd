from django.urls import path

from apps.tasks import views

app_name = "problems"
urlpatterns = [
    path("", views.list_tasks, name="index"),
    path("new/", views.create_task, name="new"),
    path("built-in/<slug:builtin>/clone/", views.create_task, name="clone"),
    path("<int:source_pk>/clone/", views.create_task, name="clone-saved"),
    path("<int:pk>/", views.edit_task, name="edit"),
    path("<int:pk>/delete/", views.delete_task, name="delete"),
    path("preview/", views.preview_task, name="preview"),
    path("upload/", views.upload_reference_file, name="upload"),
    path("figure/", views.serve_preview_figure, name="figure"),
]
