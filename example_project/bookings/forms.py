from datetime import date, timedelta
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

    def clean_night(self) -> date:
        night: date = self.cleaned_data["night"]
        if not timedelta() <= night - timezone.localdate() <= timedelta(days=3650):
            raise forms.ValidationError("Choose a night from today until ten years from now.")
        return night

    @transaction.atomic
    def save(self) -> Booking:
        given = self.cleaned_data
        booking, _ = Booking.objects.select_for_update().get_or_create(
            reference=given["reference"],
            defaults={"email": given["email"], "night": given["night"]},
        )
        # The same form again is a double click. With other values, it is a correction.
        if (booking.email, booking.night) != (given["email"], given["night"]):
            mail.withdraw(booking)
            booking.email, booking.night = given["email"], given["night"]
            booking.revision += 1
            booking.save()
        mail.confirm(booking)
        if given["decline"]:
            raise PaymentDeclined  # the booking and its mail roll back together
        return booking
