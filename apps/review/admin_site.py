"""A Django admin site that contains only the review queue."""

from typing import Any

from django.contrib.admin import AdminSite
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest
from django.urls import include, path
from django.views.generic import RedirectView


class ReviewSite(AdminSite):
    """It has no login view, because the admin's would bypass the login rate limit."""

    def get_urls(self) -> list[Any]:
        redirect_to_queue = RedirectView.as_view(pattern_name="admin:review_frozendecision_changelist")
        return [
            path("", self.admin_view(redirect_to_queue), name="index"),
            *(
                path(f"{model._meta.app_label}/", include(admin.urls))
                for model, admin in self._registry.items()
            ),
        ]

    def has_permission(self, request: HttpRequest) -> bool:
        if not super().has_permission(request):
            raise PermissionDenied("The review queue is for reviewers and administrators.")
        return True

    def get_app_list(self, request: HttpRequest, app_label: str | None = None) -> list[Any]:
        return []


site = ReviewSite()
