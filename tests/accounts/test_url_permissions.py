"""Every URL that the resolver knows, requested as an anonymous user, a member and a reviewer."""

import html
import re
from urllib.parse import urljoin, urlsplit

import pytest
from django.apps import apps
from django.contrib.auth.models import User
from django.test import Client
from django.urls import URLResolver, get_resolver, resolve, reverse

from apps.accounts.models import Invitation, Token
from apps.engine.problems.experiment_validation import validate_experiment
from apps.engine.spec.builtin_tasks import BUILTIN_TASKS
from apps.experiments import service
from apps.materials.models import Alloy
from apps.plan_builder.models import SavedPlan
from apps.tasks.models import SavedTask
from tests.support.experiment_specs import THREE_RULE_SEARCH_SPEC, TINY_TRAIN_SPEC
from tests.support.gallery_specs import GALLERY_MIXTURE_SEARCH_SPEC

pytestmark = pytest.mark.django_db
PUBLIC_VIEWS = {
    "accounts:login",
    "accounts:logout",
    "accounts:join",
    "accounts:reset",
    "health",
    "api-v1:api-root",
}
ADMINISTRATOR_PREFIXES = ("/accounts/people/", "/accounts/invitations/")
REVIEWER_PREFIXES = ("/admin/",)
OWNER_VIEWS = {"problems:edit", "materials:edit"}
PATH_PARAMETERS = {"suffix": "csv", "filename": "bundle.zip", "builtin": "burgers"}
WRITE_METHODS = ("post", "put", "patch", "delete")


def iterate_routes(patterns, prefix="/"):
    for pattern in patterns:
        if isinstance(pattern, URLResolver):
            yield from iterate_routes(pattern.url_patterns, prefix + str(pattern.pattern))
        else:
            yield prefix + str(pattern.pattern)


def list_view_names_by_url(object_ids):
    """Fill each route's integer parameters with each of `object_ids`. Every URL must resolve."""
    urls = {
        re.sub(
            r"<(?:\w+:)?(\w+)>",
            lambda match: PATH_PARAMETERS.get(match[1], "x"),
            re.sub(r"<int:\w+>", str(object_id), route),
        )
        for route in iterate_routes(get_resolver().url_patterns)
        for object_id in object_ids
    }
    return {url: resolve(url).view_name for url in sorted(urls)}


def dump_database():
    models = (
        model for model in apps.get_models() if model._meta.app_label not in ("sessions", "contenttypes")
    )
    rows = {model._meta.label: list(model.objects.values()) for model in models}
    return rows | {"auth.User": list(User.objects.values("username", "password", "is_active", "is_staff"))}


@pytest.fixture
def object_ids(user, create_finished_experiment, admin_user):
    """The primary keys of one instance of each model, none owned by the requesting user."""
    failed_experiment = service.create_experiment(
        validate_experiment(TINY_TRAIN_SPEC), {}, owner=user, status="failed"
    )
    instances = [
        *(
            create_finished_experiment(spec_data)
            for spec_data in (THREE_RULE_SEARCH_SPEC, GALLERY_MIXTURE_SEARCH_SPEC)
        ),
        failed_experiment,
        service.create_experiment(validate_experiment(TINY_TRAIN_SPEC), {}, owner=user),
        SavedPlan.objects.create(name="a plan", owner=user, keys=["rad"] * 3),
        SavedTask.objects.create(
            name="a task", owner=user, keys=BUILTIN_TASKS["burgers"].task.model_dump(mode="json")
        ),
        Alloy.objects.create(name="4140", owner=user, density=7850, heat_capacity=470, conductivity=42),
        Token.objects.create(name="a script", owner=user),
        Invitation.objects.create(invited_by=admin_user),
    ]
    return {instance.pk for instance in (*instances, instances[0].decisions.get(), user)}


def test_anonymous_user_reaches_only_public_views(client, object_ids):
    rows_before = dump_database()
    for url, name in list_view_names_by_url(object_ids).items():
        for method in ("get", *WRITE_METHODS):
            response = getattr(client, method)(url)
            redirects_to_login = response.status_code == 302 and response.url.startswith(
                reverse("accounts:login")
            )
            is_api_rejection = name.startswith("api") and response.status_code in (401, 405)
            assert redirects_to_login or is_api_rejection or name in PUBLIC_VIEWS, (
                method,
                url,
                response.status_code,
            )
    assert dump_database() == rows_before


@pytest.mark.parametrize("is_reviewer", [False, True], ids=["member", "reviewer"])
def test_non_owner_can_read_but_not_modify(object_ids, is_reviewer):
    client = Client()
    client.force_login(User.objects.create_user("colleague", is_staff=is_reviewer))
    forbidden_prefixes = ADMINISTRATOR_PREFIXES + (() if is_reviewer else REVIEWER_PREFIXES)
    rows_before, view_names = dump_database(), list_view_names_by_url(object_ids)
    for url, name in view_names.items():
        read_status = client.get(url).status_code
        is_object_url = url.startswith(forbidden_prefixes) or re.search(r"/\d+(/|$)", url)
        write_statuses = [
            getattr(client, method)(url).status_code for method in WRITE_METHODS if is_object_url
        ]
        if url.startswith(forbidden_prefixes):
            assert {read_status, *write_statuses} == {403}, url
        else:
            assert max(read_status, *write_statuses, 0) < 500, url
            assert read_status not in (401, 403) or name in OWNER_VIEWS, url
    rows_after = dump_database()
    assert [row for table, rows in rows_before.items() for row in rows if row not in rows_after[table]] == []
    assert len(set(view_names.values())) > 60


@pytest.mark.parametrize("is_reviewer", [False, True], ids=["member", "reviewer"])
def test_all_links_return_200_for_their_viewer(object_ids, is_reviewer):
    client = Client()
    client.force_login(User.objects.create_user("colleague", is_staff=is_reviewer))
    pending_urls, visited_paths = ["/"], set()
    while pending_urls:
        url = pending_urls.pop(0)
        parts = urlsplit(url)
        if parts.netloc or parts.scheme or parts.path.startswith("/static/") or parts.path in visited_paths:
            continue
        visited_paths.add(parts.path)
        response = client.get(url, follow=True)
        assert response.status_code == 200, url
        if response["Content-Type"].startswith("text/html"):
            links = re.findall(r'\shref="([^"]+)"', response.text)
            pending_urls += [urljoin(url, html.unescape(link)) for link in links if "/exports/" not in link]
    assert any(path.startswith("/admin/review/") for path in visited_paths) == is_reviewer
