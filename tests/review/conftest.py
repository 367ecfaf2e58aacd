import pytest
from django.test import Client

from tests.support.experiment_specs import THREE_RULE_SEARCH_SPEC


@pytest.fixture
def reviewer_client(django_user_model):
    client = Client()
    client.force_login(django_user_model.objects.create_user("reviewer", is_staff=True))
    return client


@pytest.fixture
def decision(create_finished_experiment):
    return create_finished_experiment(THREE_RULE_SEARCH_SPEC).decisions.get()
