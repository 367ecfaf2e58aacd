from django.apps import AppConfig


class MaterialsConfig(AppConfig):
    name = "apps.materials"
    label = "thermal"  # Stored in table names, migrations and backups.
