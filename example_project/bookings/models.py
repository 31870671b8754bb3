from django.db import models


class Booking(models.Model):
    reference = models.UUIDField(unique=True)
    email = models.EmailField()
    night = models.DateField()
    revision = models.PositiveIntegerField(default=1, editable=False)

    def __str__(self) -> str:
        return f"{self.email} on {self.night}"
