"""The product's settings with a temporary data directory, whatever the caller's environment."""

import atexit
import os
import shutil
import tempfile

from apps.engine.execution.devices import SINGLE_THREAD_ENVIRONMENT

os.environ.update(SINGLE_THREAD_ENVIRONMENT)
for name in [name for name in os.environ if name.startswith("PINNWEB_")] + ["DATABASE_URL", "REDIS_URL"]:
    os.environ.pop(name, None)
os.environ["PINNWEB_HOME"] = tempfile.mkdtemp(prefix="pinnweb-tests-")
os.environ["DJANGO_ALLOW_ASYNC_UNSAFE"] = "1"  # Playwright keeps an event loop on the test's thread.
atexit.register(shutil.rmtree, os.environ["PINNWEB_HOME"], ignore_errors=True)

from pinnweb.settings import *  # noqa: E402, F403

PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
WHITENOISE_AUTOREFRESH = True  # Otherwise every test client indexes all static files.
