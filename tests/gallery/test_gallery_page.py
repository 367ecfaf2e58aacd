import csv
import io
import re
import uuid
from base64 import b64decode
from datetime import timedelta

import pytest
from django.contrib.auth.models import User
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.urls import reverse
from django.utils import timezone
from django.utils.html import strip_tags
from PIL import Image

from apps.engine.number_format import format_percentage
from apps.experiments.models import Experiment, Outcome, UnitTicket, Worker
from apps.gallery.forms import NotesForm
from tests.support.experiment_specs import THREE_RULE_SEARCH_SPEC, TINY_TRAIN_SPEC
from tests.support.gallery_specs import INJECTION_TEXT, PLATE_COMPARISON_SPEC

pytestmark = pytest.mark.django_db
GALLERY_URL = reverse("gallery:index")


def create_experiment_row(title, labels=(), **columns):
    defaults = {"kind": "train", "recipe": "paper", "status": "done", "keys": TINY_TRAIN_SPEC}
    experiment = Experiment.objects.create(title=title, **defaults | columns)
    for facet, value in labels:
        experiment.labels.create(facet=facet, value=value)
    return experiment


def list_titles(client, query=""):
    return [row[0].title for row in client.get(f"{GALLERY_URL}?{query}").context["rows"]]


@pytest.fixture
def gallery_rows(user):
    create_experiment_row(
        "ring",
        [("task", "thin-ring"), ("tag", "draft")],
        headline_error=0.2,
        owner=user,
        notes="Ölbad at 50%",
    )
    create_experiment_row(
        "steel", [("task", "plate"), ("material", "SS 316L")], headline_error=0.01, kind="cfm"
    )
    create_experiment_row("broken", [("task", "thin-ring")], status="failed", conclusion="It diverged")
    create_experiment_row("old", [("task", "thin-ring")], headline_error=0.1, archived=True)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("", "broken steel ring"),
        ("task=thin-ring", "broken ring"),
        ("task=thin-ring&tag=draft", "ring"),
        ("material=SS+316L", "steel"),
        ("kind=cfm", "steel"),
        ("owner=member", "ring"),
        ("status=failed", "broken"),
        ("archived=only", "old"),
        ("archived=too&sort=error", "steel old ring broken"),
        ("sort=-error&view=table", "ring steel broken"),
        ("sort=oldest", "ring steel broken"),
        ("q=THIN+diverged", "broken"),
        ("q=ölbad", "ring"),
        ("q=%25", "ring"),
        ("q=316l", "steel"),
        ("q=member", "ring"),
        ("tag=none", ""),
        ("tag=Draft", "ring"),
        ("task=Thin-Ring", "broken ring"),
        ("material=ss++316l", "steel"),
        ("owner=MEMBER", "ring"),
    ],
)
def test_query_filters_and_sorts_experiments(authenticated_client, gallery_rows, query, expected):
    assert list_titles(authenticated_client, query) == expected.split()


@pytest.mark.parametrize("query", ["sort=title", "q=%00", "q=" + "a+" * 13, "kind=x", "view=x"])
def test_invalid_filter_is_reported_and_others_apply(authenticated_client, gallery_rows, query):
    assert "was left out" in authenticated_client.get(f"{GALLERY_URL}?{query}").text
    assert list_titles(authenticated_client, f"{query}&task=plate") == ["steel"]


def test_pagination_lists_each_experiment_once_when_errors_tie(authenticated_client):
    created_titles = [
        create_experiment_row(f"run {number}", headline_error=0.5).title for number in range(60)
    ]
    assert [
        title for page in (1, 2, 3) for title in list_titles(authenticated_client, f"sort=error&p={page}")
    ] == created_titles[::-1]
    assert list_titles(authenticated_client, "p=x&id=x&id=" + "9" * 30) == list_titles(authenticated_client)


def test_listing_export_applies_filters(authenticated_client, gallery_rows):
    response = authenticated_client.get(reverse("gallery:listing", args=["csv"]), {"task": "thin-ring"})
    assert [line.split(",")[1] for line in response.getvalue().decode().splitlines()] == [
        "title",
        "broken",
        "ring",
    ]


def test_listing_export_ends_with_tasks_materials_and_tags(authenticated_client, gallery_rows):
    create_experiment_row("many", [("task", "heat"), ("task", "wave"), ("tag", "=a"), ("tag", "b")])
    response = authenticated_client.get(reverse("gallery:listing", args=["csv"]))
    assert [row[-3:] for row in csv.reader(response.getvalue().decode().splitlines())] == [
        ["task", "materials", "tags"],
        ["heat; wave", "", "'=a; b"],
        ["thin-ring", "", ""],
        ["plate", "SS 316L", ""],
        ["thin-ring", "", "draft"],
    ]


@pytest.mark.parametrize(
    "url", [GALLERY_URL, f"{GALLERY_URL}?view=table&q=ring&sort=error", "/admin/review/frozendecision/"]
)
def test_query_count_is_independent_of_experiment_count(admin_client, create_finished_experiment, url):
    def count_queries():
        with CaptureQueriesContext(connection) as captured:
            assert admin_client.get(url).status_code == 200
        return len(captured)

    create_finished_experiment(THREE_RULE_SEARCH_SPEC)
    initial_count = count_queries()
    for number in range(4):
        create_finished_experiment(
            THREE_RULE_SEARCH_SPEC, owner=User.objects.create_user(f"owner-{number}")
        ).set_labels("tag", [str(number)])
    assert count_queries() == initial_count


def test_plate_is_listed_and_sorted_by_rise_error(authenticated_client, create_finished_experiment):
    plate = create_finished_experiment(PLATE_COMPARISON_SPEC)
    (run,) = plate.outcome.runs
    assert (plate.error, plate.headline_error) == pytest.approx((run["error"], run["rise_error"]))
    between = (run["error"] + run["rise_error"]) / 2
    equation = create_experiment_row("equation", error=between, headline_error=between)
    assert list_titles(authenticated_client, "sort=error") == [equation.title, plate.title]
    for view in ("", "table"):
        text = strip_tags(authenticated_client.get(GALLERY_URL, {"view": view}).text)
        assert re.search(rf"{format_percentage(run['rise_error'])} ?error on the rise", text)
    items = authenticated_client.get("/api/experiments", {"sort": "error"}).json()["items"]
    assert [item["error"] for item in items] == [plate.error, between]


def test_thumbnail_renders_first_row_at_bottom(authenticated_client):
    Outcome.objects.create(experiment=create_experiment_row("ramp"), attempt=1, thumbnail=[[0, 0], [1, 1]])
    data = re.search(r"data:image/png;base64,([^\"]+)", authenticated_client.get(GALLERY_URL).text)[1]
    image = Image.open(io.BytesIO(b64decode(data))).convert("L")
    assert image.getpixel((0, 0)) > image.getpixel((0, 1))


def save_notes(client, experiment, version=None, **values):
    form = NotesForm(Experiment.objects.get(pk=experiment.pk)).initial | values
    return client.post(
        reverse("gallery:notes", args=[experiment.pk]), form | ({"version": version} if version else {})
    )


def test_owner_can_edit_notes_and_archive(authenticated_client, create_finished_experiment):
    experiment = create_finished_experiment(TINY_TRAIN_SPEC)
    save_notes(
        authenticated_client,
        experiment,
        title=INJECTION_TEXT,
        tags=" Draft,draft ,, <b>fig  3",
        notes=INJECTION_TEXT,
    )
    experiment = Experiment.objects.get()
    assert (experiment.title, experiment.tags, experiment.notes) == (
        INJECTION_TEXT,
        ["draft", "<b>fig 3"],
        INJECTION_TEXT,
    )
    for url in (GALLERY_URL, f"{GALLERY_URL}?view=table", experiment.get_absolute_url()):
        text = authenticated_client.get(url).text
        assert "&lt;img src=x&gt;" in text and "<img src=x>" not in text and "<b>fig" not in text
    archive_url = reverse("gallery:archive", args=[experiment.pk])
    assert authenticated_client.post(archive_url, follow=True).status_code == 200
    assert list_titles(authenticated_client) == []
    authenticated_client.post(archive_url, {"restore": ""})
    assert list_titles(authenticated_client) == [INJECTION_TEXT]


def test_invalid_notes_form_preserves_input(authenticated_client, user):
    experiment = create_experiment_row("ring", owner=user)
    text = save_notes(authenticated_client, experiment, tags="x" * 41, notes="a long thought").text
    assert "at most 40 characters" in text and "a long thought" in text


def test_notes_form_reports_concurrent_edit_before_overwriting(authenticated_client, admin_client, user):
    experiment = create_experiment_row("ring", owner=user)
    initial_version = NotesForm(experiment).initial["version"]
    save_notes(admin_client, experiment, notes="the administrator wrote")
    response = save_notes(authenticated_client, experiment, version=initial_version, notes="the owner wrote")
    assert "the administrator wrote" in response.text and "the owner wrote" in response.text
    assert Experiment.objects.get().notes == "the administrator wrote"
    save_notes(
        authenticated_client,
        experiment,
        version=response.context["form"]["version"].value(),
        notes="both",
    )
    assert Experiment.objects.get().notes == "both"


def test_queue_page_lists_live_workers_and_experiments(authenticated_client):
    def create_worker(name, lease_minutes):
        lease_until = timezone.now() + timedelta(minutes=lease_minutes)
        return Worker.objects.create(
            id=uuid.uuid4(), name=name, device="cuda:0", slots=1, lease_until=lease_until
        )

    running, _ = (
        create_experiment_row("being trained", status="running"),
        create_experiment_row("in line", status="queued"),
    )
    assert "No worker is up" in authenticated_client.get(reverse("gallery:queue")).text
    UnitTicket.objects.create(
        experiment=running, key="k", cost=1, status="running", worker=create_worker("node-1", 5)
    )
    create_worker("node-gone", -5)
    text = authenticated_client.get(reverse("gallery:queue")).text
    assert all(
        expected_text in text for expected_text in ("node-1", "cuda:0", "1 unit of being trained", "in line")
    )
    assert "node-gone" not in text and "No worker is up" not in text
