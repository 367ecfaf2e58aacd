from django.contrib.auth.decorators import login_not_required
from django.urls import path

from apps.api import views
from apps.api.api import api
from apps.api.health import check_health

operations, application, namespace = api.urls
for view in filter(None, (operation.callback for operation in operations)):
    login_not_required(view)  # The API authenticates requests itself, and returns 401, not a redirect.

urlpatterns = [
    path("health", check_health, name="health"),
    path("api/tokens/", views.manage_tokens, name="tokens"),
    path("api/tokens/<int:pk>/revoke/", views.revoke_token, name="revoke-token"),
    path("api/", (operations, application, namespace)),
]
