from uuid import uuid4

from django import forms
from django.db import transaction
from django.utils import timezone

from . import mail
from .models import Booking


class PaymentDeclined(Exception):
    pass


class BookingForm(forms.Form):
    reference = forms.UUIDField(initial=uuid4, widget=forms.HiddenInput)
    email = forms.EmailField()
    night = forms.DateField(initial=timezone.localdate)
    decline = forms.BooleanField(label="Decline my card", required=False)

    @transaction.atomic
    def save(self) -> Booking:
        given = self.cleaned_data
        booking, _ = Booking.objects.get_or_create(
            reference=given["reference"],
            defaults={"email": given["email"], "night": given["night"]},
        )
        mail.confirm(booking)
        if given["decline"]:
            raise PaymentDeclined  # the booking and its mail roll back together
        return booking
