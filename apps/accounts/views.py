"""Views for login, registration by invitation, and password changes."""

from http import HTTPStatus
from typing import Any

from django.conf import settings
from django.contrib import auth, messages
from django.contrib.auth import views as auth_views
from django.contrib.auth.decorators import login_not_required
from django.contrib.messages.views import SuccessMessageMixin
from django.core.exceptions import NON_FIELD_ERRORS
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.debug import sensitive_post_parameters

from apps.accounts import throttle
from apps.accounts.forms import THROTTLED_ERROR_CODE, RegistrationForm, SignInForm
from apps.accounts.models import Invitation, hash_token
from apps.accounts.password_reset import reset_token_generator
from apps.accounts.roles import Role, has_administrator


class SignInView(auth_views.LoginView):
    template_name = "accounts/sign_in.html"
    form_class = SignInForm
    redirect_authenticated_user = True
    extra_context = {"has_administrator": has_administrator}

    def form_invalid(self, form: Any) -> HttpResponse:
        response = super().form_invalid(form)
        if form.has_error(NON_FIELD_ERRORS, THROTTLED_ERROR_CODE):
            response.status_code = HTTPStatus.TOO_MANY_REQUESTS
        return response


class ChangePasswordView(SuccessMessageMixin, auth_views.PasswordChangeView):
    template_name = "accounts/password.html"
    success_url = settings.LOGIN_REDIRECT_URL
    success_message = "Your password is changed. Your other sessions and your API tokens are revoked."


class ResetPasswordView(auth_views.PasswordResetConfirmView):
    template_name = "accounts/reset.html"
    success_url = settings.LOGIN_REDIRECT_URL
    post_reset_login = True
    token_generator = reset_token_generator

    def get_user(self, uidb64: str) -> Any:
        user = super().get_user(uidb64)
        return user if user and user.is_active else None

    def form_valid(self, form: Any) -> HttpResponse:
        throttle.clear_login_attempts(form.user.get_username())
        message = "Your new password is set. Your other sessions and your API tokens are revoked."
        messages.success(self.request, message)
        return super().form_valid(form)


@login_not_required
@never_cache
@sensitive_post_parameters()
def accept_invitation(request: HttpRequest, token: str) -> HttpResponse:
    invitation = Invitation.objects.filter_valid().filter(token_hash=hash_token(token)).first()
    if invitation is None:
        return _render_invalid_link(request)
    form = RegistrationForm(request.POST if request.method == "POST" else None)
    if not form.is_valid():
        return render(request, "accounts/join.html", {"form": form, "invitation": invitation})
    user = form.save(commit=False)
    Role(invitation.role).assign_to_user(user)
    with transaction.atomic():
        if not invitation.redeem_link():
            return _render_invalid_link(request)
        user.save()
    auth.login(request, user)
    return redirect(settings.LOGIN_REDIRECT_URL)


def _render_invalid_link(request: HttpRequest) -> HttpResponse:
    return render(request, "accounts/invalid_link.html", status=HTTPStatus.NOT_FOUND)
