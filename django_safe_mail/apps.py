from typing import Any

from django.apps import AppConfig, apps
from django.core import checks
from django.db.models.signals import post_migrate
from django.utils.translation import gettext_lazy as _


class SafeMailConfig(AppConfig):
    name = "django_safe_mail"
    verbose_name = _("Outgoing email")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from . import webhooks
        from .checks import register as register_checks
        from .runners.checks import check_runner

        register_checks(self.name)
        checks.register(check_runner, self.name)
        post_migrate.connect(schedule_sweep, sender=self)
        webhooks.listen_to_anymail()
        if apps.is_installed("django_q"):
            from .runners import django_q  # noqa: F401 - it must be loaded before a cluster forks


def schedule_sweep(using: str, **kwargs: Any) -> None:
    if apps.is_installed("django_q"):
        from .runners import django_q, runner_name

        django_q.schedule_sweep(using, wanted=runner_name() == "django-q2")
