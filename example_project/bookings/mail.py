import csv
import io

from django.core.mail import EmailMessage, send_mail
from django.utils import timezone

from django_safe_mail import mail_options, send_later

from .models import Booking


def confirm(booking: Booking) -> None:
    """However often this is called, the guest gets one mail."""
    with mail_options(key=f"booking-{booking.reference}-confirmed", about=booking):
        send_mail(
            "Your booking is confirmed", f"See you on {booking.night}.", None, [booking.email]
        )


def order_report(address: str) -> None:
    """A worker builds it, once a minute at most."""
    key = f"report-{timezone.now():%Y-%m-%dT%H:%M}"
    send_later(build_report, address, key=key, purpose="report")


def build_report(address: str) -> EmailMessage:
    table = io.StringIO()
    rows = Booking.objects.order_by("night").values_list("night", "reference")
    csv.writer(table).writerows([("night", "reference"), *rows])
    message = EmailMessage("Your bookings report", "It is attached.", to=[address])
    message.attach("bookings.csv", table.getvalue(), "text/csv")
    return message
