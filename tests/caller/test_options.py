import threading
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.contrib.auth.models import Group
from django.core.mail import send_mail
from django.db import models
from django.utils import timezone
from django.utils.functional import SimpleLazyObject

import django_safe_mail
from django_safe_mail import mail_options
from django_safe_mail.models import EmailAttempt
from django_safe_mail.options import current_block
from django_safe_mail.storage import clock
from django_safe_mail.testing import FlakySmtpServer
from tests.support import PAT, SAM, at_once, queue, state


def test_every_public_name_loads():
    assert all(getattr(django_safe_mail, name) for name in django_safe_mail.__all__)
    assert not hasattr(django_safe_mail, "missing")


def test_blocks_nest_and_report_their_mail(smtp):
    with mail_options(key="outer", priority=3) as outer:
        with mail_options(key=None, expires_after="60") as inner:
            send_mail("Inner", "Hi.", None, [PAT])
        send_mail("Outer", "Hi.", None, [PAT])
    assert [(m.subject, m.key, m.priority) for m in outer.queued] == [
        ("Inner", None, 3),
        ("Outer", "outer", 3),
    ]
    (mail,) = inner.queued
    assert mail.expires_at - mail.due_at == timedelta(seconds=60)
    assert queue().priority == 0


def test_threads_keep_their_own_options():
    all_inside = threading.Barrier(4)

    def read(number):
        with mail_options(priority=number):
            all_inside.wait()
            return current_block().options.priority

    assert at_once(4, read) == [0, 1, 2, 3]


def test_options_reach_through_sync_to_async(smtp):
    async def view():
        with mail_options(priority=7) as block:
            await sync_to_async(send_mail)("Hello", "Hi.", None, [PAT])
        return block

    assert [mail.priority for mail in async_to_sync(view)().queued] == [7]


def test_about_finds_an_objects_mail(smtp):
    ours, other = Group.objects.create(name="ours"), Group.objects.create(name="other")
    mail, unrelated = queue(about=ours), queue()
    queue(about=other)
    assert list(EmailAttempt.objects.about(ours)) == [mail]
    assert (mail.about, unrelated.about) == (ours, None)
    ours.delete()
    assert mail.about is None


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"purpose": "reset"}, "'reset', which is not in settings"),
        ({"transport": "defualt"}, "Did you mean 'default'"),
        ({"using": "nowhere"}, "not in settings"),
        ({"key": " "}, "1 to 255"),
        ({"key": "k" * 256}, "1 to 255"),
        ({"about": Group()}, "saved model instance"),
        ({"send_at": "tomorrow"}, "datetime"),
        ({"expires_after": 0}, "longer than zero"),
        ({"priority": 1.5}, "whole number"),
        ({"prority": 1}, "Did you mean 'priority'"),
    ],
)
def test_a_bad_option_names_its_cause(options, cause):
    with pytest.raises((ValueError, TypeError), match=cause), mail_options(**options):
        pass


def test_send_at_holds_mail_back_and_expiry_counts_from_then(smtp):
    mail = queue(send_at=timezone.now() + timedelta(days=10), expires_after=600)
    smtp.advance(timedelta(days=10, seconds=-60))
    smtp.reconcile()
    assert not smtp.inbox
    smtp.advance(120)
    smtp.reconcile()
    assert state(mail) == "sent"


def test_overdue_mail_expires_unsent(smtp):
    brief, ordinary = queue(expires_after=60), queue(SAM)
    smtp.advance(61)
    smtp.deliver()
    assert (state(brief), state(ordinary)) == ("expired", "sent")
    forgotten = queue()
    smtp.advance(timedelta(days=3, seconds=1))
    smtp.reconcile()
    assert state(forgotten) == "expired"
    assert smtp.server.copies(PAT) == 0


def test_naive_times_hold_across_a_clock_change(smtp, override):
    override(USE_TZ=False, TIME_ZONE="Europe/Berlin")
    # That night 02:30 comes twice, an hour apart.
    first = datetime(2100, 10, 31, 2, 30, tzinfo=ZoneInfo("Europe/Berlin")).replace(tzinfo=None)
    early = queue(PAT, send_at=first, expires_after=1800)
    late = queue(SAM, send_at=first.replace(fold=1))
    smtp.advance(datetime(2100, 10, 31, 1, 10, tzinfo=UTC) - clock.now())
    smtp.reconcile()
    assert (state(early), state(late)) == ("expired", "queued")
    smtp.advance(1260)
    smtp.reconcile()
    assert state(late) == "sent"


def test_priority_decides_the_order(outbox_to):
    smtp = outbox_to(FlakySmtpServer(), CONNECTIONS=1)
    queue(subject="not yet", priority=9, send_at=timezone.now() + timedelta(hours=1))
    for priority in (0, -5, 5):
        queue(subject=str(priority), priority=priority)
    smtp.deliver()
    assert [arrival.subject for arrival in smtp.inbox] == ["5", "0", "-5"]


def test_each_transport_gets_its_own_mail(smtp, enter, configure):
    bulk = enter(FlakySmtpServer())
    servers = {"default": smtp.server, "Bulk": bulk}
    configure(TRANSPORTS={n: s.transport() | {"LIVE_IN_TESTS": True} for n, s in servers.items()})
    queue(PAT)
    queue(SAM, transport=" BULK ")
    smtp.deliver()
    assert [[a.recipients for a in s.inbox] for s in servers.values()] == [[[PAT]], [[SAM]]]


def test_it_decorates_plain_and_async_functions(smtp):
    @mail_options(key="once")
    def send():
        send_mail("Hello", "Hi.", None, [PAT])

    @mail_options(key="once")
    async def send_from_async():
        await sync_to_async(send_mail)("Hello", "Hi.", None, [PAT])

    send()
    async_to_sync(send_from_async)()
    assert EmailAttempt.objects.get().key == "once"


def test_about_takes_a_lazy_user_under_a_router(smtp, override, admin_user):
    class Router:
        def db_for_write(self, model, **hints):
            return {"archive": "other"}.get(model._meta.app_label)

    override(DATABASE_ROUTERS=[Router()])
    assert queue(about=SimpleLazyObject(lambda: admin_user)).about == admin_user


def test_about_takes_a_composite_primary_key(smtp):
    group = Group.objects.create(name="Staff")
    instance = GroupByIdAndName.objects.get(id=group.pk)
    mail = queue(about=instance)
    assert (mail.about, EmailAttempt.objects.about(instance).get()) == (instance, mail)


class GroupByIdAndName(models.Model):  # noqa: DJ008
    pk = models.CompositePrimaryKey("id", "name")
    id = models.IntegerField()
    name = models.CharField(max_length=150)

    class Meta:
        app_label, db_table, managed = "auth", "auth_group", False


def test_scheduled_mail_is_dated_when_it_is_due(smtp):
    due_at = timezone.now().replace(microsecond=0) + timedelta(days=2)
    queue(send_at=due_at)
    smtp.advance(timedelta(days=2))
    smtp.deliver()
    assert smtp.inbox[0].message["Date"].datetime == due_at


def test_mail_is_found_by_its_address_as_it_was_written(smtp):
    mail = queue("pat@bücher.example")
    assert EmailAttempt.objects.to("Pat <PAT@bücher.example>").get() == mail
