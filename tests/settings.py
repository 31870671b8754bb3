"""SQLite by default. DATABASE_URL chooses another server."""

import os
import tempfile

import django
import environ

SECRET_KEY = "for tests only"
USE_TZ = True
ROOT_URLCONF = "tests.urls"
STATIC_URL = "/static/"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
DEFAULT_FROM_EMAIL = "Shop <shop@example.com>"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "django_q",
    "django_safe_mail",
    "example_project.bookings",
    "allauth",
    "allauth.account",
]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "allauth.account.middleware.AccountMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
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
Q_CLUSTER = {"orm": "default", "timeout": 60, "retry": 90, "log_level": "ERROR"}
if django.VERSION >= (6, 1):
    MAILERS = {"default": {"BACKEND": "django.core.mail.backends.locmem.EmailBackend"}}


def _database(alias):
    database = environ.Env.db_url_config(os.environ.get("DATABASE_URL") or "sqlite://:memory:")
    name = f"test_safe_mail_{os.getpid()}_{alias}"
    if "sqlite" in database["ENGINE"]:
        # A file, since threads and worker processes share it.
        name = os.path.join(tempfile.gettempdir(), f"{name}.sqlite3")
        database["OPTIONS"] = {"init_command": "PRAGMA synchronous = OFF"}
    return database | {"TEST": {"NAME": name}}


DATABASES = {alias: _database(alias) for alias in ("default", "other")}
