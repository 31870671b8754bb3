from datetime import timedelta
from uuid import uuid4

import pytest
from django.contrib.auth.models import Permission, User
from django.utils import timezone

from django_safe_mail.models import EmailAttempt
from example_project.bookings.models import Booking

from .support import PAT, SAM

pytestmark = pytest.mark.urls("example_project.urls")


@pytest.fixture
def book(client):
    form = {"reference": uuid4(), "night": timezone.localdate() + timedelta(days=3)}
    return lambda **given: client.post("/", form | given)


def test_each_correction_is_booked_and_confirmed_once(smtp, book):
    for address in (PAT, PAT, SAM, PAT):
        book(email=address)
        smtp.deliver()
    assert [arrival.recipients for arrival in smtp.inbox] == [[PAT], [SAM], [PAT]]
    assert Booking.objects.get().email == PAT


def test_a_correction_withdraws_the_waiting_confirmation(smtp, book):
    book(email=PAT)
    book(email=SAM)
    smtp.deliver()
    assert [arrival.recipients for arrival in smtp.inbox] == [[SAM]]


@pytest.mark.parametrize("night", ["1900-01-01", "9999-01-01"])
def test_only_a_coming_night_can_be_booked(smtp, book, night):
    assert "Choose a night from today" in book(email=PAT, night=night).text


def test_the_report_needs_the_permission_to_view_bookings(outbox_in_memory, client, configure):
    configure(PURPOSES={"report": {}})
    assert "Log in" in client.post("/report/", follow=True).text
    client.force_login(user := User.objects.create(username="pat", email=PAT, is_staff=True))
    assert client.post("/report/").status_code == 403
    user.user_permissions.add(Permission.objects.get(codename="view_booking"))
    client.post("/report/")
    assert EmailAttempt.objects.count() == 1
