"""The views that create and revoke personal tokens."""

from typing import cast

from django import forms
from django.contrib import messages
from django.contrib.auth.models import User
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST

from apps.accounts.models import Token


class TokenForm(forms.ModelForm):
    class Meta:
        model = Token
        fields = ("name",)


@never_cache
def manage_tokens(request: HttpRequest) -> HttpResponse:
    user, secret = cast(User, request.user), None
    form = TokenForm(request.POST if request.method == "POST" else None, instance=Token(owner=user))
    if form.is_valid():
        secret, form = form.instance.issue_secret(), TokenForm()
    context = {
        "form": form,
        "secret": secret,
        "tokens": user.tokens.order_by("-pk"),
        "example_url": request.build_absolute_uri(reverse("api-v1:list_experiments")),
    }
    return render(request, "api/tokens.html", context)


@require_POST
def revoke_token(request: HttpRequest, pk: int) -> HttpResponse:
    token = get_object_or_404(Token, pk=pk, owner=request.user)
    token.delete()
    messages.success(request, f"The token “{token}” is revoked.")
    return redirect("tokens")
