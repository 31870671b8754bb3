import csv
import io

from django.core.mail import EmailMessage, send_mail
from django.utils import timezone

from django_safe_mail import cancel, mail_options, send_later

from .models import Booking


def confirm(booking: Booking) -> None:
    """However often this is called, the guest gets one mail for each revision."""
    subject = "Your booking is confirmed" if booking.revision == 1 else "Your booking has changed"
    with mail_options(key=_key(booking), about=booking):
        send_mail(subject, f"See you on {booking.night}.", None, [booking.email])


def withdraw(booking: Booking) -> None:
    """A confirmation that is still waiting must not arrive after its correction."""
    cancel(_key(booking), note="The booking was changed.")


def _key(booking: Booking) -> str:
    return f"booking-{booking.reference}-{booking.revision}"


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
