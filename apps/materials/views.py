"""The material library."""

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_http_methods, require_POST

from apps.engine.laser.physics import compute_diffusivity
from apps.engine.spec.plate_task import BUILT_IN_MATERIALS, MATERIAL_PROPERTIES, MaterialSpec
from apps.materials.formatting import convert_integral_floats
from apps.materials.forms import AlloyForm
from apps.materials.models import Alloy
from apps.submissions.optimistic_locking import VersionConflictError, compute_row_version, lock_unchanged_row

CONFLICT_MESSAGE = (
    "Not saved: the alloy was changed elsewhere after you opened it. "
    "The table shows its saved values. Save again to replace them."
)


def _get_editable_alloy(request: HttpRequest, pk: int) -> Alloy:
    alloy = get_object_or_404(Alloy, pk=pk)
    if not alloy.is_editable_by(request.user):
        raise PermissionDenied(f"Only its owner or an administrator may change the alloy “{alloy.name}”.")
    return alloy


def _build_material_row(material: MaterialSpec) -> dict[str, object]:
    values = material.model_dump()
    diffusivity = compute_diffusivity(*(values[name] for name in MATERIAL_PROPERTIES))
    return {**convert_integral_floats(values), "diffusivity": diffusivity}


@require_http_methods(["GET", "HEAD", "POST"])
def edit_material_library(request: HttpRequest, pk: int | None = None) -> HttpResponse:
    if pk and request.method == "POST" and not Alloy.objects.filter(pk=pk).exists():
        message = "The alloy was deleted after you opened it, so your version is a new alloy."
        messages.warning(request, message)
        pk = None
    alloy = _get_editable_alloy(request, pk) if pk else Alloy(owner_id=request.user.pk)
    rows = {material.name: _build_material_row(material) for material in BUILT_IN_MATERIALS}
    if request.method == "POST":
        form, version = AlloyForm(request.POST, instance=alloy), request.POST.get("version", "")
        try:
            with transaction.atomic():
                lock_unchanged_row(alloy, version)
                if form.is_valid():
                    messages.success(request, f"{form.save().name} is in the library.")
                    return redirect("materials:index")
        except VersionConflictError as conflict:
            version = conflict.version
            form.add_error(None, CONFLICT_MESSAGE)
    else:
        version = compute_row_version(alloy) if pk else ""
        name = request.GET.get("copy", "")
        initial = {**rows[name], "name": f"{name}, own values"} if name in rows else None
        form = AlloyForm(instance=alloy, initial=initial)
    for saved_alloy in Alloy.objects.select_related("owner"):
        row = {"alloy": saved_alloy, "is_editable": saved_alloy.is_editable_by(request.user)}
        rows[saved_alloy.name] = _build_material_row(saved_alloy.material) | row
    context = {"form": form, "rows": rows.values(), "edited_pk": pk, "version": version}
    return render(request, "materials/index.html", context)


@require_POST
def delete_alloy(request: HttpRequest, pk: int) -> HttpResponse:
    alloy = _get_editable_alloy(request, pk)
    alloy.delete()
    messages.success(request, f"{alloy.name} is deleted. Experiments that used it keep its values.")
    return redirect("materials:index")
