import re

import pytest
from django.contrib.auth import get_user
from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import User
from django.core.management import call_command
from django.test import Client
from django.urls import reverse

from apps.accounts.models import Token

pytestmark = pytest.mark.django_db
PASSWORD, NEW_PASSWORD = "a thin ring of heat", "a corner hotspot"
NEW_PASSWORD_FIELDS = {"new_password1": NEW_PASSWORD, "new_password2": NEW_PASSWORD}


@pytest.fixture
def member():
    return User.objects.create_user("ada", password=PASSWORD)


def create_session(user):
    client = Client()
    client.force_login(user)
    return client


def create_token_client(user, name="a script"):
    return Client(headers={"Authorization": f"Bearer {Token(owner=user, name=name).issue_secret()}"})


def extract_link(response):
    return re.search(r'id="link".* value="([^"]+)"', response.text)[1]


def create_reset_link(administrator_client, user):
    return extract_link(administrator_client.post(reverse("accounts:reset-link", args=[user.pk])))


def is_reset_link_valid(link):
    return "A new password for" in Client().get(link, follow=True).text


def set_access(administrator_client, user, allow):
    administrator_client.post(reverse("accounts:set-access", args=[user.pk]), {"allow": ""} if allow else {})


@pytest.mark.parametrize("suspended_by", ["page", "database"])
def test_reactivation_restores_no_session_token_or_link(admin_client, member, suspended_by):
    session, token_client, link = (
        create_session(member),
        create_token_client(member),
        create_reset_link(admin_client, member),
    )
    assert token_client.get("/api/experiments").status_code == 200 and is_reset_link_valid(link)
    if suspended_by == "page":
        set_access(admin_client, member, allow=False)
    else:
        User.objects.filter(pk=member.pk).update(is_active=False)
    set_access(admin_client, member, allow=True)

    assert get_user(session).is_anonymous
    assert token_client.get("/api/experiments").status_code == 401
    assert not is_reset_link_valid(link)
    assert get_user(admin_client).is_superuser
    assert Client().login(username="ada", password=PASSWORD)


@pytest.mark.parametrize("changed_by", ["reset link", "password page", "changepassword"])
def test_new_password_revokes_sessions_tokens_and_links(admin_client, member, monkeypatch, changed_by):
    session, current_session, token_client = (
        create_session(member),
        create_session(member),
        create_token_client(member),
    )
    link = create_reset_link(admin_client, member)
    if changed_by == "reset link":
        current_session.post(current_session.get(link).url, NEW_PASSWORD_FIELDS)
    elif changed_by == "password page":
        current_session.post(reverse("accounts:password"), {"old_password": PASSWORD, **NEW_PASSWORD_FIELDS})
    else:
        monkeypatch.setattr("getpass.getpass", lambda prompt: NEW_PASSWORD)
        call_command("changepassword", "ada")

    assert User.objects.get(pk=member.pk).check_password(NEW_PASSWORD)
    assert get_user(session).is_anonymous
    assert token_client.get("/api/experiments").status_code == 401
    assert not is_reset_link_valid(link)
    assert get_user(current_session).is_authenticated == (changed_by != "changepassword")


def test_rehashing_a_password_at_sign_in_keeps_tokens(member):
    outdated_hash = make_password(PASSWORD, salt="short")
    User.objects.update(password=outdated_hash)
    token_client = create_token_client(member)
    assert Client().login(username="ada", password=PASSWORD)
    assert User.objects.get().password != outdated_hash
    assert token_client.get("/api/experiments").status_code == 200


def test_new_reset_link_invalidates_already_opened_link(admin_client, member):
    first_link, client = create_reset_link(admin_client, member), Client()
    form_url = client.get(first_link).url
    second_link = create_reset_link(admin_client, member)
    client.post(form_url, NEW_PASSWORD_FIELDS)
    assert User.objects.get(pk=member.pk).check_password(PASSWORD)
    assert (is_reset_link_valid(first_link), is_reset_link_valid(second_link)) == (False, True)


@pytest.mark.parametrize("change", ["suspension", "demotion"])
def test_demoted_administrator_links_remain_revoked(admin_client, member, change):
    second_admin = User.objects.create_superuser("deputy")
    second_admin_client = create_session(second_admin)
    reset_link = create_reset_link(second_admin_client, member)
    invitation = extract_link(second_admin_client.post(reverse("accounts:people"), {"role": "administrator"}))
    for is_restored in (False, True):
        if change == "suspension":
            set_access(admin_client, second_admin, allow=is_restored)
        else:
            role = "administrator" if is_restored else "member"
            admin_client.post(reverse("accounts:set-role", args=[second_admin.pk]), {"role": role})
        assert not is_reset_link_valid(reset_link)
        assert Client().get(invitation).status_code == 404


def test_administrator_lists_and_revokes_a_members_token(admin_client, authenticated_client, member):
    token_client, other_token_client = (
        create_token_client(member, "nightly sweep"),
        create_token_client(member),
    )
    revoke_url = reverse("accounts:revoke-token", args=[member.tokens.get(name="nightly sweep").pk])
    people_page = admin_client.get(reverse("accounts:people")).text
    assert "nightly sweep" in people_page and revoke_url in people_page
    assert authenticated_client.post(revoke_url).status_code == 403
    admin_client.post(revoke_url)
    assert [client.get("/api/experiments").status_code for client in (token_client, other_token_client)] == [
        401,
        200,
    ]


@pytest.mark.parametrize(
    ("username", "password", "expected"),
    [
        ("ada", PASSWORD, "Your account is suspended"),
        (" ada ", PASSWORD, "Your account is suspended"),
        ("ada", "a guess", "enter a correct username and password"),
        ("nobody", PASSWORD, "enter a correct username and password"),
    ],
)
def test_suspension_error_requires_correct_password(client, member, username, password, expected):
    User.objects.update(is_active=False)
    response = client.post(reverse("accounts:login"), {"username": username, "password": password})
    (error,) = response.context["form"].non_field_errors()
    assert expected in error
    assert get_user(client).is_anonymous


@pytest.mark.parametrize("path", ["/api/openapi.json", "/api/docs"])
def test_api_schema_returns_401_without_valid_token(member, path):
    assert create_token_client(member).get(path).status_code == 200
    response = Client(headers={"Authorization": "Bearer wrong"}).get(path)
    assert (response.status_code, response.json()) == (401, {"detail": "Unauthorized"})
    assert Client().get(path).status_code == (401 if path.endswith(".json") else 302)
