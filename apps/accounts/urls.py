from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.views import LogoutView
from django.urls import path

from apps.accounts import user_management, views

app_name = "accounts"
urlpatterns = [
    path("sign-in/", views.SignInView.as_view(), name="login"),
    path("sign-out/", login_not_required(LogoutView.as_view()), name="logout"),
    path("join/<token>/", views.accept_invitation, name="join"),
    path("password/", views.ChangePasswordView.as_view(), name="password"),
    path("reset/<uidb64>/<token>/", views.ResetPasswordView.as_view(), name="reset"),
    path("people/", user_management.manage_users, name="people"),
    path("people/<int:pk>/role/", user_management.set_role, name="set-role"),
    path("people/<int:pk>/access/", user_management.set_access, name="set-access"),
    path("people/<int:pk>/reset-link/", user_management.issue_reset_link, name="reset-link"),
    path("people/tokens/<int:pk>/revoke/", user_management.revoke_token, name="revoke-token"),
    path("invitations/<int:pk>/withdraw/", user_management.withdraw_invitation, name="withdraw"),
]
