"""One project for every queue. `Site` describes the run in the BENCHMARK variable."""

import json
import os
from typing import Any

import environ

run = json.loads(os.environ.get("BENCHMARK", '{"queue": "safe-mail", "port": 1}'))
connections = run.get("connections")

SECRET_KEY = "for benchmarks only"
ALLOWED_HOSTS = ["testserver"]
ROOT_URLCONF = "benchmarks.urls"
SILENCED_SYSTEM_CHECKS = ["models.W037"]  # about an index of django-q2 on MariaDB
STATIC_URL = "static/"
MEDIA_ROOT = run.get("folder", "")
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
DEFAULT_FROM_EMAIL = "Shop <shop@example.com>"
DATABASES = {"default": environ.Env.db_url_config(run.get("database", "sqlite://:memory:"))}
DATABASES["default"]["CONN_MAX_AGE"] = None
if "sqlite" in DATABASES["default"]["ENGINE"]:
    DATABASES["default"]["OPTIONS"] = {
        "transaction_mode": "IMMEDIATE",
        "init_command": "PRAGMA journal_mode = WAL",
    }

_CONTRIB = ("admin", "auth", "contenttypes", "messages", "sessions")
INSTALLED_APPS = [*(f"django.contrib.{name}" for name in _CONTRIB), "django_q"]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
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
Q_CLUSTER: dict[str, Any] = {"workers": 4, "timeout": 60, "retry": 90, "log_level": "ERROR"}
Q_CLUSTER |= run.get("cluster") or {"orm": "default"}

EMAIL_HOST, EMAIL_PORT, EMAIL_USE_SSL = "127.0.0.1", run["port"], True
EMAIL_HOST_USER = EMAIL_HOST_PASSWORD = "fake"
WEBHOOK_SECRET = "whsec_Zm9yIGJlbmNobWFya3Mgb25seQ=="
ANYMAIL = {"POSTMARK_API_URL": f"https://127.0.0.1:{EMAIL_PORT}/", "POSTMARK_SERVER_TOKEN": "fake"}
_sender = {
    "smtp": "django.core.mail.backends.smtp.EmailBackend",
    "anymail": "anymail.backends.postmark.EmailBackend",
    "gateway": "django_safe_mail.backends.GatewayBackend",
}[run.get("via", "smtp")]

if run["queue"] == "safe-mail":
    INSTALLED_APPS += ["django_safe_mail"]
    EMAIL_BACKEND = "django_safe_mail.backends.OutboxBackend"
    _transport = {"BACKEND": _sender, "CONNECTIONS": connections, **run.get("transport", {})}
    if run.get("via") == "gateway":
        _url = ANYMAIL["POSTMARK_API_URL"]
        _transport["OPTIONS"] = {"url": _url, "webhook_secret": WEBHOOK_SECRET}
    SAFE_MAIL = {"TRANSPORTS": {"default": _transport}}
elif run["queue"] == "post-office":
    INSTALLED_APPS += ["post_office"]
    EMAIL_BACKEND = "post_office.EmailBackend"
    POST_OFFICE: dict[str, Any] = {"BACKENDS": {"default": _sender}}
    LOGGING = {
        "version": 1,
        "disable_existing_loggers": False,
        "handlers": {"none": {"class": "logging.NullHandler"}},
        "loggers": {"post_office": {"handlers": ["none"]}},  # or it prints each batch
    }
    if connections:
        POST_OFFICE |= {"THREADS_PER_PROCESS": connections, "BATCH_SIZE": 250}
elif run["queue"] == "mailer":
    INSTALLED_APPS += ["mailer"]
    EMAIL_BACKEND, MAILER_EMAIL_BACKEND = "mailer.backend.DbBackend", _sender
    MAILER_USE_FILE_LOCK = False  # so that several senders can run
else:
    INSTALLED_APPS += ["django_q2_email_backend"]
    EMAIL_BACKEND, Q2_EMAIL_BACKEND = "django_q2_email_backend.backends.Q2EmailBackend", _sender
    Q_CLUSTER["workers"] = connections or Q_CLUSTER["workers"]
