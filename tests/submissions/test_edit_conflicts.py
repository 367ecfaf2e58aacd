"""A form that was opened on an older version does not silently overwrite a newer one."""

import pytest

from apps.materials.models import Alloy
from apps.tasks.models import SavedTask
from tests.support.form_data import build_task_post_data

pytestmark = pytest.mark.django_db


def get_task_fields(client, task):
    return build_task_post_data(task.task, version=client.get(task.get_absolute_url()).context["version"])


@pytest.mark.parametrize("newer_change", [{"equation": "u_xx = 1"}, {"name": "Bar"}, {"constants": "k = 2"}])
def test_stale_form_overwrites_task_only_on_second_save(authenticated_client, saved_task, newer_change):
    url, fields = saved_task.get_absolute_url(), get_task_fields(authenticated_client, saved_task)
    assert authenticated_client.post(url, fields | newer_change).status_code == 302
    newer_task_data = SavedTask.objects.get().keys

    older_fields = fields | {"equation": "u_xx = 7"}
    invalid_response = authenticated_client.post(url, older_fields | {"name": ""})
    assert invalid_response.context["version"] == fields["version"]
    conflict_response = authenticated_client.post(url, older_fields)
    assert "changed elsewhere" in conflict_response.text and "u_xx = 7" in conflict_response.text
    assert SavedTask.objects.get().keys == newer_task_data

    authenticated_client.post(url, older_fields | {"version": conflict_response.context["version"]})
    assert SavedTask.objects.get().keys["equation"] == "u_xx = 7"


def test_stale_form_overwrites_alloy_only_on_second_save(authenticated_client, alloy):
    url = f"/thermal/materials/{alloy.pk}/"
    fields = {"name": "4140", "density": 7850, "heat_capacity": 470, "conductivity": 42}
    fields["version"] = authenticated_client.get(url).context["version"]
    authenticated_client.post(url, fields | {"density": 7900})

    conflict_response = authenticated_client.post(url, fields | {"conductivity": 50})
    assert "changed elsewhere" in conflict_response.text
    assert Alloy.objects.values_list("density", "conductivity").get() == (7900, 42)

    authenticated_client.post(
        url, fields | {"conductivity": 50, "version": conflict_response.context["version"]}
    )
    assert Alloy.objects.values_list("density", "conductivity").get() == (7850, 50)
