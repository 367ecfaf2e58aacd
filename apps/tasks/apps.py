from django.apps import AppConfig


class TasksConfig(AppConfig):
    name = "apps.tasks"
    label = "problems"  # Stored in table names, migrations and backups.
