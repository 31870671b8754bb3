"""Whatever a backend would have read from the caller's message reaches it, or the call fails."""

import base64
import datetime
import email
import email.policy
import io
import json
import subprocess
from email.message import MIMEPart
from email.mime.application import MIMEApplication
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText
from urllib.parse import parse_qs

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import pkcs7
from django.core.mail import EmailMessage, EmailMultiAlternatives
from django.core.mail.backends import console
from django.core.mail.backends.base import BaseEmailBackend
from django.core.mail.message import EmailAlternative
from hypothesis import given, settings
from hypothesis import strategies as st
from sendgrid.helpers.mail import Personalization, To
from sendgrid_backend import SendgridBackend

from django_safe_mail import block_address
from django_safe_mail.models import EmailAttempt
from django_safe_mail.storage import contents
from django_safe_mail.testing.outbox import outbox_as_backend
from tests.support import MODERN, PAT, SAM, allows_deprecated, last_report, queue_message, state
from tests.support.apis import FakeApi

from .test_fidelity import message, messages, texts, tree

pytestmark = allows_deprecated


class Recording(BaseEmailBackend):
    """Keeps what `read` makes of each message."""

    def __init__(self, read, seen, **kwargs):
        super().__init__(**kwargs)
        self.read, self.seen = read, seen

    def send_messages(self, messages):
        self.seen.extend(map(self.read, messages))
        return len(messages)


@pytest.fixture
def through(smtp, configure):
    """Sends a message through the outbox to a backend that does `read`, and returns the result."""
    reading, seen = [], []
    options = {"read": lambda got: reading[-1](got), "seen": seen}
    entry = {"BACKEND": f"{__name__}.Recording", "OPTIONS": options, "LIVE_IN_TESTS": True}
    configure(TRANSPORTS={"default": entry})

    def send(sent, read):
        reading.append(read)
        sent.send()
        smtp.deliver()
        return seen.pop() if seen else None

    return send


def as_sent(got):
    mime = got.message()
    return mime.as_bytes(policy=email.policy.SMTP) if MODERN else mime.as_bytes(linesep="\r\n")


def unordered(headers, parameters, content):
    """Django 6 leaves MIME-Version out of some messages. That we keep it does no harm."""
    kept = sorted(header for header in headers if header[0] != "MIME-Version")
    children = [unordered(*child) for child in content] if isinstance(content, list) else content
    return kept, parameters, children


def parsed(raw):
    return unordered(*tree(email.message_from_bytes(raw, policy=email.policy.default)))


def add_header(got):
    got.extra_headers["X-SES-CONFIGURATION-SET"] = "tracked"


def redirect(got):
    got.subject, got.to, got.cc = f"[Tést] {got.subject}", ["Zoë <qa@example.com>"], []


def add_footer(got):
    got.body += "\n-- \nGrüße"


def add_pixel(got):
    got.alternatives = [EmailAlternative(f"{html}<img>", kind) for html, kind in got.alternatives]


def add_terms(got):
    got.attach("terms.txt", "None.", "text/plain")


def after(change):
    return lambda got: change(got) or parsed(as_sent(got))


@pytest.mark.servers
def test_generated_messages_differ_only_by_the_backends_change(through):
    @given(messages, st.sampled_from([add_header, redirect, add_footer, add_pixel, add_terms]))
    @settings(max_examples=30)
    def check(parts, change):
        assert through(message(**parts), after(change)) == after(change)(message(**parts))

    check()


class Wrapped(EmailMultiAlternatives):
    """Its `message()` adds a header, and a part that no attribute knows of."""

    def message(self, **kwargs):
        made = super().message(**kwargs)
        made["X-Own"] = "kept"
        if MODERN:
            (part := MIMEPart()).set_content("own")
        made.attach(part if MODERN else MIMEText("own"))
        return made


def unusual(kind):
    made = kind("Grüße", "Grüße", to=[PAT], alternatives=[("<p>Grüße</p>", "text/html")])
    made.attach("a.bin", b"\0", "application/octet-stream")
    made.encoding = "iso-8859-1"
    if not MODERN:
        made.mixed_subtype = "related"
    return made


@pytest.mark.parametrize("change", [add_header, redirect, add_footer, add_pixel])
@pytest.mark.parametrize("kind", [EmailMultiAlternatives, Wrapped])
def test_a_change_keeps_the_subtype_the_encoding_and_the_override(through, kind, change):
    assert through(unusual(kind), after(change)) == after(change)(unusual(kind))


def test_a_change_that_cannot_be_merged_is_not_sent_without_the_override(through):
    assert through(unusual(Wrapped), after(add_terms)) is None
    assert "same parts" in last_report(EmailAttempt.objects.get())["reply"]


def test_anymails_ses_keeps_the_override_when_it_quotes_the_sender(outbox_to):
    outbox = outbox_to(FakeApi("amazon_ses"), TIMEOUT=20)
    sent = unusual(Wrapped)
    sent.from_email = '"Shop" <shop@example.com>'
    sent.send()
    outbox.deliver()
    data = json.loads(outbox.server.sends[0].body)["Content"]["Raw"]["Data"]
    got = email.message_from_bytes(base64.b64decode(data), policy=email.policy.default)
    direct = sent.message()
    assert got["X-Own"] == "kept"
    assert [(p.get_content_type(), p.get_content_charset()) for p in got.walk()] == [
        (p.get_content_type(), p.get_content_charset()) for p in direct.walk()
    ]


@pytest.mark.servers
def test_django_ses_adds_its_configuration_set_and_nothing_else(outbox_to, override, signed):
    override(AWS_SES_CONFIGURATION_SET="tracked")
    outbox = outbox_to(FakeApi("django_ses"), TIMEOUT=20)
    for sent in (unusual(Wrapped), signed()):
        sent.send()
        outbox.deliver()
    bodies = (parse_qs(request.body.decode()) for request in outbox.server.sends)
    first, second = (base64.b64decode(body["RawMessage.Data"][0]) for body in bodies)
    assert parsed(first) == after(add_header)(unusual(Wrapped))
    assert (verifies(second), b"tracked" in second) == (True, True)


def test_a_domain_that_needs_idna_2008_goes_through_anymail(outbox_to):
    outbox = outbox_to(FakeApi("resend"), TIMEOUT=20)
    mail = queue_message(message(to=["Pat <pat@אב1.example>"]))
    outbox.deliver()
    assert (state(mail), mail.addresses()) == ("sent", ("pat@xn--1-zhcd.example",))
    assert json.loads(outbox.server.sends[0].body)["to"] == ["Pat <pat@xn--1-zhcd.example>"]


def test_the_console_gets_the_line_ends_of_a_direct_send(through):
    def printed(got):
        console.EmailBackend(stream=(stream := io.StringIO())).send_messages([got])
        return stream.getvalue(), got.message().get_payload(), got.message().as_string()

    fixed = {"Date": "Mon, 01 Jan 2024 00:00:00 +0000", "Message-ID": "<1@example.com>"}
    sent = message(body="Grüße\nPat\n", headers=fixed)
    assert through(sent, printed) == printed(sent)


@pytest.fixture(scope="module")
def signed():
    """Makes a message whose `message()` signs its text and HTML with S/MIME."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=Shop")
    years = [datetime.datetime(year, 1, 1, tzinfo=datetime.UTC) for year in (2020, 2090)]
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, *years)
    certificate = builder.sign(key, hashes.SHA256())

    class Signed(EmailMultiAlternatives):
        def message(self, **kwargs):
            plain = super().message(**kwargs)
            inner = MIMEMultipart("alternative")
            inner.replace_header("Content-Type", "multipart/alternative;  boundary=unquoted")
            inner.attach(MIMEText(self.body, "plain", "utf-8"))
            inner.attach(MIMEText("<p>Hi.</p>", "html"))
            data = inner.as_bytes(policy=inner.policy.clone(linesep="\r\n"))
            signer = pkcs7.PKCS7SignatureBuilder(data).add_signer(certificate, key, hashes.SHA256())
            options = [pkcs7.PKCS7Options.DetachedSignature, pkcs7.PKCS7Options.Binary]
            signature = signer.sign(serialization.Encoding.DER, options)
            outer = MIMEMultipart("signed", protocol="application/pkcs7-signature")
            outer.attach(inner)
            outer.attach(MIMEApplication(signature, "pkcs7-signature"))
            for header in ("Subject", "From", "To", "Message-ID"):
                outer[header] = str(plain[header])
            return outer

    return lambda body="Grüße": Signed("Signed", body, to=[PAT])


def verifies(raw):
    command = ["openssl", "smime", "-verify", "-noverify"]
    return subprocess.run(command, input=raw, capture_output=True, check=False).returncode == 0


@pytest.mark.servers
def test_generated_signed_mail_verifies_after_smtp(smtp, signed):
    @given(texts)
    @settings(max_examples=8)
    def check(body):
        signed(body).send()
        smtp.deliver()
        assert verifies(raw := smtp.inbox.pop().content)
        assert not verifies(raw.replace(b"<p>Hi.", b"<p>Ho."))

    check()


@pytest.mark.servers
def test_signed_mail_verifies_when_it_is_attached(smtp, signed):
    message(attach=[("signed.eml", signed().message(), "message/rfc822")]).send()
    smtp.deliver()
    raw = smtp.inbox[0].content
    assert verifies(raw[raw.index(b"Content-Type: multipart/signed") :])


@pytest.mark.servers
def test_signed_mail_verifies_after_a_backend_adds_a_header(through, signed):
    raw = through(signed(), lambda got: add_header(got) or as_sent(got))
    assert b"X-SES-CONFIGURATION-SET: tracked" in raw
    assert verifies(raw)


def test_a_backend_reads_the_body_of_signed_mail_but_cannot_change_it(through, signed):
    assert through(signed(), lambda got: got.body) == "Grüße"
    assert through(signed(), after(add_footer)) is None


def sendgrid_request(got):
    return SendgridBackend(api_key="fake")._build_sg_mail(got)


class Private(EmailMessage):
    make_private = True

    @property
    def categories(self):
        return ["receipts"]


def with_attributes(kind=EmailMessage, **attributes):
    made = kind("Hello", "<p>Hi.</p>", to=[PAT, SAM])
    for name, value in attributes.items():
        setattr(made, name, value)
    return made


EACH_ALONE = [{"to": [{"email": PAT}]}, {"to": [{"email": SAM}]}]
FOR_SENDGRID = {
    "text and HTML": lambda: message(alternatives=[("<p>Hi.</p>", "text/html")]),
    "only HTML": lambda: with_attributes(content_subtype="html"),
    "a flag": lambda: with_attributes(make_private=True, asm={"group_id": 1}, send_at=2**31),
    "a subclass": lambda: with_attributes(Private, request=object()),
    "personalizations": lambda: with_attributes(personalizations=EACH_ALONE),
}


@pytest.mark.parametrize("make", FOR_SENDGRID.values(), ids=FOR_SENDGRID)
def test_sendgrid_makes_the_request_of_a_direct_send(through, make):
    assert through(make(), sendgrid_request) == sendgrid_request(make())


def test_personalizations_do_not_reach_a_blocked_address(through):
    block_address(SAM)
    request = through(with_attributes(to=[PAT], personalizations=EACH_ALONE), sendgrid_request)
    assert [item["to"] for item in request["personalizations"]] == [[{"email": PAT}]]


def people(*addresses):
    return [{"email": address} for address in addresses]


def test_the_copies_of_a_personalization_go_without_its_blocked_recipient(through):
    block_address(PAT)
    blind = ["a@example.com", "b@example.com"]
    given = [{"to": people(PAT), "cc": people(SAM)}, {"to": people(PAT), "bcc": people(*blind)}]
    request = through(with_attributes(to=[PAT], personalizations=given), sendgrid_request)
    sent_to = sorted(item["to"][0]["email"] for item in request["personalizations"])
    assert (sent_to, PAT in json.dumps(request)) == ([*blind, SAM], False)
    assert all(len(item["to"]) == 1 for item in request["personalizations"])


def test_to_does_not_take_the_place_of_blocked_personalizations(through):
    block_address(PAT)
    sent = with_attributes(to=[SAM], personalizations=[{"to": people(PAT)}])
    assert through(sent, sendgrid_request) is None
    assert EmailAttempt.objects.get().state == "refused"


@pytest.mark.parametrize("to", [[PAT], [PAT, "a@corp.example", "b@corp.example"]])
@pytest.mark.parametrize("redirect_to", ["", "qa@corp.example"])
def test_personalizations_stay_apart_under_the_staging_guard(through, configure, to, redirect_to):
    configure(ALLOW_ONLY=["corp.example"], REDIRECT_TO=redirect_to)
    expected = {"a@corp.example": "a@corp.example", "b@corp.example": "b@corp.example"}
    given = [{"to": people(a), "dynamic_template_data": {"for": a}} for a in [*expected, PAT]]
    sent = with_attributes(to=to, personalizations=given, template_id="d-1")
    sent.custom_args = {"by": SAM}
    got = through(sent, sendgrid_request)["personalizations"]
    expected |= {redirect_to: PAT} if redirect_to else {}
    assert sorted((item["to"][0]["email"], item["dynamic_template_data"]) for item in got) == [
        (address, {"for": filled_for}) for address, filled_for in expected.items()
    ]
    assert all(len(item["to"]) == 1 and item["custom_args"] == {"by": SAM} for item in got)


def test_a_personalization_cannot_hide_a_recipient_from_the_envelope(through):
    with pytest.raises(ValueError, match="each recipient of a personalization"):
        with_attributes(personalizations=[{"to": [SAM]}]).send()


@pytest.mark.parametrize("kind", [EmailMessage, Private])
def test_personalization_objects_fail_in_the_call(through, kind):
    (personalization := Personalization()).add_to(To(PAT))
    with pytest.raises(ValueError, match="'personalizations' cannot be stored"):
        with_attributes(kind, personalizations=[personalization]).send()


@pytest.mark.parametrize(
    ("name", "value"), [("api_key", "s3cret"), ("at", datetime.date.min), ("by_id", {1: "a"})]
)
def test_what_cannot_reach_the_backend_unchanged_fails_in_the_call(through, name, value):
    with pytest.raises(ValueError, match=name):
        with_attributes(**{name: value}).send()


class Auditing(Recording):
    def send_messages(self, messages):
        for msg in messages:
            msg.audited = True
            self.seen.append((msg.customer, getattr(msg, "_invoice", None)))
        return len(messages)


@pytest.mark.parametrize("name", ["customer", "_invoice"])
def test_a_subclass_attribute_that_the_backends_source_reads_fails_in_the_call(db, override, name):
    transports = {"default": {"BACKEND": f"{__name__}.Auditing"}}
    override(**outbox_as_backend(), SAFE_MAIL={"TRANSPORTS": transports})
    with pytest.raises(ValueError, match=f"{name}' cannot be stored"):
        with_attributes(Private, **{name: object()}).send()
    assert with_attributes(Private, request=object(), audited=object()).send() == 1


def test_a_subclass_attribute_that_is_not_stored_never_passes_for_unset(through):
    sent = with_attributes(Private, hide_from={SAM})
    assert through(sent, lambda got: getattr(got, "hide_from", "nobody")) is None
    assert "hide_from" in last_report(EmailAttempt.objects.get())["reply"]


def test_smtp_reads_no_attributes_so_none_is_an_error(smtp):
    sent = with_attributes(user=object(), api_key="s3cret", to=[PAT], personalizations=EACH_ALONE)
    mail = queue_message(sent)
    assert mail.addresses() == (PAT,)
    assert b"s3cret" not in contents.load_one(mail)
