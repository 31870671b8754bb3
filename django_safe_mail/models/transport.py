from django.db import models

from .fields import InstantField, JsonTextField


class TransportState(models.Model):
    """What the workers of one transport share. No promise rests on it."""

    name = models.CharField(max_length=64, primary_key=True)
    version = models.BigIntegerField(default=0)
    leases = JsonTextField(default=dict)
    wanted_until = InstantField(null=True)
    """Callers send no new wake-up before this time, so a worker must look after it."""
    drained_at = InstantField(null=True)
    """When a worker last left. It had seen all that older wake-ups were about."""
    rate_used_until = InstantField(null=True)
    paused = models.BooleanField(default=False)
    paused_by = models.CharField(max_length=255, default="")

    failures = models.IntegerField(default=0)
    failing_since = InstantField(null=True)
    last_error = models.TextField(default="")
    retry_at = InstantField(null=True)
    ask_again_at = InstantField(null=True)

    worker_seen_at = InstantField(null=True)
    swept_at = InstantField(null=True)
    alerted = JsonTextField(default=list)
    """The troubles that ADMINS have been told of, for as long as each lasts."""

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.name


class OutboxDatabase(models.Model):
    """Another database that has been given mail, and that workers must therefore serve."""

    alias = models.CharField(max_length=100, primary_key=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.alias
