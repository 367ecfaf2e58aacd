"""Browser tests of drafts, duplicate submissions and failed requests."""

import json
import re

import pytest
from django.contrib.auth.models import User
from django.test import Client
from playwright.sync_api import expect

from apps.accounts.models import Invitation, Token
from apps.engine.problems.experiment_validation import validate_experiment
from apps.experiments import service
from apps.experiments.deletion import delete_experiment
from apps.experiments.models import ExecutionStatus, Experiment
from apps.materials.models import Alloy
from apps.plan_builder.models import SavedPlan
from apps.predictions.model_cache import load_predictor
from apps.review.models import VERDICT_EVENTS, Entry
from apps.tasks.models import ReferenceFile, SavedTask
from tests.support.browser import assert_page_accessible
from tests.support.experiment_specs import THREE_RULE_SEARCH_SPEC, TINY_TRAIN_SPEC
from tests.support.form_data import REFERENCE_CSV_BYTES
from tests.support.plate_specs import ALPHA_SWEEP_SPEC, PARAMETRIC_ROD_SPEC

PASSWORD = "a long passphrase 42"
LINE_TOML = """kind = "train"
seeds = [3, 1]
[task]
domain = { x = [0, 1] }
equation = "u_xx = 0"
reference = "line.csv"
conditions = [{ on = "boundary", equation = "u = x" }]
"""


@pytest.fixture
def page(page):
    """These tests draw no figure, and loading Plotly would be most of their time."""
    page.add_init_script("IntersectionObserver.prototype.observe = () => {}")
    page.context.route("**/figures/plotly*", lambda route: route.fulfill(content_type="text/javascript"))
    page.expects_failed_requests = True
    return page


def get_button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def build_upload(name, content):
    return {"name": name, "mimeType": "application/octet-stream", "buffer": content}


def sign_in_from_another_tab(page, user):
    """Replace the session and the CSRF cookie, as a sign-in does."""
    client = Client()
    client.force_login(user)
    cookies = {"pinnweb_session": client.cookies["pinnweb_session"].value, "csrftoken": "n" * 32}
    origin = page.evaluate("location.origin")
    page.context.add_cookies(
        [{"name": name, "value": value, "url": origin} for name, value in cookies.items()]
    )


def expect_failure(page, text):
    expect(page.locator(".request-failure", has_text=text).first).to_be_in_viewport()


def test_draft_keeps_loaded_file_across_reload_link_and_back(page):
    page.goto("/")
    files = [
        build_upload("line.toml", LINE_TOML.encode("utf-16")),
        build_upload("line.csv", REFERENCE_CSV_BYTES),
    ]
    page.locator("#load").set_input_files(files)
    expect(page.locator("#attached")).to_have_text("Attached: line.csv.")
    page.get_by_label("Name", exact=True).fill("My line")
    page.locator('#palette [data-rule="rad"]').press("2")

    def navigate_away_and_back():
        page.get_by_role("link", name="Materials").click()
        page.go_back()

    for navigate in (
        page.reload,
        navigate_away_and_back,
        page.get_by_role("link", name="New", exact=True).click,
    ):
        with page.expect_navigation(url="/"):
            navigate()
        expect(page.locator(".draft-notice")).to_contain_text("Restored your unsent draft")
        expect(page.get_by_role("radio", name="Own task")).to_be_checked()
        expect(page.locator("#stages li").nth(1).locator(".rule-card")).to_contain_text("RAD")
    assert_page_accessible(page)

    get_button(page, "Train").dblclick()
    expect(page.locator("#status")).to_have_text("Queued")
    experiment = Experiment.objects.get()
    assert (experiment.title, experiment.keys["seeds"], experiment.keys["plan"][1]) == (
        "My line",
        [3, 1],
        "rad",
    )
    assert experiment.read_uploads() == {"line.csv": REFERENCE_CSV_BYTES}
    page.goto("/")
    expect(page.get_by_label("Name", exact=True)).to_have_value("")
    expect(page.locator(".draft-notice")).to_have_count(0)


def test_input_before_script_load_is_saved_as_draft(page):
    pending_routes = []
    page.route("**/forms/drafts.js", lambda route: pending_routes.append(route), times=1)
    with page.expect_request("**/forms/drafts.js"):
        page.goto("/thermal/materials/", wait_until="commit")
    page.locator("#id_name").fill("Early")
    pending_routes[0].continue_()
    page.wait_for_load_state()
    page.reload()
    expect(page.locator("#id_name")).to_have_value("Early")


def test_draft_is_per_user_and_not_auto_restored_on_prefilled_form(page, queued_experiment):
    seeds = page.get_by_label("Seeds")
    page.goto(f"/?from={queued_experiment.pk}")
    seeds.fill("5")
    page.goto("/")
    expect(seeds).to_have_value("29")
    seeds.fill("7")
    page.goto(f"/?from={queued_experiment.pk}")
    expect(seeds).to_have_value("29")
    get_button(page, "Restore the draft").click()
    expect(seeds).to_have_value("5")
    get_button(page, "Discard the draft").click()
    expect(seeds).to_have_value("29")
    page.reload()
    expect(page.locator(".draft-notice")).to_have_count(0)

    sign_in_from_another_tab(page, User.objects.create_user("colleague"))
    page.goto("/")
    expect(seeds).to_have_value("29")


def test_plate_draft_keeps_rows_and_double_click_queues_once(page):
    page.goto("/thermal/new/")
    for _ in range(4):
        page.get_by_label("Remove this alloy").first.click()
    page.get_by_label("Add an alloy from the library").select_option(label="SS 316L")
    page.get_by_label("Length, mm").fill("-1")
    get_button(page, "Train").click()
    expect(page.get_by_label("Length, mm")).to_be_focused()
    page.goto("/thermal/new/")
    expect(page.get_by_label("Length, mm")).to_have_value("-1")
    page.get_by_label("Length, mm").fill("45")
    page.reload()
    get_button(page, "Train").dblclick()
    expect(page.locator("#status")).to_have_text("Queued")
    experiment = Experiment.objects.get()
    assert (experiment.materials, experiment.keys["task"]["length"]) == (["Copper", "SS 316L"], 45)


def test_draft_persists_if_rejection_page_fails_to_load(page):
    page.goto("/thermal/materials/")
    page.get_by_label("Density").fill("-1")
    with page.expect_navigation():
        get_button(page, "Add to the library").click()
    page.route(
        "**/materials/",
        lambda route: route.abort() if route.request.is_navigation_request() else route.fallback(),
    )
    with page.expect_event("requestfailed", lambda request: request.is_navigation_request()):
        get_button(page, "Add to the library").click()
    page.unroute("**/materials/")
    page.wait_for_url("chrome-error://**")
    page.goto("/thermal/materials/")
    expect(page.get_by_label("Density")).to_have_value("-1")


def test_editor_draft_keeps_column_mapping_and_detects_newer_version(page, saved_task):
    page.goto(saved_task.get_absolute_url())
    page.locator("#upload").set_input_files(
        build_upload("rod.csv", REFERENCE_CSV_BYTES.replace(b"x,u", b"a,b"))
    )
    page.get_by_label("Column for x").select_option("a")
    page.get_by_label("Column for u").select_option("b")
    page.locator("#id_equation").fill("2 u_xx = 0")
    page.reload()
    expect(page.get_by_label("Column for u")).to_have_value("b")
    expect(page.locator("#task-status")).to_have_text("Passes every check")

    SavedTask.objects.update(keys={**saved_task.keys, "equation": "3 u_xx = 0"})
    page.reload()
    expect(page.locator("#id_equation")).to_have_value("3 u_xx = 0")
    get_button(page, "Restore the draft").click()
    get_button(page, "Save").click()
    expect(page.get_by_text("it was changed elsewhere")).to_be_visible()
    get_button(page, "Save").dblclick()
    expect(page.get_by_text("Saved Rod.")).to_be_visible()
    expect(page.locator(".draft-notice")).to_have_count(0)
    spec_data = SavedTask.objects.get().keys
    assert (spec_data["equation"], spec_data["reference_columns"]) == ("2 u_xx = 0", {"x": "a", "u": "b"})


def test_expired_upload_can_be_removed_from_draft(page, saved_task):
    page.goto(saved_task.get_absolute_url())
    page.locator("#upload").set_input_files(build_upload("rod.csv", REFERENCE_CSV_BYTES))
    expect(page.get_by_label("Column for x")).to_be_visible()
    ReferenceFile.objects.all().delete()
    page.reload()
    expect(page.locator("#errors-file")).to_contain_text("no longer stored")
    get_button(page, "Go on without the file").click()
    expect(page.locator("#task-status")).to_have_text("Passes every check")


def test_unsaved_notes_persist_across_archiving_and_status_change(page, queued_experiment):
    notes = page.get_by_label("Notes")
    page.goto(queued_experiment.get_absolute_url())
    notes.fill("first")
    get_button(page, "Archive").click()
    expect(get_button(page, "Restore")).to_be_visible()
    expect(notes).to_have_value("first")

    notes.fill("first, second")
    Experiment.objects.update(status=ExecutionStatus.CANCELLED)
    expect(page.locator("#status")).to_have_text("Cancelled")
    expect(notes).to_be_focused()
    page.keyboard.type(", third")
    page.get_by_label("Title").fill("Renamed")
    get_button(page, "Save").click()
    expect(page).to_have_title(re.compile("^Renamed"))
    assert Experiment.objects.get().notes == "first, second, third"
    page.reload()
    expect(page.locator(".draft-notice")).to_have_count(0)


def test_apply_toml_preserves_form_edits(page):
    page.goto("/?example=starter")
    page.get_by_text("The same settings as text").click()
    text = page.get_by_role("textbox", name="The experiment file")
    expect(text).to_have_value(re.compile("thin-ring"))
    text.fill("seeds = [8]\n" + re.sub(r"seeds = \[.*?\]\n", "", text.input_value(), flags=re.DOTALL))
    text.fill(text.input_value().replace("thin-ring", "edge-strip"))
    page.get_by_label("Name", exact=True).fill("Typed later")
    page.get_by_label("Replication").fill("not valid")
    page.get_by_label("Seeds").fill("9")
    page.reload()

    get_button(page, "Apply to the form").click()
    expect(page.locator("#file-errors")).to_contain_text("Seeds is “9” in the form and “8” in the text.")
    get_button(page, "Apply to the form").click()
    expect(page.get_by_role("radio", name="Edge Strip", exact=True)).to_be_checked()
    expect(page.get_by_label("Seeds")).to_have_value("8")
    expect(page.get_by_label("Name", exact=True)).to_have_value("Typed later")
    expect(page.get_by_label("Replication")).to_have_value("not valid")


def test_draft_persists_across_sign_in(page, user):
    user.set_password(PASSWORD)
    user.save()
    sign_in_url = "/accounts/sign-in/?next=/%3Fexample%3Dstarter"

    def sign_in():
        page.get_by_label("Username").fill(user.username)
        page.get_by_label("Password").fill(PASSWORD)
        get_button(page, "Sign in").dblclick()
        page.wait_for_url("/?example=starter")

    page.goto(sign_in_url)
    sign_in()
    page.get_by_label("Name", exact=True).fill("Kept")
    page.context.clear_cookies()
    get_button(page, "Search").click()
    expect_failure(page, "You have been signed out")
    page.locator("form").get_by_role("link", name="Sign in again").click()
    sign_in()
    get_button(page, "Search").click()
    expect(page.locator("#status")).to_have_text("Queued")
    assert Experiment.objects.get().title == "Kept"
    assert PASSWORD not in page.evaluate("JSON.stringify([{...localStorage}, {...sessionStorage}])")


def test_forms_submit_after_sign_in_from_another_tab(page, administrator, create_finished_experiment):
    experiment = create_finished_experiment(THREE_RULE_SEARCH_SPEC)
    page.goto(experiment.decisions.get().get_absolute_url())
    page.get_by_role("radio", name="Approve").check()
    page.get_by_label("Comment").fill("Read it all.")
    page.reload()
    page.context.clear_cookies(name="pinnweb_session")
    get_button(page, "Add to the log").click()
    expect_failure(page, "You have been signed out")
    sign_in_from_another_tab(page, administrator)
    get_button(page, "Add to the log").dblclick()
    expect(page.get_by_text("Your review is in the log")).to_be_visible()
    expect(page.get_by_label("Comment")).to_have_value("")
    assert Entry.objects.get(event__in=VERDICT_EVENTS).comment == "Read it all."


def test_retry_after_lost_response_and_reload_executes_once(page):
    def drop_response(route):
        route.fetch()
        route.abort()

    page.goto("/")
    page.route("**/plans/starter/", drop_response, times=1)
    get_button(page, "Run the one-minute starter").click()
    expect_failure(page, "could not be reached")
    page.reload()
    get_button(page, "Run the one-minute starter").dblclick()
    expect(page).to_have_url(Experiment.objects.get().get_absolute_url())

    page.go_back()
    get_button(page, "Run the one-minute starter").click()
    expect(page.locator("#status")).to_have_text("Queued")
    assert Experiment.objects.count() == 2


@pytest.mark.parametrize(
    ("url", "field", "button", "output", "model"),
    [
        ("/api/tokens/", "[name=name]", "Make a token", "#secret", Token),
        ("/accounts/people/", "[name=invitee]", "Make a link", "#link", Invitation),
    ],
)
def test_history_navigation_shows_form_after_secret_creation(
    page, administrator, url, field, button, output, model
):
    page.goto(url)
    page.locator(field).fill("Ada")
    get_button(page, button).dblclick()
    expect(page.locator(output)).not_to_have_value("")
    page.wait_for_load_state()
    page.goto("/tasks/")
    assert page.go_back().request.method == "GET"
    page.reload()
    expect(page.locator(output)).to_have_count(0)
    expect(page.locator(field)).to_have_value("")
    assert model.objects.count() == 1


def test_notes_save_error_is_shown_inline(page, queued_experiment):
    Experiment.objects.update(status=ExecutionStatus.CANCELLED)
    page.goto(queued_experiment.get_absolute_url())
    get_button(page, "Save").click()
    expect(page.get_by_text("Saved", exact=True)).to_be_visible()
    page.context.set_offline(True)
    get_button(page, "Save").click()
    expect_failure(page, "could not be reached")
    expect(page.get_by_text("Saved", exact=True)).to_have_count(0)
    page.context.set_offline(False)

    page.route("**/notes/", lambda route: route.fulfill(status=500), times=1)
    get_button(page, "Save").click()
    expect_failure(page, "HTTP status 500")
    assert_page_accessible(page)

    page.get_by_label("Notes").evaluate("notes => { notes.value = 'x'.repeat(3e6) }")
    get_button(page, "Save").click()
    expect_failure(page, "“Notes” has 3,000,000 characters")

    page.get_by_label("Notes").fill("kept")
    Experiment.objects.update(owner=None)
    get_button(page, "Save").click()
    expect_failure(page, "Only its owner")
    expect(page.get_by_label("Notes")).to_have_value("kept")


@pytest.mark.parametrize(
    ("url", "field", "text", "stale_selector"),
    [
        ("/tasks/built-in/heat/clone/", "#id_name", "Mine", "#task-preview"),
        ("/", "#id_budget", "20", "#summary"),
        ("/thermal/new/", "#id_budget_scale", "0.5", "#summary"),
        ("/gallery/", "[name=q]", "ring", "#results"),
        ("/gallery/queue/", None, None, "#queue"),
    ],
)
def test_data_is_marked_stale_while_offline(page, url, field, text, stale_selector):
    page.goto(url)
    page.context.set_offline(True)
    if field:
        page.locator(field).fill(text)
    expect_failure(page, "could not be reached")
    expect(page.locator(stale_selector)).to_have_attribute("data-stale", "")
    expect(page.locator(".badge.good:visible")).to_have_count(0)
    page.context.set_offline(False)
    expect(page.locator("[data-stale], .request-failure")).to_have_count(0)


def test_what_if_marks_stale_values_and_updates_code_samples(page, create_finished_experiment):
    experiment = create_finished_experiment({**PARAMETRIC_ROD_SPEC, "seeds": [1, 2]})
    page.goto(f"/thermal/{experiment.pk}/what-if/")
    page.get_by_text("Use this model in other programs").click()
    expect(page.locator("#value")).to_be_visible()
    page.context.set_offline(True)
    page.locator('[name="set-k"]').fill("20")
    page.locator('[name="at-t"]').fill("0.02")
    expect_failure(page, "could not be reached")
    expect(page.locator("#metrics")).to_have_attribute("data-stale", "")
    page.context.set_offline(False)

    value = load_predictor(experiment).predict(x=0.0005, t=0.02, k=20)
    expect(page.locator("#value")).to_contain_text(f"{value:.6g}"[:5])
    expected_samples = ["predict(x=0.0005, t=0.02, k=20)", "x=0.0005 t=0.02 k=20", '"t": 0.02, "k": 20}']
    expect(page.locator("#code-samples pre")).to_contain_text(expected_samples)
    page.locator("[name=model]").select_option("model-1")
    expected_samples = [f'load_model({experiment.pk}, "model-1")', "--model model-1", '"model": "model-1"']
    expect(page.locator("#code-samples pre")).to_contain_text(expected_samples)


def test_saved_plans_are_listed_as_methods_and_enter_does_not_submit(page, user):
    page.goto("/")
    page.locator('[data-list="search.bank"]').first.press("Enter")
    page.get_by_label("Budget").press("Enter")
    page.get_by_role("radio", name="Build a plan").check()
    page.locator('#palette [data-rule="rad"]').press("2")
    page.get_by_label("Name of the plan").fill("Mine")
    page.context.set_offline(True)
    get_button(page, "Save").click()
    expect_failure(page, "could not be reached")
    page.context.set_offline(False)
    get_button(page, "Save").click()
    expect(page.locator("[data-plan]")).to_have_text("Mine")

    SavedPlan.objects.create(name="From another tab", owner=user, keys=["r3"] * 3)
    page.get_by_role("radio", name="Compare methods").check()
    expect(page.get_by_role("checkbox", name="From another tab")).to_be_visible()
    page.get_by_role("checkbox", name="Mine").check()
    page.get_by_role("radio", name="Build a plan").check()
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_label("Delete Mine").click()
    expect(page.locator("[data-plan]")).to_have_text(["From another tab"])
    page.get_by_role("radio", name="Compare methods").check()
    expect(page.get_by_role("checkbox", name="Mine")).to_have_count(0)
    assert json.loads(page.locator("[name=methods]").input_value()) == ["standard", "rad-published"]
    assert not Experiment.objects.exists()


def test_destructive_actions_require_confirmation(page, administrator, alloy):
    Token(owner=administrator, name="notebook").issue_secret()
    Invitation(invited_by=administrator).issue_link()
    for url, button_name, model in (
        (f"/thermal/materials/{alloy.pk}/", "Delete", Alloy),
        ("/api/tokens/", "Revoke", Token),
        ("/accounts/people/", "Withdraw", Invitation),
    ):
        page.goto(url)
        button = page.get_by_role("button", name=button_name).first
        page.once("dialog", lambda dialog: dialog.dismiss())
        button.click()
        page.reload()
        assert model.objects.exists()
        page.once("dialog", lambda dialog: dialog.accept())
        button.click()
        expect(page.locator(".notice.success")).to_be_visible()
        assert not model.objects.exists()


def test_renaming_updates_the_experiment_file(page, queued_experiment):
    page.goto(queued_experiment.get_absolute_url())
    page.get_by_label("Title").fill("<b>Renamed</b>")
    get_button(page, "Save").click()
    expect(page.locator("#experiment-file")).to_contain_text('name = "<b>Renamed</b>"')


def test_alloy_menu_refreshes_on_visibility_change(page, alloy):
    page.goto("/thermal/new/")
    Alloy.objects.update(name='Steel "B"', conductivity=77)
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    page.get_by_label("Add an alloy from the library").select_option(label='Steel "B"')
    expect(page.locator('#alloys [name="materials.conductivity"]').last).to_have_value("77")


@pytest.mark.parametrize(
    ("fixture_name", "url"), [("saved_task", "/tasks/{}/"), ("alloy", "/thermal/materials/{}/")]
)
def test_save_recreates_concurrently_deleted_row(request, page, fixture_name, url):
    row = request.getfixturevalue(fixture_name)
    model = type(row)
    page.goto(url.format(row.pk))
    page.locator("#id_name").fill("Edited")
    row.delete()
    get_button(page, "Save").click()
    expect(page.get_by_text("was deleted after you opened it")).to_be_visible()
    assert model.objects.get().name == "Edited"


def test_sign_out_redirects_to_sign_in_after_session_expiry(page):
    page.goto("/tasks/")
    page.context.clear_cookies()
    get_button(page, "Sign out").click()
    expect(page).to_have_url(re.compile("/accounts/sign-in/$"))


@pytest.mark.parametrize("spec_data", [TINY_TRAIN_SPEC, ALPHA_SWEEP_SPEC], ids=["equation", "plate"])
def test_clone_is_queued_after_its_source_is_deleted(page, user, spec_data):
    source = service.submit_experiment(validate_experiment(spec_data), user)
    page.goto(f"/?from={source.pk}")
    page.locator("#id_name").fill("Edited")
    delete_experiment(source)
    page.reload()
    expect(page.get_by_text(f"Experiment no. {source.pk} was deleted")).to_be_visible()
    get_button(page, "Restore the draft").click()
    get_button(page, "Train").click()
    expect(page.locator("#status")).to_have_text("Queued")
    clone = Experiment.objects.get()
    assert (clone.title, clone.spec.training) == ("Edited", validate_experiment(spec_data).training)
