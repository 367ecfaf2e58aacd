import re
from datetime import timedelta

import pytest
from django.contrib.auth import get_user
from django.contrib.auth.models import User
from django.db.models import F
from django.test import Client
from django.urls import reverse
from playwright.sync_api import expect

from apps.accounts import throttle
from apps.accounts.models import Invitation, SignInAttempt, create_bootstrap_link
from apps.accounts.roles import Role
from tests.support.browser import assert_page_accessible
from tests.support.experiment_specs import TINY_TRAIN_SPEC

pytestmark = pytest.mark.django_db
PASSWORD = "a thin ring of heat"
BASE_URL = "http://testserver/"


def register_user(link, username, password=PASSWORD):
    client = Client()
    return client, client.post(link, {"username": username, "password1": password, "password2": password})


def sign_in(username, password, address="10.0.0.1", **fields):
    form_data = {"username": username, "password": password, **fields}
    return Client().post(reverse("accounts:login"), form_data, REMOTE_ADDR=address)


def extract_link(response):
    return re.search(r'id="link".* value="([^"]+)"', response.text)[1]


def create_invitation_link(client, role):
    return extract_link(client.post(reverse("accounts:people"), {"invitee": "A colleague", "role": role}))


@pytest.fixture
def administrator_client():
    return register_user(create_bootstrap_link(BASE_URL), "head")[0]


@pytest.fixture
def member():
    return User.objects.create_user("ada", password=PASSWORD)


def test_bootstrap_link_creates_one_administrator():
    earlier_link, link = create_bootstrap_link(BASE_URL), create_bootstrap_link(BASE_URL)
    assert not User.objects.exists()
    client, response = register_user(link, "head")
    assert response.url == "/"
    assert Role.from_user(get_user(client)) == Role.ADMINISTRATOR
    assert create_bootstrap_link(BASE_URL) is None
    assert [register_user(used_link, "late")[1].status_code for used_link in (link, earlier_link)] == [
        404,
        404,
    ]
    assert User.objects.count() == 1


def test_bootstrap_link_is_invalid_once_superuser_exists():
    link = create_bootstrap_link(BASE_URL)
    User.objects.create_superuser("root")
    assert register_user(link, "late")[1].status_code == 404


def test_link_stays_valid_after_get_or_weak_password(client):
    link = create_bootstrap_link(BASE_URL)
    assert client.get(link).status_code == 200
    assert "too common" in register_user(link, "head", "password")[1].text
    assert register_user(link, "head")[1].status_code == 302


def test_only_one_concurrent_redemption_succeeds():
    create_bootstrap_link(BASE_URL), create_bootstrap_link(BASE_URL)
    assert [invitation.redeem_link() for invitation in list(Invitation.objects.all())] == [True, False]


@pytest.mark.parametrize("role", Role)
def test_invitation_assigns_role_and_is_single_use(administrator_client, role):
    link = create_invitation_link(administrator_client, role)
    assert link.split("/")[-2] not in str(Invitation.objects.values().get())
    assert Role.from_user(get_user(register_user(link, "ada")[0])) == role
    assert register_user(link, "bo")[1].status_code == 404


@pytest.mark.parametrize("cause", ["withdrawn", "expired", "author suspended"])
def test_invalidated_invitation_returns_404(administrator_client, cause):
    link = create_invitation_link(administrator_client, Role.REVIEWER)
    if cause == "withdrawn":
        administrator_client.post(reverse("accounts:withdraw", args=[Invitation.objects.get().pk]))
    elif cause == "expired":
        Invitation.objects.update(created_at=F("created_at") - timedelta(days=7))
    else:
        User.objects.update(is_active=False)
    assert register_user(link, "ada")[1].status_code == 404


def test_reset_link_is_single_use_and_clears_throttle(administrator_client, member):
    for _ in range(throttle.MAX_ATTEMPTS_PER_USERNAME_AND_ADDRESS):
        sign_in("ada", "forgotten")
    link = extract_link(administrator_client.post(reverse("accounts:reset-link", args=[member.pk])))
    client, new_password = Client(), "a corner hotspot"
    client.post(client.get(link).url, {"new_password1": new_password, "new_password2": new_password})
    assert get_user(client) == member
    assert (sign_in("ada", PASSWORD).status_code, sign_in("ada", new_password).status_code) == (200, 302)
    assert "no longer works" in Client().get(link).text


def test_password_change_invalidates_other_sessions(member):
    current_client, other_client, new_password = Client(), Client(), "a corner hotspot"
    for client in (current_client, other_client):
        client.force_login(member)
    form_data = {"old_password": PASSWORD, "new_password1": new_password, "new_password2": new_password}
    current_client.post(reverse("accounts:password"), form_data)
    assert (get_user(current_client) == member, get_user(other_client).is_anonymous) == (True, True)


def test_suspension_revokes_access_immediately(administrator_client, member, client):
    client.force_login(member)
    link = extract_link(administrator_client.post(reverse("accounts:reset-link", args=[member.pk])))
    administrator_client.post(reverse("accounts:set-access", args=[member.pk]))
    assert get_user(client).is_anonymous
    assert sign_in("ada", PASSWORD).status_code == 200
    assert "no longer works" in Client().get(link).text
    administrator_client.post(reverse("accounts:set-access", args=[member.pk]), {"allow": ""})
    assert sign_in("ada", PASSWORD).status_code == 302


def test_administrator_sets_roles_of_other_users_only(administrator_client, member):
    administrator_client.post(reverse("accounts:set-role", args=[member.pk]), {"role": "reviewer"})
    assert Role.from_user(User.objects.get(username="ada")) == Role.REVIEWER
    for name in ("accounts:set-role", "accounts:set-access"):
        assert (
            administrator_client.post(
                reverse(name, args=[get_user(administrator_client).pk]), {"role": "member"}
            ).status_code
            == 403
        )


def test_failed_logins_are_throttled_within_window(member):
    for name in ("ada", "Ada", "ADA", " ada", "ada"):
        assert sign_in(name, "guess").status_code == 200
    throttled_response = sign_in("ada", PASSWORD)
    assert (throttled_response.status_code, "Try again in 15 minutes" in throttled_response.text) == (
        429,
        True,
    )
    assert sign_in("ada", PASSWORD, address="10.0.0.2").status_code == 302
    assert sign_in("ada", PASSWORD).status_code == 429
    SignInAttempt.objects.update(at=F("at") - throttle.THROTTLE_WINDOW)
    assert sign_in("ada", PASSWORD).status_code == 302


def test_throttle_applies_across_addresses_and_usernames():
    delays_by_address = [
        throttle.record_login_attempt("ada", f"10.0.0.{n}")
        for n in range(throttle.MAX_ATTEMPTS_PER_USERNAME + 1)
    ]
    delays_by_username = [
        throttle.record_login_attempt(f"name-{n}", "10.0.1.1")
        for n in range(throttle.MAX_ATTEMPTS_PER_ADDRESS + 1)
    ]
    for delays in (delays_by_address, delays_by_username):
        assert delays[-1] and not any(delays[:-1])


def test_login_redirects_only_to_same_host(member):
    assert sign_in("ada", PASSWORD, next="/gallery/").url == "/gallery/"
    assert sign_in("ada", PASSWORD, next="//elsewhere.invalid/").url == "/"


def test_browser_bootstrap_and_form_input_after_session_expiry(page, live_server, create_finished_experiment):
    page.context.clear_cookies()
    page.goto(create_bootstrap_link(live_server.url))
    assert_page_accessible(page)
    page.get_by_label("Username").fill("head")
    for password_input in page.get_by_label("Password").all():
        password_input.fill(PASSWORD)
    page.get_by_role("button", name="Make my account").click()
    expect(page).to_have_url("/")
    page.get_by_role("link", name="People").click()
    page.get_by_role("button", name="Make a link").click()
    expect(page.locator("#link")).to_have_value(re.compile("/accounts/join/"))
    assert_page_accessible(page)

    experiment_url = create_finished_experiment(TINY_TRAIN_SPEC).get_absolute_url()
    page.goto(experiment_url)
    page.get_by_label("Notes").fill("a long thought")
    page.wait_for_load_state("networkidle")
    page.expects_failed_requests = True
    page.context.clear_cookies(name="pinnweb_session")
    page.get_by_role("button", name="Save").click()
    expect(page.locator("form").get_by_text("You have been signed out")).to_be_in_viewport()
    expect(page.get_by_label("Notes")).to_have_value("a long thought")
    expect(page).to_have_url(experiment_url)
