"""Our short cut for text mail writes the very bytes that Django's MIME objects would."""

import re

import pytest
from django.core.mail import EmailMessage
from hypothesis import example, given, settings
from hypothesis import strategies as st

from django_safe_mail.message import addresses
from django_safe_mail.message.render import render_with_django
from django_safe_mail.message.text_mail import write_text_mail
from tests.support import MODERN, PAT, allows_deprecated

from .test_fidelity import message

pytestmark = allows_deprecated

ID = {"Message-ID": "<1@example.com>"}
lines = st.text("ab é€予=?_.,:\"'-\t\x0b\x85", max_size=40) | st.text("abc ", max_size=90)
bodies = st.lists(lines | st.sampled_from(["\n", "\r\n", "\r", "x" * 998]), max_size=4).map("".join)
names = st.text("aZ9 é予_-'.,", min_size=1, max_size=30)
mailboxes = st.one_of(
    st.sampled_from([PAT, "a@bücher.example", '"a..b"@example.com']),
    names.map(lambda name: f"{name} <{PAT}>"),
    names.map(lambda name: f'"{name}" <a+b@example.com>'),
)
parts = st.fixed_dictionaries(
    {
        "subject": lines,
        "body": bodies,
        "subtype": st.sampled_from(["plain", "html"]),
        "alternatives": st.lists(st.tuples(bodies, st.just("text/html")), max_size=1),
        "from_email": mailboxes,
        "to": st.lists(mailboxes, max_size=2),
        "headers": st.dictionaries(
            st.sampled_from(["X-A", "To", "Sender"]), mailboxes, max_size=1
        ).map(ID.__or__),
    }
)


def undated(raw):
    return re.sub(rb"(?<=\nDate: )[^\r]*(?= [+-]\d{4}\r)", b"", raw)


@given(parts)
@example({"subject": "Grüße", "to": [f"Zoë Roe <{PAT}>"], "headers": ID})
@example({"body": "", "headers": ID})
@settings(max_examples=150)
def test_the_bytes_are_djangos(given_parts):
    made = message(**given_parts)
    try:
        ours = write_text_mail(made, "=_b.0_")
    except ValueError:
        with pytest.raises(ValueError):  # noqa: PT011 - whatever Django says
            made.message()
    else:
        assert ours is None or undated(ours) == undated(render_with_django(made, "=_b").raw)


def test_everyday_mail_takes_the_short_cut():
    assert write_text_mail(EmailMessage("Grüße", "€", to=[f"Zoë <{PAT}>"], headers=ID), "b")
    with_html = message(alternatives=[("<p>€</p>", "text/html")], headers=ID)
    assert bool(write_text_mail(with_html, "b")) is not MODERN


@given(mailboxes)
def test_the_envelope_is_djangos(mailbox):
    try:
        ours = addresses.envelope_address(mailbox)
    except ValueError:
        return
    assert ours == addresses._ask_django(mailbox)
