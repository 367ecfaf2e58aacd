"""Validation of environment variables, and the settings that are derived from them."""

import os
import secrets
import tempfile
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from django.core.exceptions import ImproperlyConfigured
from environ import Env

from apps.experiments.mounts import find_network_mount


def create_data_directory(path: str) -> Path:
    data_directory = Path(path).expanduser().resolve()
    try:
        data_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        message = f"PINNWEB_HOME: cannot create {data_directory}: {error.strerror}."
        raise ImproperlyConfigured(message) from None
    return data_directory


def load_or_create_secret_key(data_directory: Path) -> str:
    """Return the key in `data_directory`. The hard link makes its creation atomic among processes."""
    path = data_directory / "secret-key"
    if not path.exists():
        with tempfile.NamedTemporaryFile("w", dir=data_directory) as key_file, suppress(FileExistsError):
            print(secrets.token_urlsafe(50), file=key_file, flush=True)
            os.link(key_file.name, path)
    return path.read_text().strip()


def build_database_settings(url: str, data_directory: Path) -> dict[str, Any]:
    if not url:
        path = data_directory / "pinnweb.sqlite3"
        if not path.exists():
            path.touch(mode=0o600)
        # The write-ahead log's index is shared memory, which a network file system does not keep coherent.
        journal_mode = "DELETE" if find_network_mount(data_directory) else "WAL"
        pragma = f"PRAGMA journal_mode={journal_mode}"
        options = {"transaction_mode": "IMMEDIATE", "timeout": 30, "init_command": pragma}
        return {"ENGINE": "django.db.backends.sqlite3", "NAME": path, "OPTIONS": options}
    if urlsplit(url).scheme not in ("postgres", "postgresql"):
        raise ImproperlyConfigured("DATABASE_URL: expected postgresql://USER:PASSWORD@HOST/DATABASE.")
    config = Env.db_url_config(url)
    # An unreachable host must neither block its peers nor keep its row locks.
    timeouts = {"connect_timeout": 5, "keepalives_idle": 10, "tcp_user_timeout": 30_000}
    options = {**timeouts, **config.get("OPTIONS", {})}
    return {"CONN_MAX_AGE": 60, "CONN_HEALTH_CHECKS": True, **config, "OPTIONS": options}


def build_storage_settings(location: str, data_directory: Path) -> dict[str, Any]:
    url = urlsplit(location)
    if url.scheme == "s3":
        if find_spec("storages") is None:
            raise ImproperlyConfigured("PINNWEB_STORAGE: S3 needs `pip install 'django-storages[s3]'`.")
        options = {"bucket_name": url.netloc, "location": url.path.strip("/")}
        return {"BACKEND": "storages.backends.s3.S3Storage", "OPTIONS": options}
    if "://" in location:
        raise ImproperlyConfigured(f"PINNWEB_STORAGE: expected a directory or s3://, got {url.scheme}://.")
    directory = Path(location or data_directory / "files").expanduser().resolve()
    return {"BACKEND": "django.core.files.storage.FileSystemStorage", "OPTIONS": {"location": directory}}


def validate_redis_url(redis_url: str) -> str:
    if redis_url and urlsplit(redis_url).scheme not in ("redis", "rediss"):
        raise ImproperlyConfigured("REDIS_URL: expected redis://:PASSWORD@HOST:PORT/NUMBER, or rediss://.")
    return redis_url


def validate_public_url(public_url: str) -> str:
    url = urlsplit(public_url)
    if public_url and (url.scheme not in ("http", "https") or not url.hostname or url.path.strip("/")):
        raise ImproperlyConfigured(
            f"PINNWEB_URL: expected a URL with no path, like https://pinn.example.org, got {public_url!r}."
        )
    return public_url.rstrip("/")
