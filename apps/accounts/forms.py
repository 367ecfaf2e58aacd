import math
from typing import Any

from django import forms
from django.contrib.auth.forms import AuthenticationForm, UserCreationForm
from django.contrib.auth.models import User
from django.template.defaultfilters import pluralize

from apps.accounts import throttle
from apps.accounts.models import Invitation

THROTTLED_ERROR_CODE = "throttled"


class SignInForm(AuthenticationForm):
    def clean(self) -> dict[str, Any]:
        username = self.cleaned_data.get("username")
        if not (self.request and username and self.cleaned_data.get("password")):
            return self.cleaned_data
        address = self.request.META.get("REMOTE_ADDR", "")
        if retry_after := throttle.record_login_attempt(username, address):
            minutes = math.ceil(retry_after.total_seconds() / 60)
            message = f"Too many failed sign-ins. Try again in {minutes} minute{pluralize(minutes)}."
            raise forms.ValidationError(message, code=THROTTLED_ERROR_CODE)
        self._reject_suspended_user(username, self.cleaned_data["password"])
        cleaned_data = super().clean()
        throttle.clear_login_attempts(username, address)
        return cleaned_data

    def _reject_suspended_user(self, username: str, password: str) -> None:
        """Only the correct password reveals that the account is suspended."""
        user = User.objects.filter(username=username, is_active=False).first()
        if user is None:
            return
        if not user.check_password(password):
            raise self.get_invalid_login_error()
        message = "Your account is suspended. An administrator can allow it again."
        raise forms.ValidationError(message, code="inactive")


class RegistrationForm(UserCreationForm):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["username"].help_text = "One word, shown beside your experiments."
        self.fields["password2"].label = "Password again"
        self.fields["password2"].help_text = ""


class InvitationForm(forms.ModelForm):
    class Meta:
        model = Invitation
        fields = ("invitee", "role")
        labels = {"invitee": "Who it is for"}
