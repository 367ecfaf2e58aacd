from django.urls import path

from apps.materials import views

app_name = "materials"
urlpatterns = [
    path("", views.edit_material_library, name="index"),
    path("<int:pk>/", views.edit_material_library, name="edit"),
    path("<int:pk>/delete/", views.delete_alloy, name="delete"),
]
