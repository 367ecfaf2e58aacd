"""The three roles, stored in `User.is_staff` and `User.is_superuser`."""

from django.contrib.auth.models import User
from django.db import models


class Role(models.TextChoices):
    MEMBER = "member"
    REVIEWER = "reviewer"
    ADMINISTRATOR = "administrator"

    @classmethod
    def from_user(cls, user: User) -> "Role":
        return cls.ADMINISTRATOR if user.is_superuser else cls.REVIEWER if user.is_staff else cls.MEMBER

    def assign_to_user(self, user: User) -> None:
        user.is_superuser = self == Role.ADMINISTRATOR
        user.is_staff = self != Role.MEMBER


def has_administrator() -> bool:
    return User.objects.filter(is_superuser=True, is_active=True).exists()
