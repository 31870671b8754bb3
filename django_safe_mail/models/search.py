from django.db import models

from .attempt import EmailAttempt


class SearchTerm(models.Model):
    """An index from an address, a Message-ID or a provider's id to its mail."""

    attempt = models.ForeignKey(
        EmailAttempt, models.CASCADE, related_name="terms", db_constraint=False
    )
    text = models.CharField(max_length=255)

    class Meta:
        default_permissions = ()
        indexes = [models.Index(name="safe_mail_term", fields=["text"])]

    def __str__(self) -> str:
        return self.text

    @staticmethod
    def spell(text: str) -> str:
        return text.strip().strip("<>").lower()[:255]
