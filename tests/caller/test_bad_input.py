import asyncio
import zlib
from decimal import Decimal

import pytest
from django.contrib.auth.models import Group
from django.core.exceptions import SynchronousOnlyOperation
from django.core.mail import EmailMessage, get_connection, send_mail, send_mass_mail
from django.db import connection, transaction

from django_safe_mail import send_later
from django_safe_mail.backends import OutboxBackend
from django_safe_mail.conf import get_conf
from django_safe_mail.message import freeze
from django_safe_mail.models import Content, EmailAttempt
from tests.support import PAT, allows_deprecated, queue, queue_message, state
from tests.support.apis import FakeApi
from tests.support.builders import report

pytestmark = allows_deprecated


def message(*, attach=None, extras=None, **given):
    made = EmailMessage(**{"subject": "Hello", "body": "Hi.", "to": [PAT]} | given)
    if attach:
        made.attach(*attach)
    vars(made).update(extras or {})
    return made


BAD = {
    "newline|linefeed": [
        message(subject="a\nBcc: x@example.com"),
        message(headers={"X-Note": "a\r\nb"}),
    ],
    "Invalid address": [
        message(to=["a@example.com\nb@example.com"]),
        message(to=["Pat Roe"]),
        message(to=["a@example.com, b@example.com"]),
        message(bcc=["a@"]),
        message(from_email="<>@"),
    ],
    "list of addresses": [message(extras={"reply_to": PAT})],
    "ASCII": [message(to=["zoë@example.com"])],
    "header name": [message(headers={"X Bad:": "1"})],
    "line break": [message(attach=("a\n.txt", "x", "text/plain"))],
    "MAX_SIZE": [message(body="x" * 20_001), message(body="é" * 15_000)],
    "10001 recipients": [message(bcc=[f"{n}@example.com" for n in range(10_000)])],
    "credential": [message(extras={"esp_extra": {"server_token": "s3cret"}})],
    "cannot be stored": [message(extras={"metadata": {"a": object(), "b": Decimal(1)}})],
}


@pytest.mark.parametrize(("cause", "bad"), [(c, m) for c, found in BAD.items() for m in found])
def test_fails_in_the_caller_and_leaves_the_transaction_usable(smtp, configure, cause, bad):
    configure(MAX_SIZE=20_000)
    with transaction.atomic():
        with pytest.raises(ValueError, match=cause):
            bad.send()
        Group.objects.create(name="still usable")
    assert not EmailAttempt.objects.exists()
    assert Group.objects.exists()


def test_a_batch_is_written_whole_or_not_at_all(smtp):
    with pytest.raises(ValueError, match="Invalid address"):
        send_mass_mail([("Good", "Hi.", None, [PAT]), ("Bad", "Hi.", None, ["a b"])])
    assert not EmailAttempt.objects.exists()


def test_mail_that_is_plainly_too_large_is_never_rendered(smtp, monkeypatch):
    monkeypatch.setattr(freeze, "render", lambda message: pytest.fail("rendered"))
    with pytest.raises(ValueError, match="MAX_SIZE"):
        message(attach=("big.bin", bytes(20 * 2**20))).send()


def test_mail_over_mysqls_packet_limit_goes(smtp):
    mail = queue_message(message(attach=("big.bin", bytes(range(256)) * 60_000)))
    smtp.deliver()
    assert mail.size > 16 * 2**20
    assert len(smtp.inbox[0].content) == mail.size


def test_what_only_anymail_can_judge_is_refused_later(outbox_to):
    outbox = outbox_to(FakeApi("postmark"), TIMEOUT=20)
    mail = queue_message(message(extras={"tags": ["one", "two"]}))
    outbox.deliver()
    assert (state(mail), outbox.server.sends) == ("refused", [])


def test_an_emoji_is_queued_and_sent_where_mysql_cannot_hold_it(smtp):
    if connection.vendor != "mysql":
        pytest.skip("Only MySQL has utf8mb3.")
    with connection.cursor() as cursor:
        cursor.execute("SET NAMES utf8mb3")
        try:
            queue(subject="Booked 🎉")
        finally:
            cursor.execute("SET NAMES utf8mb4")
    smtp.deliver()
    assert smtp.inbox[0].subject == "Booked 🎉"


def test_no_recipients_is_no_mail(smtp):
    assert message(to=[]).send() == 0
    assert OutboxBackend().send_messages([message(to=[""])]) == 0
    assert not EmailAttempt.objects.exists()


def test_fail_silently_hides_a_refusal_but_not_a_bad_message(smtp, configure):
    configure(MAX_SIZE=1000)
    backend = OutboxBackend(fail_silently=True)
    assert backend.send_messages([message(body="x" * 2000), message()]) == 1
    with pytest.raises(ValueError, match=r"newline|linefeed"):
        backend.send_messages([message(subject="a\nb")])
    assert EmailAttempt.objects.count() == 1


def test_a_swallowed_database_error_does_not_poison_the_transaction(smtp):
    def break_content(execute, sql, *rest):
        return execute(sql.replace(Content._meta.db_table, "no_such_table"), *rest)

    with transaction.atomic():
        with connection.execute_wrapper(break_content):
            assert OutboxBackend(fail_silently=True).send_messages([message()]) == 0
        assert not EmailAttempt.objects.exists()


def test_an_account_given_in_the_call_is_an_error(smtp):
    with pytest.raises((ValueError, RuntimeError), match=r"username|auth_user") as raised:
        send_mail("Hello", "Hi.", None, [PAT], auth_user="other", auth_password="s3cret")
    assert "s3cret" not in str(raised.value)
    with pytest.raises(ValueError, match="host"):
        OutboxBackend(host="smtp.example.com")
    assert not EmailAttempt.objects.exists()


def test_a_timeout_or_the_transports_own_account_in_the_call_is_no_error(smtp):
    own = get_conf().transports["default"].options
    backend = OutboxBackend(timeout=10, host=own["host"], port=str(own["port"]), username="")
    assert backend.send_messages([message()]) == 1
    with pytest.raises(ValueError, match="with port given"):
        OutboxBackend(host=own["host"], port=1)


@pytest.mark.parametrize("send", [message().send, lambda: send_later(report)])
def test_async_code_is_shown_sync_to_async(smtp, send):
    async def view():
        send()

    with pytest.raises(SynchronousOnlyOperation, match=r"sync_to_async\(send_mail\)"):
        asyncio.run(view())
    assert not EmailAttempt.objects.exists()


def test_a_connection_can_be_reused_as_with_smtp(smtp):
    with get_connection() as backend:
        assert backend.send_messages([message(), message()]) == 2


@pytest.mark.parametrize("damage", [b"not zlib", zlib.compress(b"{}\nnot the message")])
def test_damaged_mail_is_refused_alone_and_a_newer_form_is_left(smtp, damage):
    damaged, newer, good = queue(), queue(), queue()
    Content.objects.filter(attempt=damaged).update(data=damage)
    EmailAttempt.objects.filter(pk=newer.pk).update(format_version=2)
    smtp.reconcile()
    assert [state(mail) for mail in (damaged, newer, good)] == ["refused", "queued", "sent"]
    assert len(smtp.inbox) == 1
