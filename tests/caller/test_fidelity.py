"""The reference is what Django's own SMTP backend sends to the same server."""

import copy
import email.policy
import hashlib
import socket
import zlib
from email.message import MIMEPart
from email.mime.image import MIMEImage
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText
from pathlib import Path

import pytest
from django.core import mail as django_mail
from django.core.mail import EmailMessage, EmailMultiAlternatives, send_mail, send_mass_mail
from django.core.mail.backends.smtp import EmailBackend
from django.core.management import call_command
from django.utils import translation
from django.utils.translation import gettext_lazy
from hypothesis import given, settings
from hypothesis import strategies as st

from django_safe_mail.conf import get_conf
from django_safe_mail.models import Content, EmailAttempt
from django_safe_mail.storage import contents
from tests.support import MODERN, PAT, SAM, allows_deprecated, queue, queue_message, state

pytestmark = allows_deprecated

FORMAT_1_SHA256 = "a57b46d0328ded832edca4dac14904cd83aae9bf5dda7c4134a7f4f13d3ccd33"
PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))


def tree(part):
    """Everything about a message but what differs between any two renderings."""
    headers = [
        (name, " ".join(str(value).split()))
        for name, value in part.items()
        if name not in ("Date", "Message-ID", "Content-Type")
    ]
    parameters = [pair for pair in part.get_params([]) if pair[0] != "boundary"]
    if part.is_multipart():
        return headers, parameters, [tree(child) for child in part.get_payload()]
    return headers, parameters, part.get_payload(decode=True)


def address_lines(raw):
    """As written, since parsing them drops quotes and whatever follows a defect."""
    head = email.message_from_bytes(raw)
    return [" ".join(head.get(name, "").split()) for name in ("From", "To", "Cc", "Reply-To")]


def assert_same_as_direct(smtp, make):
    options = get_conf().transports["default"].options
    alias = {"alias": "direct"} if hasattr(django_mail, "mailers") else {}
    EmailBackend(**options, **alias).send_messages([make()])
    make().send()
    smtp.deliver()
    direct, ours = smtp.inbox
    assert (ours.sender, ours.recipients) == (direct.sender, direct.recipients)
    assert tree(ours.message) == tree(direct.message)
    assert address_lines(ours.content) == address_lines(direct.content)
    return ours


def message(subject="Hello", body="Hi.", *, attach=(), alternatives=(), subtype="plain", **given):
    made = EmailMultiAlternatives(subject, body, **{"to": [PAT]} | given)
    made.content_subtype = subtype
    for alternative in alternatives:
        made.attach_alternative(*alternative)
    for attachment in attach:
        made.attach(*attachment)
    return made


def inline_image():
    if MODERN:
        part = MIMEPart()
        part.set_content(PNG, "image", "png", disposition="inline", cid="<logo>")
        return part
    part = MIMEImage(PNG, "png")
    part["Content-ID"] = "<logo>"
    return part


def nested_parts():
    if MODERN:
        part = MIMEPart()
        part.set_content("one")
        part.add_alternative("<p>two</p>", subtype="html")
        return part
    return MIMEMultipart("alternative", _subparts=[MIMEText("one"), MIMEText("<p>two</p>", "html")])


CASES = {
    "html only": lambda: message(body="<p>Hi</p>", subtype="html"),
    "inline image and headers": lambda: message(
        alternatives=[('<img src="cid:logo">', "text/html")],
        attach=[(inline_image(),)],
        reply_to=[SAM],
        headers={"X-Order": "42"},
        cc=["cc@example.com"],
        bcc=["hidden@example.com"],
    ),
    "calendar": lambda: message(
        alternatives=[("<p>Hi</p>", "text/html"), ("BEGIN:X\r\n", "text/calendar; method=REQUEST")]
    ),
    "csv as str": lambda: message(attach=[("a.csv", "é,1\r\nb,2\n", "text/csv")]),
    "csv as utf-8": lambda: message(attach=[("a.csv", "é,1\n".encode(), "text/csv")]),
    "csv as latin-1": lambda: message(attach=[("a.csv", "é,1\n".encode("latin-1"), "text/csv")]),
    "unicode file name": lambda: message(attach=[("Reçu-予約.pdf", PNG, "application/pdf")]),
    "subject of 120": lambda: message("Réservation " * 10),
    "subject of 1,200": lambda: message("Réservation " * 100),
    "comma in a name": lambda: message(to=['"Roe, Pat" <b@example.com>']),
    "international domain": lambda: message(to=["a@bücher.example"]),
    "NUL": lambda: message("a\0b", "c\0d"),
    "lines that begin with a dot": lambda: message(body=".\n..\n.x\nFrom here\n."),
    "a long line": lambda: message(body="é" * 5000),
    "a large attachment": lambda: message(attach=[("big.bin", PNG * 3000)]),
    "attached mail": lambda: message(attach=[("m.eml", message("Inner"), "message/rfc822")]),
    "attached parts": lambda: message(attach=[(nested_parts(),)]),
    "a quoted local part": lambda: message(to=['"pat..roe"@example.jp']),
    "a semicolon in Reply-To": lambda: message(reply_to=["a@example.com;b@example.com"]),
    "only Bcc": lambda: message(to=[], bcc=[SAM], body=""),
}


@pytest.mark.parametrize("make", CASES.values(), ids=CASES)
def test_arrives_as_a_direct_send_does(smtp, make):
    assert_same_as_direct(smtp, make)


words = st.text(st.characters(exclude_categories=["Cs", "Cc", "Zl", "Zp"]), max_size=90)
texts = st.lists(words | st.sampled_from([".", "\n", "\r\n", "\r", "From ", "x" * 999])).map(
    "".join
)
RFC822 = st.just("message/rfc822")
names = st.text("aZ é予-", min_size=1, max_size=40).map(lambda name: f"f{name}.dat")
files = st.tuples(names, st.binary(), st.just("application/pdf")) | st.tuples(
    names, texts, st.just("text/csv")
)
inner_mails = st.recursive(
    st.builds(message, words, texts, attach=st.lists(files, max_size=1)),
    lambda inner: st.builds(message, attach=st.tuples(st.tuples(names, inner, RFC822))),
    max_leaves=2,
)
messages = st.fixed_dictionaries(
    {
        "subject": words,
        "body": texts,
        "alternatives": st.lists(st.tuples(texts, st.just("text/html")), max_size=2),
        "attach": st.lists(files, max_size=3),
        "cc": st.sampled_from([[], ["Zoë <z@example.com>"], ["a+b@bücher.example", SAM]]),
    }
)


def test_generated_messages_arrive_as_a_direct_send_does(smtp):
    @given(messages)
    @settings(max_examples=60)
    def check(parts):
        smtp.inbox.clear()
        assert_same_as_direct(smtp, lambda: message(**parts))

    check()


@pytest.mark.servers
def test_generated_nested_messages_arrive_as_a_direct_send_does(smtp):
    @given(st.lists(st.tuples(names, inner_mails, RFC822), min_size=1, max_size=2))
    @settings(max_examples=15)
    def check(attached):
        smtp.inbox.clear()
        assert_same_as_direct(smtp, lambda: message(attach=attached))

    check()


def test_backends_that_read_attributes_get_them_exactly(outbox_in_memory):
    @given(messages)
    @settings(max_examples=60)
    def check(parts):
        sent = message(**parts)
        sent.send()
        call_command("reconcile_emails")
        got = django_mail.outbox.pop()
        for name in ("subject", "body", "to", "cc", "alternatives", "attachments"):
            assert getattr(got, name) == getattr(sent, name)

    check()


@pytest.mark.parametrize("make", CASES.values(), ids=CASES)
def test_a_backend_that_changes_the_message_can_render_it_again(outbox_in_memory, make):
    mail = queue_message(make())
    call_command("reconcile_emails")
    (got,) = django_mail.outbox
    as_stored = got.message().as_bytes(linesep="\r\n")
    got.subject = "Changed"
    again = email.message_from_bytes(got.message().as_bytes(), policy=email.policy.default)

    def leaves(root):
        parts = [part for part in root.walk() if not part.is_multipart()]
        return [(p.get_content_type(), p.get_filename(), p["Content-ID"]) for p in parts]

    assert (again["Subject"], again["Message-ID"]) == ("Changed", mail.message_id)
    assert leaves(again) == leaves(email.message_from_bytes(as_stored, policy=again.policy))


def test_the_list_label_is_cut_but_not_the_subject(smtp):
    mail = queue(subject="é" * 1200)
    smtp.deliver()
    assert len(mail.subject) == 255
    assert smtp.inbox[0].subject.strip() == "é" * 1200


def test_lazy_text_is_in_the_callers_language(smtp):
    yes = gettext_lazy("Yes")
    with translation.override("de"):
        message(yes, yes, headers={"X-Answer": yes}).send()
    smtp.deliver()
    got = smtp.inbox[0].message
    assert (got["Subject"], got["X-Answer"], got.get_content().strip()) == ("Ja", "Ja", "Ja")


def test_a_subclass_sends_its_own_bytes_and_its_request_is_not_stored(smtp):
    class Signed(EmailMessage):
        def message(self, **kwargs):
            made = super().message(**kwargs)
            made["X-Signature"] = "abc"
            return made

    signed = Signed("Hello", "Hi.", to=[PAT])
    signed.request, signed.session_key = object(), "s3cret"
    mail = queue_message(signed)
    smtp.deliver()
    assert smtp.inbox[0].message["X-Signature"] == "abc"
    assert b"s3cret" not in contents.load_one(mail)


def test_a_long_unsubscribe_url_stays_intact(smtp):
    url = f"<https://example.com/unsubscribe/{'a1' * 90}>"
    message(headers={"List-Unsubscribe": url}).send()
    smtp.deliver()
    assert url.encode() in smtp.inbox[0].content


def test_the_callers_message_is_not_changed(smtp):
    sent = CASES["inline image and headers"]()
    before = copy.deepcopy(vars(sent))
    sent.send()
    for name in ("extra_headers", "to", "bcc", "body", "alternatives"):
        assert getattr(sent, name) == before[name]
    assert sent.attachments[0].as_bytes() == before["attachments"][0].as_bytes()


def test_the_callers_message_id_is_kept(smtp):
    mail = queue_message(message(headers={"message-id": "<own@example.com>"}))
    smtp.deliver()
    assert smtp.inbox[0].message.get_all("Message-ID") == [mail.message_id] == ["<own@example.com>"]


def test_our_message_id_needs_no_dns(smtp, monkeypatch):
    monkeypatch.setattr(socket, "getfqdn", lambda *args: pytest.fail("asked DNS"))
    monkeypatch.delattr(django_mail.DNS_NAME, "_fqdn", raising=False)
    mail = queue()
    assert mail.message_id == f"<{mail.pk.hex}@example.com>"


def test_djangos_shortcuts_return_their_counts(smtp):
    assert send_mail("One", "Hi.", None, [PAT], html_message="<p>Hi.</p>") == 1
    assert send_mass_mail([("Two", "Hi.", None, [PAT]), ("Three", "Hi.", None, [SAM])]) == 2
    assert not smtp.inbox
    smtp.deliver()
    assert sorted(arrival.subject for arrival in smtp.inbox) == ["One", "Three", "Two"]


def store_format_1():
    """A mail whose content is what the first release stored, under Django 5.2."""
    mail = queue()
    Content.objects.update(data=Path(__file__).with_name("format-1.bin").read_bytes())
    EmailAttempt.objects.update(sha256=FORMAT_1_SHA256)
    return mail


def test_format_1_is_delivered_byte_for_byte(smtp):
    mail = store_format_1()
    smtp.deliver()
    assert state(mail) == "sent"
    assert hashlib.sha256(smtp.inbox[0].content).hexdigest() == FORMAT_1_SHA256


def test_format_1_reaches_a_backend_that_reads_attributes(outbox_in_memory):
    store_format_1()
    call_command("reconcile_emails")
    (got,) = django_mail.outbox
    assert (got.subject, got.to, len(got.alternatives)) == ("Réservation", [PAT], 1)
    assert got.attachments[0].get_payload(decode=True) == PNG
    assert got.attachments[1] == ("é.csv", "a,b\n", "text/csv")


def test_fields_of_a_newer_release_are_passed_over(smtp):
    mail = queue()
    packed = contents.load_one(mail).replace(b"{", b'{"novel":1,', 1)
    Content.objects.update(data=zlib.compress(packed))
    smtp.deliver()
    assert state(mail) == "sent"
