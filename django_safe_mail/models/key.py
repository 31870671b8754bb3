from django.db import models


class UsedKey(models.Model):
    """A business key that has had its mail. It outlives that mail and holds nothing readable."""

    digest = models.CharField(max_length=64, primary_key=True)
    attempt_id = models.UUIDField(db_index=True)
    content_digest = models.CharField(max_length=64)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.digest
