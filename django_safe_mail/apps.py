from typing import Any

from django.apps import AppConfig, apps
from django.core import checks
from django.db import connections, router
from django.db.models.signals import post_migrate
from django.utils.translation import gettext_lazy as _

SWEEP_TASK = "django_safe_mail.tasks.sweep"


class SafeMailConfig(AppConfig):
    name = "django_safe_mail"
    verbose_name = _("Outgoing email")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from . import webhooks
        from .checks import check_cluster, check_settings

        checks.register(check_settings, self.name)
        checks.register(check_cluster, self.name)
        post_migrate.connect(schedule_sweep, sender=self)
        webhooks.listen_to_anymail()


def schedule_sweep(using: str, **kwargs: Any) -> None:
    if not apps.is_installed("django_q"):
        return
    from django_q.models import Schedule

    from .delivery.broker import TASK_OPTIONS

    if using != router.db_for_write(Schedule):
        return
    if Schedule._meta.db_table not in connections[using].introspection.table_names():
        return  # only some apps were migrated
    schedules = Schedule.objects.using(using)
    if not schedules.filter(func=SWEEP_TASK).exists():
        schedules.create(
            name="django-safe-mail sweep",
            func=SWEEP_TASK,
            kwargs=repr({"q_options": TASK_OPTIONS}),
            schedule_type=Schedule.MINUTES,
            minutes=1,
        )
