from pathlib import Path

import django
import environ

env = environ.Env()

DEBUG = env.bool("DEBUG", True)
SECRET_KEY = env.str("SECRET_KEY", "for the example only")
ROOT_URLCONF = env.str("ROOT_URLCONF", "example_project.urls")
STATIC_URL = "static/"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TIME_ZONE = "UTC"

DATABASES = {"default": env.db(default=f"sqlite:///{Path(__file__).with_name('db.sqlite3')}")}
if "sqlite" in DATABASES["default"]["ENGINE"]:
    # The site and the workers write at the same time.
    DATABASES["default"]["OPTIONS"] = {
        "transaction_mode": "IMMEDIATE",
        "init_command": "PRAGMA journal_mode = WAL",
    }

INSTALLED_APPS = [
    "example_project.bookings",  # first, so that its templates win over the admin's
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "django_q",
    "django_safe_mail",
]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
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
LOGIN_REDIRECT_URL = "book"
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"console": {"class": "logging.StreamHandler"}},
    "loggers": {
        "django_safe_mail": {
            "handlers": ["console"],
            "level": env.str("LOG_LEVEL", "ERROR").upper(),
        }
    },
}

Q_CLUSTER = {"orm": "default", "workers": 2, "timeout": 60, "retry": 90, "log_level": "WARNING"}

DEFAULT_FROM_EMAIL = "Guest House <stay@example.com>"
_OUTBOX = "django_safe_mail.backends.OutboxBackend"
_HOST, _PORT = env.str("EMAIL_HOST", "127.0.0.1"), env.int("EMAIL_PORT", 1025)
if django.VERSION >= (6, 1):
    MAILERS = {"default": {"BACKEND": _OUTBOX}, "smtp": {"OPTIONS": {"host": _HOST, "port": _PORT}}}
else:
    EMAIL_BACKEND, EMAIL_HOST, EMAIL_PORT = _OUTBOX, _HOST, _PORT

SAFE_MAIL = {
    # These waits are short, so that the demo is.
    "RETRY_DELAYS": [1, 10, 60],
    "TRANSPORTS": {
        "default": {"TIMEOUT": 2},
        "api": {
            "BACKEND": "django_safe_mail.backends.GatewayBackend",
            "OPTIONS": {
                "url": env.str("GATEWAY_URL", "http://127.0.0.1:8025/send"),
                "idempotency_window": 24 * 3600,
            },
            "TIMEOUT": 2,
        },
    },
    "PURPOSES": {
        "password-reset": {"priority": 10, "expires_after": 15 * 60, "sensitive": True},
        "report": {"transport": "api", "check_attachments": True},
    },
}
