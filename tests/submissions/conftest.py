import pytest

from apps.engine.problems.experiment_validation import validate_experiment
from apps.experiments import service
from apps.materials.models import Alloy
from apps.tasks.models import SavedTask
from tests.support.experiment_specs import LINEAR_1D_TASK, TINY_TRAIN_SPEC


@pytest.fixture
def queued_experiment(user):
    return service.create_experiment(validate_experiment(TINY_TRAIN_SPEC), {}, owner=user)


@pytest.fixture
def saved_task(user):
    return SavedTask.objects.create(name="Rod", owner=user, keys={**LINEAR_1D_TASK, "name": "Rod"})


@pytest.fixture
def alloy(user):
    return Alloy.objects.create(name="4140", owner=user, density=7850, heat_capacity=470, conductivity=42)


@pytest.fixture
def administrator(user):
    user.is_staff = user.is_superuser = True
    user.save()
    return user
