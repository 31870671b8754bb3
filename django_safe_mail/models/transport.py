from django.db import models

from .breaker import ALL_SENDERS, Breaker, BreakersField
from .fields import StorableJSONEncoder, UtcDateTimeField


class TransportState(models.Model):
    """What the workers of one transport share. No promise rests on it."""

    name = models.CharField(max_length=64, primary_key=True)
    version = models.BigIntegerField(default=0)
    leases = models.JSONField(default=dict)
    breakers = BreakersField(default=dict, encoder=StorableJSONEncoder)
    paused = models.BooleanField(default=False)
    paused_by = models.CharField(max_length=255, default="")
    rate_used_until = UtcDateTimeField(null=True)
    wanted_until = UtcDateTimeField(null=True)
    """Callers send no new wake-up before this time, so a worker must look after it."""
    ask_again_at = UtcDateTimeField(null=True)
    chain_again_at = UtcDateTimeField(null=True)
    """Until then an envelope does not follow the final dot of the mail before it."""

    worker_seen_at = UtcDateTimeField(null=True)
    swept_at = UtcDateTimeField(null=True)
    previous_sweep_at = UtcDateTimeField(null=True)
    """With `swept_at`, it shows how often sweeps come: cron may be slower than a task runner."""
    wake_ups = models.JSONField(default=dict)
    """For each task, the time of the last wake-up that a worker queued, in seconds since 1970."""
    alerted = models.JSONField(default=list)
    """The troubles that have been told of, for as long as each lasts."""

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.name

    @property
    def holds(self) -> dict[str, Breaker]:
        """By the sender that is held, or `ALL_SENDERS`."""
        return {sender: breaker for sender, breaker in self.breakers.items() if breaker.holds}

    def hold_on(self, sender: str) -> Breaker | None:
        holds = self.holds
        return holds.get(ALL_SENDERS) or holds.get(sender.lower())


class OutboxDatabase(models.Model):
    """Another database that has been given mail, and that workers must therefore serve."""

    alias = models.CharField(max_length=100, primary_key=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.alias
