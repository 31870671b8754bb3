from django.db import models
from django.utils.translation import gettext_lazy as _

from .fields import UtcDateTimeField


class BlockCause(models.TextChoices):
    MANUAL = "manual", _("Blocked")
    BOUNCE = "bounce", _("Hard bounce")
    COMPLAINT = "complaint", _("Spam complaint")
    UNSUBSCRIBE = "unsubscribe", _("Unsubscribed")
    ERASURE = "erasure", _("Erased")


class BlockedAddress(models.Model):
    """An entry of the block list."""

    digest = models.CharField(max_length=64)
    """Of the address, so that the entry still works once the address is erased."""
    address = models.CharField(_("address"), max_length=255, default="")
    purpose = models.CharField(_("purpose"), max_length=64, default="", blank=True)
    """Empty for every purpose that its cause applies to."""
    cause = models.CharField(_("cause"), max_length=11, choices=BlockCause, default="manual")
    reason = models.CharField(_("reason"), max_length=255, default="", blank=True)
    actor = models.CharField(_("added by"), max_length=255, default="")
    created_at = UtcDateTimeField(_("added"))
    until = UtcDateTimeField(_("until"), null=True, blank=True)

    class Meta:
        verbose_name = _("blocked address")
        verbose_name_plural = _("blocked addresses")
        default_permissions = ("view", "add", "delete")
        constraints = [
            models.UniqueConstraint(name="safe_mail_block", fields=["digest", "purpose", "cause"])
        ]

    def __str__(self) -> str:
        return self.address or self.digest[:12]
