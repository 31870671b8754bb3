from django.db import models
from django.utils.translation import gettext_lazy as _

from .attempt import EmailAttempt, State
from .fields import PartlyIndexed, StorableJSONEncoder, UtcDateTimeField


class EventKind(models.TextChoices):
    BUILDING = "building", _("A worker began to build it")
    BUILT = "built", _("Built")
    BUILD_FAILED = "build_failed", _("Building it failed")
    CLAIMED = "claimed", _("A worker began to send it")
    REPORTED = "reported", _("The try ended")
    STALE = "stale", _("The worker never reported back")
    UNSENDABLE = "unsendable", _("It could not be sent")
    EXPIRED = "expired", _("It waited too long")
    REPLAYING = "replaying", _("Offered again, under the same idempotency key")
    REPLAYED = "replayed", _("The provider answered the second offer")
    LOOKED_UP = "looked_up", _("Looked up at the provider")
    UNASKABLE = "unaskable", _("The provider cannot be asked about it")
    WEBHOOK = "webhook", _("The provider reported on it")
    COVERED = "covered", _("The first mail turned out to have gone")
    RESTORED = "restored", _("Restored from a backup")
    RELEASED = "released", _("Released after a move of the database")
    LEFT_OUT = "left_out", _("Some recipients were left out")
    HELD = "held", _("It waits for its transport")
    MOVED = "moved", _("Moved to another transport")
    SUPPRESSED = "suppressed", _("A duplicate was suppressed")
    MARKED_SENT = "marked_sent", _("Marked as sent")
    RESENT = "resent", _("Resent")
    DISMISSED = "dismissed", _("Dismissed")
    CANCELLED = "cancelled", _("Cancelled")
    HURRIED = "hurried", _("Told to go now")
    ASKED = "asked", _("Told to ask the provider")
    READ = "read", _("Its content was read")
    ERASED = "erased", _("Its personal data was erased")


class Event(PartlyIndexed):
    """One line of a mail's history."""

    # No constraint: noting a duplicate must not lock the mail, which may be pruned already.
    attempt = models.ForeignKey(
        EmailAttempt, models.CASCADE, related_name="events", db_constraint=False
    )
    at = UtcDateTimeField()
    kind = models.CharField(max_length=16, choices=EventKind)
    state = models.CharField(max_length=9, choices=State, default="")
    """The mail's state afterwards, or nothing if the event did not touch the mail."""
    actor = models.CharField(max_length=255, default="")
    detail = models.JSONField(default=dict, encoder=StorableJSONEncoder)

    class Meta:
        default_permissions = ()
        indexes = [
            models.Index(
                name="safe_mail_suppressed",
                fields=["kind", "at"],
                condition=models.Q(kind="suppressed"),
            )
        ]

    def __str__(self) -> str:
        return f"{self.attempt_id} {self.kind}"
