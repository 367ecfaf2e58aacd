from django.urls import path

from apps.gallery import queue_views, storage_views, views
from apps.gallery.compare import views as compare

app_name = "gallery"
urlpatterns = [
    path("", views.show_gallery, name="index"),
    path("experiments.<slug:suffix>", views.download_listing, name="listing"),
    path("queue/", queue_views.show_queue, name="queue"),
    path("storage/", storage_views.show_disk_usage, name="storage"),
    path("delete/", storage_views.delete_experiments, name="delete"),
    path("compare/", compare.show_comparison, name="compare"),
    path("compare/table.<slug:suffix>", compare.download_comparison_table, name="compare-table"),
    path("compare/figures/<slug:name>/", compare.get_comparison_figure, name="compare-figure"),
    path("<int:pk>/notes/", views.update_notes, name="notes"),
    path("<int:pk>/archive/", views.set_archived_state, name="archive"),
    path("<int:pk>/exports/<filename>", views.download_export, name="export"),
]
