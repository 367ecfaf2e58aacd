from django.apps.registry import Apps
from django.db import migrations, models

from apps.experiments.error_columns import backfill_headline_errors


def fill_headline_errors(apps: Apps, schema_editor: object) -> None:
    backfill_headline_errors(apps.get_model("experiments", "Experiment")._base_manager.all())


class Migration(migrations.Migration):
    dependencies = [("experiments", "0002_deletion_storage_and_queue_state")]

    operations = [
        migrations.AddField(
            model_name="experiment",
            name="headline_error",
            field=models.FloatField(
                blank=True, help_text="Mean error of the method that the conclusion names.", null=True
            ),
        ),
        migrations.AddField(
            model_name="experiment",
            name="headline_measure",
            field=models.CharField(default="error", max_length=20),
        ),
        migrations.RunPython(fill_headline_errors, migrations.RunPython.noop),
    ]
