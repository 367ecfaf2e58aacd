from typing import Any, cast

from django.contrib import messages
from django.contrib.auth.models import User
from django.core.exceptions import PermissionDenied, ValidationError
from django.db import IntegrityError, transaction
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_GET, require_POST

from apps.engine.datafiles.table import MAX_UPLOAD_BYTES, FileFormatError
from apps.engine.problems.parsing import parse_problem
from apps.engine.problems.typesetting import TaskTypesetter
from apps.engine.spec.builtin_tasks import BUILTIN_TASKS, TASK_GROUP_TITLES
from apps.engine.spec.equation_task import ALLOWED_COORDINATES, EquationTask
from apps.figures.plotly_builders import build_figure
from apps.submissions.concurrency import FILE_REQUEST_QUEUE, create_preview_queue
from apps.submissions.middleware import idempotency_exempt
from apps.submissions.optimistic_locking import VersionConflictError, compute_row_version, lock_unchanged_row
from apps.tasks.file_preview import load_stored_reference, validate_upload
from apps.tasks.forms import ERROR_LOCATIONS, INTERVAL_ENDS, TaskForm
from apps.tasks.models import ReferenceFile, SavedTask
from apps.tasks.preview import build_task_preview


@require_GET
def list_tasks(request: HttpRequest) -> HttpResponse:
    saved_tasks = SavedTask.objects.select_related("owner", "file")
    groups: dict[str, list[Any]] = {title: [] for title in reversed(TASK_GROUP_TITLES.values())}
    for builtin in BUILTIN_TASKS.values():
        groups[builtin.group].append((builtin, _typeset_equation(builtin.task)))
    rows = [(task, _typeset_equation(task.task), task.is_editable_by(request.user)) for task in saved_tasks]
    return render(request, "tasks/index.html", {"saved_task_rows": rows, "builtin_groups": groups})


def _typeset_equation(task: EquationTask) -> str:
    return TaskTypesetter(task).typeset_formula(task.equation)


@FILE_REQUEST_QUEUE.limit_view
def create_task(request: HttpRequest, builtin: str = "", source_pk: int = 0) -> HttpResponse:
    if request.method == "POST":
        return _save_task(request, SavedTask(owner=cast(User, request.user)))
    if not (builtin or source_pk):
        form = TaskForm({"x": True, "t": True})  # No example values: a user could submit one by accident.
        context = {**_build_editor_context(form), "is_empty": True}
        form.errors_by_location.clear()  # The user has entered nothing yet.
        return render(request, "tasks/editor.html", context)
    if source_pk:
        saved_task = get_object_or_404(SavedTask, pk=source_pk)
        task, name, file = saved_task.task, saved_task.name[:190], saved_task.file
    elif builtin in BUILTIN_TASKS:
        task, name, file = BUILTIN_TASKS[builtin].task, BUILTIN_TASKS[builtin].title, None
    else:
        raise Http404(f"There is no built-in task {builtin!r}.")
    form = TaskForm.from_task(task.model_copy(update={"name": f"{name} (copy)"}), file)
    return render(request, "tasks/editor.html", {**_build_editor_context(form), "is_clone": True})


@FILE_REQUEST_QUEUE.limit_view
def edit_task(request: HttpRequest, pk: int) -> HttpResponse:
    if request.method == "POST":
        if SavedTask.objects.filter(pk=pk).exists():
            return _save_task(request, _get_editable_task(request, pk))
        messages.warning(request, "The task was deleted after you opened it, so your version is a new task.")
        return _save_task(request, SavedTask(owner=cast(User, request.user)))
    saved_task = get_object_or_404(SavedTask, pk=pk)
    if not saved_task.is_editable_by(request.user):
        return redirect("problems:clone-saved", pk)
    context = _build_editor_context(TaskForm.from_task(saved_task.task, saved_task.file))
    context |= {"saved_task": saved_task, "version": compute_row_version(saved_task)}
    return render(request, "tasks/editor.html", context)


def _get_editable_task(request: HttpRequest, pk: int) -> SavedTask:
    saved_task = get_object_or_404(SavedTask, pk=pk)
    if not saved_task.is_editable_by(request.user):
        raise PermissionDenied(f"Only its owner may change the task “{saved_task.name}”. Clone it instead.")
    return saved_task


def _save_task(request: HttpRequest, saved_task: SavedTask) -> HttpResponse:
    form, version = TaskForm(request.POST), request.POST.get("version", "")
    context = _build_editor_context(form)
    name = form.get_value("name")
    if not name:
        form.errors_by_location["name"] = ["Give the task a name."]
    elif name.lower() in BUILTIN_TASKS:
        form.errors_by_location["name"] = [f"A built-in task is named “{name}”. Choose another name."]
    elif form.task and not form.errors_by_location:
        saved_task.name, saved_task.file = form.task.name, form.get_value("file") or None
        saved_task.keys = form.task.model_dump(mode="json", exclude_defaults=True)
        try:
            with transaction.atomic():
                lock_unchanged_row(saved_task, version)
                saved_task.save()
        except VersionConflictError as conflict:
            context |= {"saved_task": conflict.stored_row, "version": conflict.version, "has_conflict": True}
            return render(request, "tasks/editor.html", context)
        except IntegrityError:
            form.add_location_error("name", f"A saved task is already named “{name}”. Choose another name.")
        else:
            kind = request.POST.get("then")
            if kind in ("train", "search", "reference"):
                return redirect(reverse("plans:new", query={"saved_task": saved_task.pk, "kind": kind}))
            messages.success(request, f"Saved {saved_task.name}.")
            return redirect(saved_task)
    context |= {"saved_task": saved_task.pk and saved_task, "version": version, "is_rejected": True}
    return render(request, "tasks/editor.html", context)


def _build_editor_context(form: TaskForm) -> dict[str, Any]:
    suffixes = ("", "-low", "-high", "-unit", "-periodic")
    return {
        "form": form,
        "preview": build_task_preview(form),
        "error_locations": ERROR_LOCATIONS,
        "max_upload_bytes": MAX_UPLOAD_BYTES,
        "axes": [[form[axis + suffix] for suffix in suffixes] for axis in ALLOWED_COORDINATES],
        "faces": [form[f"on-{axis}-{end}"] for axis in sorted(ALLOWED_COORDINATES) for end in INTERVAL_ENDS],
    }


@require_POST
def delete_task(request: HttpRequest, pk: int) -> HttpResponse:
    saved_task = _get_editable_task(request, pk)
    saved_task.delete()
    messages.success(request, f"Deleted {saved_task.name}. Experiments keep their own copy.")
    return redirect("problems:index")


@idempotency_exempt
@require_POST
@create_preview_queue().limit_view
def preview_task(request: HttpRequest) -> HttpResponse:
    return render(request, "tasks/editor.html#update", _build_editor_context(TaskForm(request.POST)))


@idempotency_exempt
@require_POST
@FILE_REQUEST_QUEUE.limit_view
def upload_reference_file(request: HttpRequest) -> JsonResponse:
    """Store `upload` if it is readable, and return its id for the form's `file` field."""
    upload = request.FILES.get("upload")
    if upload is None:
        return JsonResponse({"error": "The request has no file in the field upload."})
    name, data = upload.name or "", upload.read(MAX_UPLOAD_BYTES + 1)
    try:
        validate_upload(name, data)
    except FileFormatError as error:
        return JsonResponse({"error": f"{name}: {error}"})
    return JsonResponse({"id": ReferenceFile.store_upload(name, data).pk})


@require_GET
@create_preview_queue().limit_view
def serve_preview_figure(request: HttpRequest) -> JsonResponse:
    from apps.tasks.preview_figure import build_preview_figure

    try:
        task = EquationTask.model_validate_json(request.GET.get("task", ""))
        file = get_object_or_404(ReferenceFile, pk=request.GET["file"]) if request.GET.get("file") else None
        problem = parse_problem(task)
        reference = load_stored_reference(task, file) if file else None
    except (ValueError, ValidationError):
        return JsonResponse(build_figure(note="The parameter task or file is invalid."), status=400)
    return JsonResponse(build_preview_figure(problem, reference))
