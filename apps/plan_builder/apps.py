from django.apps import AppConfig


class PlanBuilderConfig(AppConfig):
    name = "apps.plan_builder"
    label = "plans"  # Stored in table names, migrations and backups.
