from datetime import timedelta

import pytest
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import Permission, User
from django.core.mail import EmailMessage
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext
from django.urls import reverse
from django.utils import timezone

from django_safe_mail import block_address, erase_address, resend, signals, unblock_address
from django_safe_mail.models import BlockedAddress
from django_safe_mail.testing import FlakySmtpServer
from tests.support import PAT, SAM, fresh, queue, queue_message, state, statuses
from tests.support.raw_smtp import RawSmtpServer

UNSUBSCRIBE = {
    "List-Unsubscribe": "<https://shop.example/leave>",
    "List-Unsubscribe-Post": "List-Unsubscribe=One-Click",
}
PURPOSES = {"news": {"marketing": True}, "digest": {"use_automatic_blocks": True}, "invoice": {}}


@pytest.fixture
def smtp(outbox_to, configure):
    outbox = outbox_to(FlakySmtpServer(), TIMEOUT=20, CONNECTIONS=1)
    configure(PURPOSES=PURPOSES)
    return outbox


def purposes_that_arrive(smtp):
    smtp.inbox.clear()
    for purpose in PURPOSES:
        queue_message(EmailMessage(purpose, "Hi.", to=[PAT], headers=UNSUBSCRIBE), purpose=purpose)
    smtp.deliver()
    return {arrival.subject for arrival in smtp.inbox}


@pytest.mark.parametrize("outbox", ["smtp", "api"])
def test_queued_mail_goes_to_everyone_else(request, outbox):
    outbox = request.getfixturevalue(outbox)
    shared = queue_message(EmailMessage("Hello", "Hi.", to=[SAM], bcc=["Pat@Example.com"]))
    own = queue(PAT)
    block_address(" Pat <PAT@example.com> ", reason="Asked us to stop.")
    outbox.deliver()
    assert [arrival.recipients for arrival in outbox.inbox] == [[SAM]]
    assert statuses(shared) == {SAM: "accepted", "Pat@Example.com": "unsent"}
    assert (state(shared), state(own)) == ("sent", "cancelled")
    assert "block list. Asked us to stop." in own.recipients[0].reply


@pytest.mark.parametrize("pasted", [f"{PAT}.", '"pat"@example.com'])
def test_another_spelling_blocks_the_same_recipient(smtp, pasted):
    block_address(pasted)
    assert purposes_that_arrive(smtp) == set()


def test_an_entry_can_be_for_some_purposes_and_for_a_time(smtp):
    block_address(PAT, purposes=["News", "invoice"], until=timezone.now() + timedelta(hours=1))
    assert purposes_that_arrive(smtp) == {"digest"}
    smtp.advance(timedelta(hours=2))
    assert purposes_that_arrive(smtp) == set(PURPOSES)


@pytest.mark.parametrize(
    ("address", "arguments", "cause"),
    [
        ("pat", {}, "not an email address"),
        (f"{PAT}, {SAM}", {}, "not an email address"),
        (f"<{PAT}>, <{SAM}>", {}, "not an email address"),
        (f"'{PAT}'", {}, "not an email address"),
        (PAT.encode(), {}, "not an email address"),
        ("*@example.com", {}, "not an email address"),
        ("pat\0@example.com", {}, "not an email address"),
        (PAT, {"purposes": "newz"}, "Did you mean 'news'"),
        (PAT, {"purposes": []}, "empty"),
        (PAT, {"until": "soon"}, "until must be"),
    ],
)
def test_bad_input_names_its_cause(db, configure, address, arguments, cause):
    configure(PURPOSES=PURPOSES)
    with pytest.raises(ValueError, match=cause):
        block_address(address, **arguments)
    assert not BlockedAddress.objects.exists()


@pytest.mark.parametrize(("before", "copies"), [(unblock_address, 0), (block_address, 1)])
def test_a_change_reaches_mail_that_was_read_ahead(smtp, before, copies):
    after = block_address if before is unblock_address else unblock_address

    def change_the_list(**kwargs):
        after(PAT)

    before(PAT)
    for number in range(6):
        queue(PAT if number == 5 else SAM, priority=-number)
    signals.sent.connect(change_the_list)
    smtp.deliver()
    signals.sent.disconnect(change_the_list)
    assert (smtp.server.copies(SAM), smtp.server.copies(PAT)) == (5, copies)


@pytest.mark.django_db(transaction=True, databases=["default", "other"])
def test_an_entry_made_in_a_transaction_covers_mail_in_another_database(smtp):
    def block(**kwargs):
        with transaction.atomic():
            block_address(PAT)

    mails = [queue(PAT if n == 5 else SAM, priority=-n, using="other") for n in range(6)]
    signals.sent.connect(block)
    smtp.deliver()
    signals.sent.disconnect(block)
    assert [state(mail) for mail in mails] == ["sent"] * 5 + ["cancelled"]


def test_mail_that_was_left_out_can_go_after_unblocking(smtp):
    block_address(PAT)
    block_address(PAT)
    queue(PAT, key="invoice-1")
    shared, own = queue(PAT, SAM), queue(PAT)
    smtp.deliver()
    assert unblock_address(PAT.upper()) == 1
    queue(PAT, key="invoice-1")
    resend(shared)
    resend(own)
    smtp.deliver()
    assert (smtp.server.copies(PAT), smtp.server.copies(SAM)) == (3, 1)


def test_a_hard_bounce_stops_only_marketing_and_purposes_that_opt_in(smtp):
    smtp.server.will("refuse", to=PAT)
    smtp.server.will("defer", to=SAM)
    queue(PAT, SAM, "kim@example.com")
    smtp.deliver()
    assert list(BlockedAddress.objects.values_list("address", "cause")) == [(PAT, "bounce")]
    assert purposes_that_arrive(smtp) == {"invoice"}


@pytest.mark.parametrize(
    ("reply", "is_hard_bounce"),
    [
        ("511 sorry, no mailbox here by that name (#5.1.1)", True),
        ("554 delivery error: user unknown", True),
        ("550 the mailbox is full (#5.2.2)", False),
        ("552 message size exceeds the limit for this user", False),
    ],
)
def test_only_an_address_that_does_not_exist_is_a_hard_bounce(outbox_to, reply, is_hard_bounce):
    outbox = outbox_to(RawSmtpServer(pipelining=False, rcpt=f"{reply}\r\n".encode()), TIMEOUT=20)
    mail = queue(PAT)
    outbox.deliver()
    assert (state(mail), BlockedAddress.objects.exists()) == ("refused", is_hard_bounce)


def test_no_replay_goes_to_an_address_that_was_blocked_since(api):
    api.server.will("drop")
    mail = queue(PAT)
    block = lambda **kwargs: block_address(PAT)  # noqa: E731
    signals.uncertain.connect(block)
    api.deliver()
    signals.uncertain.disconnect(block)
    api.advance(600)
    api.reconcile()
    assert (state(mail), api.inbox) == ("uncertain", [])


def test_an_entry_outlives_erasure_as_a_digest(smtp):
    block_address(PAT, reason=f"{PAT} asked")
    erase_address(PAT)
    assert PAT not in repr(list(BlockedAddress.objects.values()))
    assert purposes_that_arrive(smtp) == set()
    assert unblock_address(PAT) == 1


def test_a_batch_costs_one_query(smtp):
    for number in range(20):
        queue(f"reader{number}@example.com")
    with CaptureQueriesContext(connection) as queries:
        smtp.deliver()
    assert len(smtp.inbox) == 20
    assert sum(BlockedAddress._meta.db_table in query["sql"] for query in queries) == 1


def page(name, *arguments):
    return reverse(f"admin:django_safe_mail_blockedaddress_{name}", args=arguments)


def sign_in(client, *codenames):
    user = User.objects.create(username=" ".join(codenames), is_staff=True)
    user.user_permissions.set(Permission.objects.filter(codename__in=codenames))
    client.force_login(user)


def test_staff_block_and_unblock_in_the_admin(smtp, client):
    sign_in(client, *(f"{verb}_blockedaddress" for verb in ("view", "add", "delete")))
    mail = queue(PAT)
    form = {"address": "Pat <PAT@example.com>", "reason": "<b>Asked</b>"}
    assert client.post(page("add"), form).status_code == 302
    assert b"blocked already" in client.post(page("add"), form).content
    assert b"one email address" in client.post(page("add"), {"address": "pat"}).content
    smtp.deliver()
    assert fresh(mail).recipients[0].status == "unsent"
    entry = BlockedAddress.objects.get()
    assert "&lt;b&gt;Asked" in client.get(page("change", entry.pk)).text

    erase_address(PAT)
    for text, found in [(f"mailto:{PAT}", [entry]), (SAM, [])]:
        assert list(client.get(page("changelist"), {"q": text}).context["cl"].result_list) == found
    client.post(page("delete", entry.pk), {"post": "yes"})
    assert purposes_that_arrive(smtp) == set(PURPOSES)
    assert [log.object_repr for log in LogEntry.objects.all()] == [entry.digest[:12]] * 2


def test_the_list_has_permissions_of_its_own(db, client):
    block_address(PAT)
    entry = BlockedAddress.objects.get()
    sign_in(client, "view_emailattempt", "decide_emailattempt", "delete_emailattempt")
    assert client.get(page("changelist")).status_code == 403
    sign_in(client, "view_blockedaddress")
    assert PAT in client.get(page("changelist")).text
    assert client.post(page("add"), {"address": SAM}).status_code == 403
    assert client.post(page("delete", entry.pk), {"post": "yes"}).status_code == 403


def test_the_mails_page_says_why_someone_was_left_out(smtp, admin_client):
    block_address(PAT, reason="<i>Asked</i>")
    mail = queue(PAT, SAM)
    smtp.deliver()
    shown = admin_client.get(reverse("admin:django_safe_mail_emailattempt_change", args=[mail.pk]))
    assert "on the block list. &lt;i&gt;Asked" in shown.text
