import apps.experiments.fields
import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):

    initial = True

    dependencies = [
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name='Experiment',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('title', models.CharField(max_length=200)),
                ('kind', models.CharField(max_length=20)),
                ('recipe', models.CharField(max_length=20)),
                ('archived', models.BooleanField(default=False)),
                ('status', models.CharField(choices=[('queued', 'Queued'), ('running', 'Running'), ('done', 'Done'), ('failed', 'Failed'), ('cancelled', 'Cancelled')], db_index=True, default='queued', max_length=10)),
                ('created_at', models.DateTimeField(db_index=True, default=django.utils.timezone.now)),
                ('started_at', models.DateTimeField(blank=True, null=True)),
                ('finished_at', models.DateTimeField(blank=True, null=True)),
                ('seconds', models.FloatField(default=0, help_text='Wall time while running, over all attempts.')),
                ('error', models.FloatField(blank=True, db_index=True, help_text='Mean error; of the best method, if there are several.', null=True)),
                ('device', models.CharField(blank=True, max_length=200)),
                ('queue', models.CharField(choices=[('cpu', 'CPU'), ('gpu', 'GPU')], default='cpu', max_length=3)),
                ('work', models.FloatField(default=0, help_text='Estimated seconds of one core.')),
                ('share', models.FloatField(default=0, help_text='Work received. The running experiment with least goes next.')),
                ('attempt', models.PositiveIntegerField(default=0, help_text='Fences out the writes of earlier holders.')),
                ('interruptions', models.PositiveIntegerField(default=0)),
                ('command_line', models.BooleanField(default=False, help_text='Held by `pinnweb run`, not by the queue.')),
                ('activity', models.CharField(blank=True, max_length=300)),
                ('fraction', models.FloatField(default=0)),
                ('seconds_left', models.FloatField(blank=True, null=True)),
                ('conclusion', models.TextField(blank=True)),
                ('failure', models.TextField(blank=True)),
                ('notes', models.TextField(blank=True)),
                ('remarks', apps.experiments.fields.ExactJSONField(default=list, help_text='What the checks before queuing had to say.')),
                ('format_version', models.PositiveSmallIntegerField(default=1)),
                ('versions', apps.experiments.fields.ExactJSONField(default=dict, help_text='Of the packages that ran it.')),
                ('keys', apps.experiments.fields.ExactJSONField(help_text="The experiment file's keys, with the defaults filled in.")),
                ('cloned_from', models.ForeignKey(blank=True, null=True, on_delete=django.db.models.deletion.SET_NULL, related_name='clones', to='experiments.experiment')),
                ('owner', models.ForeignKey(blank=True, null=True, on_delete=django.db.models.deletion.PROTECT, to=settings.AUTH_USER_MODEL)),
            ],
        ),
        migrations.CreateModel(
            name='Installation',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('marker', models.CharField(max_length=32)),
                ('key_digest', models.CharField(max_length=64)),
            ],
        ),
        migrations.CreateModel(
            name='Worker',
            fields=[
                ('id', models.UUIDField(primary_key=True, serialize=False)),
                ('name', models.CharField(max_length=300)),
                ('device', models.CharField(max_length=50)),
                ('queue', models.CharField(choices=[('cpu', 'CPU'), ('gpu', 'GPU')], max_length=3)),
                ('slots', models.PositiveIntegerField(help_text='Training processes; 0 for `serve` and `run`, which take no units.')),
                ('started_at', models.DateTimeField(default=django.utils.timezone.now)),
                ('lease_until', models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name='LiveView',
            fields=[
                ('experiment', models.OneToOneField(on_delete=django.db.models.deletion.CASCADE, primary_key=True, serialize=False, to='experiments.experiment')),
                ('facts', apps.experiments.fields.ExactJSONField(default=dict)),
            ],
        ),
        migrations.CreateModel(
            name='Outcome',
            fields=[
                ('experiment', models.OneToOneField(on_delete=django.db.models.deletion.CASCADE, primary_key=True, related_name='outcome', serialize=False, to='experiments.experiment')),
                ('attempt', models.PositiveIntegerField()),
                ('thumbnail', apps.experiments.fields.ExactJSONField(default=None)),
                ('files', apps.experiments.fields.ExactJSONField(default=list, help_text='The names that `record` takes.')),
                ('runs', apps.experiments.fields.ExactJSONField(default=list)),
                ('report', apps.experiments.fields.ExactJSONField(default=dict)),
            ],
        ),
        migrations.AddField(
            model_name='experiment',
            name='worker',
            field=models.ForeignKey(blank=True, null=True, on_delete=django.db.models.deletion.SET_NULL, related_name='experiments', to='experiments.worker'),
        ),
        migrations.CreateModel(
            name='Label',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('facet', models.CharField(choices=[('task', 'Task'), ('material', 'Material'), ('tag', 'Tag')], max_length=10)),
                ('value', models.CharField(max_length=200)),
                ('experiment', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='labels', to='experiments.experiment')),
            ],
            options={
                'ordering': ['pk'],
                'constraints': [models.UniqueConstraint(fields=('facet', 'value', 'experiment'), name='one_label')],
            },
        ),
        migrations.CreateModel(
            name='UnitTicket',
            fields=[
                ('id', models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name='ID')),
                ('key', models.CharField(max_length=64)),
                ('cost', models.FloatField()),
                ('status', models.CharField(choices=[('queued', 'Queued'), ('running', 'Running'), ('done', 'Done'), ('failed', 'Failed'), ('cancelled', 'Cancelled')], default='queued', max_length=10)),
                ('attempt', models.PositiveIntegerField(default=0)),
                ('interruptions', models.PositiveIntegerField(default=0)),
                ('failure', models.TextField(blank=True)),
                ('experiment', models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name='tickets', to='experiments.experiment')),
                ('worker', models.ForeignKey(blank=True, null=True, on_delete=django.db.models.deletion.SET_NULL, related_name='tickets', to='experiments.worker')),
            ],
            options={
                'indexes': [models.Index(fields=['experiment', 'status'], name='experiments_experim_3f2c8f_idx')],
                'constraints': [models.UniqueConstraint(fields=('experiment', 'key'), name='one_ticket')],
            },
        ),
    ]
