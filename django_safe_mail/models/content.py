from django.db import models

from .attempt import EmailAttempt


class Content(models.Model):
    """A slice of a frozen message. Slices keep every statement under MySQL's packet limit."""

    attempt = models.ForeignKey(
        EmailAttempt, models.CASCADE, related_name="+", db_constraint=False, db_index=False
    )
    position = models.IntegerField()
    data = models.BinaryField()

    class Meta:
        default_permissions = ()
        constraints = [
            models.UniqueConstraint(name="safe_mail_slice", fields=["attempt", "position"])
        ]

    def __str__(self) -> str:
        return f"{self.attempt_id} #{self.position}"
