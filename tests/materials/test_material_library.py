import json

import pytest

from apps.materials.models import Alloy

LIBRARY_URL = "/thermal/materials/"
STEEL_FIELDS = {
    "name": "4140",
    "density": "7850",
    "heat_capacity": "470",
    "conductivity": "42",
    "liquidus": "1450 C",
}


def test_alloy_is_created_listed_edited_and_deleted(authenticated_client, user):
    authenticated_client.post(LIBRARY_URL, STEEL_FIELDS)
    alloy = Alloy.objects.get()
    assert (alloy.liquidus, alloy.owner) == (1723.15, user)
    alloy_options = authenticated_client.get("/thermal/new/").context["alloy_options"]
    assert json.loads(alloy_options[alloy.name])["conductivity"] == 42
    authenticated_client.post(f"{LIBRARY_URL}{alloy.pk}/", STEEL_FIELDS | {"liquidus": ""})
    assert Alloy.objects.get().liquidus is None
    authenticated_client.post(f"{LIBRARY_URL}{alloy.pk}/delete/")
    assert not Alloy.objects.exists()


@pytest.mark.parametrize(
    "changes",
    [{"name": "copper"}, {"name": "OWN"}, {"density": "7.85"}, {"conductivity": ""}, {"liquidus": "hot"}],
)
def test_alloy_form_reports_error_under_its_field(authenticated_client, changes):
    Alloy.objects.create(name="Own", density=1000, heat_capacity=500, conductivity=5)
    form = authenticated_client.post(LIBRARY_URL, STEEL_FIELDS | changes).context["form"]
    assert list(form.errors) == list(changes)


def test_edit_and_delete_are_forbidden_for_non_owner(authenticated_client, django_user_model):
    owner = django_user_model.objects.create_user("other")
    alloy = Alloy.objects.create(name="Own", density=1000, heat_capacity=500, conductivity=5, owner=owner)
    for path in "", "delete/":
        assert authenticated_client.post(f"{LIBRARY_URL}{alloy.pk}/{path}", STEEL_FIELDS).status_code == 403
