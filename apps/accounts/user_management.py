"""The administrator's page: invitations, roles, password resets and API tokens."""

from collections.abc import Callable
from functools import wraps
from typing import Any, cast

from django.conf import settings
from django.contrib import messages
from django.contrib.auth.models import User
from django.core.exceptions import BadRequest, PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST

from apps.accounts.forms import InvitationForm
from apps.accounts.models import Invitation, Token
from apps.accounts.password_reset import issue_reset_path
from apps.accounts.roles import Role

ViewFunction = Callable[..., HttpResponse]


def _require_administrator(view: ViewFunction) -> ViewFunction:
    @wraps(view)
    def call_guarded_view(request: HttpRequest, **arguments: Any) -> HttpResponse:
        if not request.user.is_superuser:
            raise PermissionDenied("Only an administrator manages people.")
        return view(request, **arguments)

    return never_cache(call_guarded_view)


def _render_user_list(request: HttpRequest, **extra_context: Any) -> HttpResponse:
    context = {
        "form": InvitationForm(),
        "users": [(user, Role.from_user(user)) for user in User.objects.order_by("-is_active", "username")],
        "invitations": Invitation.objects.filter_valid().select_related("invited_by").order_by("-created_at"),
        "tokens": Token.objects.select_related("owner").order_by("owner__username", "-pk"),
        "roles": list(Role),
    }
    return render(request, "accounts/people.html", context | extra_context)


def _build_link_context(request: HttpRequest, path: str) -> dict[str, Any]:
    """Prefer `PINNWEB_URL` to the request's host, which may be loopback."""
    if settings.PINNWEB_URL:
        return {"link": settings.PINNWEB_URL + path}
    return {"link": request.build_absolute_uri(path), "is_local_link": True}


def _get_other_user(request: HttpRequest, pk: int) -> User:
    if pk == request.user.pk:
        raise PermissionDenied("Ask another administrator to change your own account.")
    return get_object_or_404(User, pk=pk)


@_require_administrator
def manage_users(request: HttpRequest) -> HttpResponse:
    if request.method != "POST":
        return _render_user_list(request)
    form = InvitationForm(request.POST)
    if not form.is_valid():
        return _render_user_list(request, form=form)
    form.instance.invited_by = request.user
    path = form.instance.issue_link()
    return _render_user_list(request, invitation=form.instance, **_build_link_context(request, path))


@_require_administrator
@require_POST
def withdraw_invitation(request: HttpRequest, pk: int) -> HttpResponse:
    if Invitation.objects.filter(pk=pk).delete()[0]:
        messages.success(request, "The invitation is withdrawn.")
    else:
        messages.warning(request, "That invitation was already used or withdrawn.")
    return redirect("accounts:people")


@_require_administrator
@require_POST
def set_role(request: HttpRequest, pk: int) -> HttpResponse:
    user, role = _get_other_user(request, pk), request.POST.get("role", "")
    if role not in Role.values:
        raise BadRequest(f"role: expected one of {', '.join(Role.values)}.")
    Role(role).assign_to_user(user)
    user.save(update_fields=["is_staff", "is_superuser"])
    messages.success(request, f"{user}'s role is now {role}.")
    return redirect("accounts:people")


@_require_administrator
@require_POST
def set_access(request: HttpRequest, pk: int) -> HttpResponse:
    user = _get_other_user(request, pk)
    user.is_active = "allow" in request.POST
    user.save(update_fields=["is_active"])
    if user.is_active:
        messages.success(request, f"{user} can sign in again, and needs new API tokens.")
    else:
        message = f"{user} can no longer sign in. Their sessions, tokens and links are revoked."
        messages.success(request, message)
    return redirect("accounts:people")


@_require_administrator
@require_POST
def issue_reset_link(request: HttpRequest, pk: int) -> HttpResponse:
    user = _get_other_user(request, pk)
    path = issue_reset_path(user, issued_by=cast(User, request.user))
    return _render_user_list(request, reset_user=user, **_build_link_context(request, path))


@_require_administrator
@require_POST
def revoke_token(request: HttpRequest, pk: int) -> HttpResponse:
    token = Token.objects.filter(pk=pk).select_related("owner").first()
    if token is None:
        messages.warning(request, "That token was already revoked.")
    else:
        token.delete()
        messages.success(request, f"{token.owner}'s token “{token}” no longer works.")
    return redirect("accounts:people")
