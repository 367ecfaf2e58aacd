"""The JSON API, its personal tokens, and the health endpoint."""
