"""The defaults are safe on a single machine. docs/lab.md lists the environment variables."""

from pathlib import Path
from urllib.parse import urlsplit

from django.utils.csp import CSP
from environ import Env

from pinnweb import environment

env = Env()
PACKAGED_ASSETS = Path(__file__).resolve().parent / "_assets"
ASSETS_DIRECTORY = PACKAGED_ASSETS if PACKAGED_ASSETS.is_dir() else PACKAGED_ASSETS.parents[1]

PINNWEB_HOME = environment.create_data_directory(env.str("PINNWEB_HOME", "") or "~/.pinnweb")
PINNWEB_URL = environment.validate_public_url(env.str("PINNWEB_URL", ""))
HEARTBEAT_SECONDS = env.float("PINNWEB_HEARTBEAT_SECONDS", 10)
LEASE_SECONDS = env.float("PINNWEB_LEASE_SECONDS", 60)
REDIS_URL = environment.validate_redis_url(env.str("REDIS_URL", ""))

DATABASES = {"default": environment.build_database_settings(env.str("DATABASE_URL", ""), PINNWEB_HOME)}
STORAGES = {
    "default": environment.build_storage_settings(env.str("PINNWEB_STORAGE", ""), PINNWEB_HOME),
    "staticfiles": {"BACKEND": "django.contrib.staticfiles.storage.StaticFilesStorage"},
}

DEBUG = env.bool("PINNWEB_DEBUG", False)
SECRET_KEY = env.str("PINNWEB_SECRET_KEY", "") or environment.load_or_create_secret_key(PINNWEB_HOME)
ALLOWED_HOSTS = ["localhost", "127.0.0.1", "[::1]", *filter(None, [urlsplit(PINNWEB_URL).hostname])]
CSRF_TRUSTED_ORIGINS = [PINNWEB_URL] if PINNWEB_URL else []
CSRF_FAILURE_VIEW = "apps.submissions.failures.handle_csrf_failure"
SESSION_COOKIE_NAME = "pinnweb_session"  # Cookies ignore ports, and other local apps use Django's name.
if PINNWEB_URL.startswith("https:"):
    SECURE_SSL_REDIRECT = SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = True
    SECURE_REDIRECT_EXEMPT = ["^health$"]
    SECURE_HSTS_SECONDS = 365 * 24 * 3600
    SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = True
SECURE_CSP = {
    "default-src": [CSP.SELF],
    "style-src": [CSP.SELF, CSP.UNSAFE_INLINE],  # Plotly and KaTeX style their elements inline.
    "img-src": [CSP.SELF, "blob:", "data:"],  # Plotly paints heat maps and exports through these.
    "object-src": [CSP.NONE],
    "base-uri": [CSP.NONE],
    "form-action": [CSP.SELF],
    "frame-ancestors": [CSP.NONE],
}

INSTALLED_APPS = [
    "apps.accounts",
    "apps.api",
    "apps.experiments",
    "apps.figures",
    "apps.gallery",
    "apps.plan_builder",
    "apps.tasks",
    "apps.results",
    "apps.review",
    "apps.submissions",
    "apps.materials",
    "apps.predictions",
    "workers",
    "django.contrib.admin.apps.SimpleAdminConfig",  # It discovers nothing, so no admin form reaches users.
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.humanize",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "ninja",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "django.middleware.csp.ContentSecurityPolicyMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "apps.submissions.middleware.FormResponseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "pinnweb.error_responses.OutageMiddleware",
    "apps.submissions.middleware.SignInRequiredMiddleware",
    "apps.submissions.middleware.FormRequestMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]
ROOT_URLCONF = "pinnweb.urls"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [ASSETS_DIRECTORY / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]

LOGIN_URL = LOGOUT_REDIRECT_URL = "accounts:login"
LOGIN_REDIRECT_URL = "/"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("UserAttributeSimilarity", "MinimumLength", "CommonPassword", "NumericPassword")
]

# WhiteNoise serves the files from their source directories, so there is no collectstatic step.
STATIC_URL = "static/"
STATICFILES_DIRS = [ASSETS_DIRECTORY / "static"]
WHITENOISE_USE_FINDERS = True

TIME_ZONE = env.str("PINNWEB_TIME_ZONE", "UTC")
USE_I18N = False
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"dated": {"format": "%(asctime)s %(levelname)s %(message)s", "datefmt": "%F %T"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "dated"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {
        "django": {"handlers": [], "level": "ERROR"},
        "waitress.queue": {"level": "ERROR"},
        "workers": {"level": "INFO"},
    },
}
