"""Authentication, roles, invitations and API tokens."""
