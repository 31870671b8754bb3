"""One project for every queue. `Site` describes the run in the BENCHMARK variable."""

import json
import os
from datetime import timedelta
from typing import Any

import environ

run = json.loads(os.environ.get("BENCHMARK", '{"queue": "safe-mail", "port": 1}'))
connections = run.get("connections")
minute = timedelta(seconds=run.get("minute", 60))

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
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"none": {"class": "logging.NullHandler"}},
    "loggers": {
        "post_office": {"handlers": ["none"]},  # or it prints each batch
        "django_safe_mail": {"level": "ERROR"},  # or it prints each uncertain mail
    },
}
Q_CLUSTER: dict[str, Any] = {"workers": 4, "timeout": 60, "retry": 90, "log_level": "ERROR"}
Q_CLUSTER |= run.get("cluster") or {"orm": "default"}

EMAIL_HOST, EMAIL_PORT, EMAIL_USE_SSL = "127.0.0.1", run["port"], True
EMAIL_HOST_USER = EMAIL_HOST_PASSWORD = "fake"
WEBHOOK_SECRET = "whsec_Zm9yIGJlbmNobWFya3Mgb25seQ=="
_url = f"https://127.0.0.1:{EMAIL_PORT}/"
if run.get("via") == "anymail":
    ANYMAIL = {"POSTMARK_API_URL": _url, "POSTMARK_SERVER_TOKEN": "fake"}
_sender = {
    "smtp": "django.core.mail.backends.smtp.EmailBackend",
    "anymail": "anymail.backends.postmark.EmailBackend",
    "gateway": "django_safe_mail.backends.GatewayBackend",
}[run.get("via", "smtp")]

if run["queue"] == "safe-mail":
    INSTALLED_APPS += ["django_safe_mail"]
    EMAIL_BACKEND = "django_safe_mail.backends.OutboxBackend"
    _transport = {"BACKEND": _sender, "CONNECTIONS": connections, **run.get("transport", {})}
    _transport["KEEP_ALIVE"] = run.get("keep_alive")
    if run.get("via") == "gateway":
        _transport["OPTIONS"] = {"url": _url, "lookup_url": _url, "webhook_secret": WEBHOOK_SECRET}
    SAFE_MAIL: dict[str, Any] = {"TRANSPORTS": {"default": _transport}, "RUNNER": run.get("runner")}
    if run.get("fallback"):
        _transport["FALLBACK"] = "backup"
        SAFE_MAIL["TRANSPORTS"]["backup"] = {
            "BACKEND": _sender,
            "OPTIONS": {"port": run["fallback_port"]},
        }
    if "minute" in run:
        SAFE_MAIL["RETRY_DELAYS"] = [n * minute for n in (1, 5, 15, 30, 60, 180, 360, 720, 1440)]
    if run.get("runner") == "celery":
        INSTALLED_APPS += ["benchmarks.celery_app"]
        CELERY_BROKER_URL = run["broker"]["redis"]
        CELERY_BROKER_TRANSPORT_OPTIONS = {"global_keyprefix": run["broker"]["name"]}
    elif run.get("runner") == "django.tasks":
        INSTALLED_APPS += ["django_tasks_db"]
        TASKS = {"default": {"BACKEND": "django_tasks_db.DatabaseBackend"}}
elif run["queue"] == "post-office":
    INSTALLED_APPS += ["post_office"]
    EMAIL_BACKEND = "post_office.EmailBackend"
    POST_OFFICE: dict[str, Any] = {
        "BACKENDS": {"default": _sender},
        "LOCK_FILE_NAME": f"{MEDIA_ROOT}/post_office",
        "MAX_RETRIES": 4,
        "RETRY_INTERVAL": 15 * minute,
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
