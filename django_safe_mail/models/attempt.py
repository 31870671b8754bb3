from typing import Any, Self
from uuid import UUID, uuid7

from django.apps import apps
from django.core.exceptions import ValidationError
from django.db import models, router
from django.db.models import Q
from django.utils.translation import gettext_lazy as _

from ..message.addresses import canonical
from .fields import PartlyIndexed, StorableJSONEncoder, UtcDateTimeField
from .recipient import RecipientListField, Status


class State(models.TextChoices):
    RENDERING = "rendering", _("Being built")
    QUEUED = "queued", _("Queued")
    CLAIMED = "claimed", _("Sending")
    UNCERTAIN = "uncertain", _("Uncertain")
    SENT = "sent", _("Sent")
    REFUSED = "refused", _("Refused")
    EXPIRED = "expired", _("Expired")
    CANCELLED = "cancelled", _("Cancelled")
    DISMISSED = "dismissed", _("Dismissed")


WAITING_STATES = (State.RENDERING, State.QUEUED)
UNSETTLED_STATES = (*WAITING_STATES, State.CLAIMED, State.UNCERTAIN)
UNSENT_STATES = (State.REFUSED, State.EXPIRED, State.CANCELLED)
SETTLED_STATES = (State.SENT, *UNSENT_STATES, State.DISMISSED)


def new_id() -> UUID:
    """A version 7 UUID. These sort by time, so the indexes that are in use stay in memory."""
    return uuid7()


def about_columns(instance: models.Model) -> dict[str, str]:
    concrete = instance._meta.concrete_model or instance
    about_id = instance._meta.pk.value_to_string(instance)
    return {"about_type": concrete._meta.label_lower, "about_id": about_id[:255]}


class EmailAttemptQuerySet(models.QuerySet["EmailAttempt"]):
    def about(self, instance: models.Model) -> Self:
        """The mail that was sent under `mail_options(about=instance)`."""
        return self.filter(**about_columns(instance))

    def to(self, address: str) -> Self:
        return self.filter(terms__text=canonical(address))

    def queued(self) -> Self:
        return self.filter(state=State.QUEUED)

    def uncertain(self) -> Self:
        return self.filter(state=State.UNCERTAIN)

    def unsettled(self) -> Self:
        return self.filter(state__in=UNSETTLED_STATES)


class _PrimaryManager(models.Manager["EmailAttempt"]):
    """Reads where it writes: a replica's view of the outbox is out of date."""

    def get_queryset(self) -> Any:
        return super().get_queryset().using(self._db or router.db_for_write(self.model))


class EmailAttempt(PartlyIndexed):
    """One message on its way out. Only the `lifecycle` package writes to it."""

    id = models.UUIDField(_("id"), primary_key=True, default=new_id)
    state = models.CharField(_("state"), max_length=9, choices=State)
    version = models.IntegerField(default=0)

    # What the caller asked for.
    transport = models.CharField(_("transport"), max_length=64)
    purpose = models.CharField(_("purpose"), max_length=64, default="")
    priority = models.SmallIntegerField(_("priority"), default=0)
    marketing = models.BooleanField(default=False)
    """It goes after all other mail, whatever its priority."""
    sensitive = models.BooleanField(default=False)
    key = models.CharField(_("key"), max_length=255, null=True)  # noqa: DJ001 - NULL is not indexed
    about_type = models.CharField(max_length=200, default="")
    about_id = models.CharField(max_length=255, null=True)  # noqa: DJ001
    about_database = models.CharField(max_length=100, default="")
    origin = models.CharField(max_length=64, default="")
    """The database that it was queued in, where that can be told."""
    resend_of = models.OneToOneField(
        "self", models.SET_NULL, null=True, related_name="successor", db_constraint=False
    )
    is_resend = models.BooleanField(default=False)
    """It repeats an earlier mail, even if that one has been deleted since."""

    # What the message is.
    subject = models.CharField(_("subject"), max_length=255, default="")
    sender = models.CharField(_("sender"), max_length=255, default="")
    message_id = models.CharField(max_length=255, default="")
    attachments = models.JSONField(default=list, encoder=StorableJSONEncoder)
    format_version = models.SmallIntegerField(default=1)
    size = models.IntegerField(default=0)
    sha256 = models.CharField(max_length=64, default="")
    has_content = models.BooleanField(default=True)

    # How far it has got.
    recipients = RecipientListField(default=tuple, encoder=StorableJSONEncoder)
    has_failures = models.BooleanField(default=False)
    has_doubt = models.BooleanField(default=False)
    """Some recipient may or may not have it, whatever the mail's own state."""
    marked_sent_by = models.CharField(max_length=255, null=True)  # noqa: DJ001 - "" is unnamed
    """Who marked it as sent, if a person's word settled it."""
    handoff_transport = models.CharField(max_length=64, default="")
    """The transport that made the last try: its own, or a fallback."""
    needs_own_transport = models.BooleanField(default=False)
    """A fallback could not send it as written."""
    build_token = models.UUIDField(null=True)
    claim_token = models.UUIDField(null=True)
    awaits_result = models.BooleanField(default=False)
    """The holder of `claim_token` has not reported yet."""
    fingerprint = models.CharField(max_length=64, default="")
    """Of the payload, endpoint and account of the last hand-off, if it can be replayed."""
    was_replayed = models.BooleanField(default=False)
    tries = models.IntegerField(default=0)
    retries = models.IntegerField(default=0)
    provider_checks = models.IntegerField(default=0)
    alerts = models.SmallIntegerField(default=0)

    created_at = UtcDateTimeField(_("created"))
    due_at = UtcDateTimeField(null=True)
    """When to build or send it."""
    expires_at = UtcDateTimeField()
    handoff_started_at = UtcDateTimeField(null=True)
    claim_expires_at = UtcDateTimeField(null=True)
    refused_at = UtcDateTimeField(null=True)
    """When a try last failed for a reason that may or may not lie in this mail."""
    accepted_at = UtcDateTimeField(null=True)
    doubted_at = UtcDateTimeField(null=True)
    check_at = UtcDateTimeField(null=True)
    """When next to ask the provider about an uncertain mail."""
    replay_until = UtcDateTimeField(null=True)
    """A replay may be under way until then, and holds off resend and dismiss."""
    settled_at = UtcDateTimeField(null=True)

    objects = _PrimaryManager.from_queryset(EmailAttemptQuerySet)()

    class Meta:
        verbose_name = _("email")
        verbose_name_plural = _("emails")
        default_permissions = ("view", "delete")
        permissions = [
            ("decide_emailattempt", "Can decide what happens to an email"),
            ("read_emailattempt", "Can read the content of an email"),
            ("pause_transport", "Can pause and resume a transport"),
        ]
        indexes = [
            models.Index(
                name="safe_mail_due",
                fields=["state", "transport", "marketing", "-priority", "due_at"],
                condition=Q(state="queued"),
            ),
            models.Index(
                name="safe_mail_next",
                fields=["state", "transport", "due_at", "origin"],
                condition=Q(state="queued"),
            ),
            models.Index(
                name="safe_mail_check",
                fields=["state", "handoff_transport", "check_at"],
                condition=Q(state="uncertain"),
            ),
            models.Index(
                name="safe_mail_doubt",
                fields=["has_doubt", "created_at"],
                condition=Q(has_doubt=True),
            ),
            models.Index(
                name="safe_mail_expiry", fields=["state", "expires_at"], condition=Q(state="queued")
            ),
            models.Index(name="safe_mail_state", fields=["state", "created_at"]),
            models.Index(name="safe_mail_created", fields=["created_at"]),
            models.Index(
                name="safe_mail_settled",
                fields=["settled_at", "state"],
                condition=Q(settled_at__isnull=False),
            ),
            models.Index(
                name="safe_mail_content_kept",
                fields=["has_content", "settled_at"],
                condition=Q(has_content=True, settled_at__isnull=False),
            ),
            models.Index(
                name="safe_mail_failures",
                fields=["has_failures", "created_at"],
                condition=Q(has_failures=True),
            ),
            models.Index(
                name="safe_mail_purpose",
                fields=["purpose", "created_at"],
                condition=~Q(purpose=""),
            ),
            models.Index(
                name="safe_mail_transport",
                fields=["transport", "created_at"],
                condition=~Q(transport="default"),
            ),
            models.Index(name="safe_mail_key", fields=["key"], condition=Q(key__isnull=False)),
            models.Index(
                name="safe_mail_about",
                fields=["about_id", "about_type"],
                condition=Q(about_id__isnull=False),
            ),
        ]
        constraints = [
            models.CheckConstraint(
                name="safe_mail_settled_when_final",
                condition=Q(state__in=[s.value for s in UNSETTLED_STATES], settled_at__isnull=True)
                | Q(state__in=[s.value for s in SETTLED_STATES], settled_at__isnull=False),
            ),
            models.CheckConstraint(
                name="safe_mail_claim_has_token",
                condition=~Q(state="claimed")
                | Q(claim_token__isnull=False, claim_expires_at__isnull=False),
            ),
            models.CheckConstraint(
                name="safe_mail_sent_was_accepted",
                condition=~Q(state="sent") | Q(accepted_at__isnull=False),
            ),
            models.CheckConstraint(
                name="safe_mail_unsent_not_accepted",
                condition=Q(accepted_at__isnull=True)
                | ~Q(state__in=[s.value for s in UNSENT_STATES]),
            ),
        ]

    def __str__(self) -> str:
        return str(self.id)

    def refresh_from_db(self, using: str | None = None, *args: Any, **kwargs: Any) -> None:
        super().refresh_from_db(using or self.database, *args, **kwargs)  # never from a replica

    @property
    def database(self) -> str:
        return self._state.db or router.db_for_write(EmailAttempt)

    @property
    def is_rendered(self) -> bool:
        return bool(self.sha256)

    @property
    def about(self) -> models.Model | None:
        """The object from `mail_options(about=...)`, if it still exists."""
        try:
            model: type[models.Model] = apps.get_model(self.about_type)
            pk = model._meta.pk.to_python(self.about_id)
        except LookupError, ValueError, ValidationError:
            return None
        return model._base_manager.using(self.about_database).filter(pk=pk).first()

    def addresses(self, *statuses: Status) -> tuple[str, ...]:
        """Of the recipients with one of these statuses, or of all."""
        return tuple(r.address for r in self.recipients if not statuses or r.status in statuses)

    def find_successor(self) -> EmailAttempt | None:
        return EmailAttempt.objects.using(self.database).filter(resend_of=self.pk).first()
