"""Times and JSON can be queried like those of any model."""

from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from django.core import serializers
from django.db import connection
from django.db.models import Count, F, Max, Subquery
from django.db.models.functions import Now, TruncDate, TruncHour

from django_safe_mail.lifecycle import store
from django_safe_mail.lifecycle.changes import change
from django_safe_mail.models import EmailAttempt, Event, EventKind
from django_safe_mail.storage import clock

from .support import PAT, SAM, events, fresh, queue

mails = EmailAttempt.objects
BERLIN = ZoneInfo("Europe/Berlin")
with_and_without_time_zones = pytest.mark.parametrize("use_tz", [True, False])


@pytest.fixture
def queue_at(smtp, monkeypatch):
    def queue_at(moment):
        monkeypatch.setattr(clock, "seconds", moment.timestamp)
        return queue()

    return queue_at


@with_and_without_time_zones
def test_times_can_be_subtracted_and_compared_with_now(smtp, override, use_tz):
    override(USE_TZ=use_tz)
    mail = queue()
    smtp.advance(60)
    smtp.deliver()
    took = mails.values_list(F("accepted_at") - F("created_at"), flat=True).get()
    assert took == fresh(mail).accepted_at - mail.created_at >= timedelta(seconds=60)
    assert not mails.filter(created_at__lt=Now() - timedelta(days=90))
    assert mails.filter(created_at__gt=Now() - timedelta(days=1))


@with_and_without_time_zones
def test_times_can_be_truncated(queue_at, override, use_tz):
    override(USE_TZ=use_tz, TIME_ZONE="UTC")
    for hour in (1, 23, 23):
        queue_at(datetime(2025, 3, 1, hour, 30, tzinfo=UTC))
    by_day = mails.values_list(TruncDate("created_at")).annotate(n=Count("*"))
    assert list(by_day) == [(date(2025, 3, 1), 3)]
    by_hour = mails.values_list(TruncHour("created_at")).annotate(n=Count("*")).order_by("n")
    assert list(by_hour) == [(datetime(2025, 3, 1, h, tzinfo=UTC), n) for h, n in [(1, 1), (23, 2)]]
    assert mails.filter(created_at__year=2025, created_at__hour=23).count() == 2
    assert mails.filter(created_at__date=F("due_at__date")).count() == 3


@with_and_without_time_zones
def test_a_date_is_a_local_day(queue_at, override, use_tz):
    override(USE_TZ=use_tz, TIME_ZONE="Europe/Berlin")
    start, end = (datetime(2025, 10, day, tzinfo=BERLIN) for day in (26, 27))  # 25 hours apart
    second = timedelta(seconds=1)
    before, first, last, after = map(queue_at, [start - second, start, end - second, end])
    for lookup, value, expected in [
        ("exact", start.date(), {first, last}),
        ("exact", "2025-10-26", {first, last}),
        ("range", ("2025-10-25", "2025-10-26"), {before, first, last}),
        ("gt", start.date(), {after}),
        ("gte", start.date(), {first, last, after}),
        ("lt", start.date(), {before}),
        ("lte", start.date(), {before, first, last}),
    ]:
        assert set(mails.filter(**{f"created_at__date__{lookup}": value})) == expected, lookup


@with_and_without_time_zones
def test_the_hour_that_comes_twice_is_told_apart(smtp, queue_at, override, use_tz):
    override(USE_TZ=use_tz, TIME_ZONE="Europe/Berlin")
    times = [datetime(2025, 10, 26, hour, 30, 0, 250_000, UTC) for hour in (0, 1)]  # both 02:30
    first, second = map(queue_at, times)
    smtp.deliver()
    in_order = mails.order_by("created_at")
    assert [mail.created_at for mail in in_order] == times
    assert list(in_order.values_list("created_at", flat=True).distinct()) == times
    assert (fresh(first).accepted_at, events(first)[-1].at) == (times[1], times[1])
    assert mails.aggregate(last=Max("created_at"))["last"] == times[1]
    assert mails.get(created_at__gt=times[0]) == second
    assert mails.get(created_at=Subquery(in_order.values("created_at")[:1])) == first


def test_json_can_be_queried_by_key(smtp):
    smtp.server.will("refuse", to=SAM)
    sent, refused = queue(PAT), queue(SAM)
    smtp.deliver()
    assert Event.objects.get(detail__verdict="accepted").attempt == sent
    assert mails.get(recipients__0__status="refused") == refused
    assert set(mails.values_list("recipients__0__address", flat=True)) == {PAT, SAM}


def test_no_text_keeps_a_change_from_being_recorded(smtp):
    given, kept = "a\0b\udc80 \U0001f600 \\u0000", "a\ufffdb\ufffd \U0001f600 \\u0000"
    mail = queue()
    recipients = (mail.recipients[0]._replace(reply=given),)
    assert store.commit([change(mail, EventKind.HELD, recipients=recipients).noting(reply=given)])
    store.note(mail, EventKind.READ, "", reply=given)
    Event.objects.create(attempt=mail, at=clock.now(), kind="read", detail={"reply": given})
    assert [event.detail["reply"] for event in events(mail)] == [kept] * 3
    assert fresh(mail).recipients[0].reply == kept


@pytest.mark.parametrize(
    "stored",
    [
        {"address": PAT},
        "text",
        [5],
        [{}],
        [{"address": 5}],
        [{"address": PAT, "opened_by": "a newer release"}],
        [{"address": PAT, "status": "newer"}],
        [{"address": PAT, "bounced_at": "yesterday"}],
    ],
)
def test_recipients_that_cannot_be_read_load_as_none(smtp, stored):
    mail = queue()
    mails.update(recipients=stored)
    assert fresh(mail).recipients == ()


def test_unreadable_recipients_hold_up_no_other_mail_and_are_kept(smtp):
    damaged = queue(PAT)
    mails.update(recipients=[{"address": PAT, "opened_by": "a newer release"}])
    queue(SAM)
    smtp.deliver()
    assert [arrival.recipients for arrival in smtp.inbox] == [[SAM]]
    assert mails.get(state="queued", recipients__0__opened_by="a newer release") == damaged


def test_mail_survives_dumpdata_and_loaddata(smtp):
    mail = queue()
    smtp.deliver()
    (loaded,) = serializers.deserialize("json", serializers.serialize("json", [fresh(mail)]))
    mails.all().delete()
    loaded.save()
    assert mails.get().recipients == mail.recipients != ()


@pytest.mark.skipif(connection.vendor != "mysql", reason="Only MySQL has utf8mb3.")
@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize(
    "statement",
    [
        "SET NAMES {}",
        "ALTER TABLE django_safe_mail_emailattempt MODIFY subject varchar(255) CHARSET {} NOT NULL",
    ],
)
def test_an_emoji_is_sent_even_if_mysql_cannot_hold_it(smtp, enter, statement):
    subject = "Grüße \U0001f600"
    assert fresh(queue(subject=subject)).subject == subject
    mails.all().delete()
    cursor = enter(connection.cursor())
    cursor.execute(statement.format("utf8mb3"))
    try:
        assert fresh(queue(subject=subject)).subject == "Grüße \ufffd"
        smtp.deliver()
    finally:
        cursor.execute(statement.format("utf8mb4"))
    assert [arrival.subject for arrival in smtp.inbox] == [subject]
