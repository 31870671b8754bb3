import base64
from email.mime.multipart import MIMEMultipart

import pytest
from django.core.mail import EmailMessage

from django_safe_mail.admin import preview
from django_safe_mail.lifecycle import erasure
from django_safe_mail.models import Content
from django_safe_mail.storage import contents
from tests.support import PAT, events

from .support import PIXEL, page_of, rich_message, url, words


@pytest.fixture
def mail(make):
    return make("sent", message=rich_message())


def content_urls(mail):
    return [url("content", mail.pk), url("eml", mail.pk), url("attachment", mail.pk, 0)]


def test_the_page_has_the_text_the_headers_and_the_html_in_a_sandbox(mail, reviewer):
    response = reviewer.get(url("content", mail.pk))
    assert "Text Plain words" in words(response)
    assert f"To {PAT}" in words(response)
    assert '<iframe class="sm-preview" sandbox ' in response.text
    assert "&lt;p&gt;Thank you&lt;/p&gt;" in response.text
    assert f"data:image/gif;base64,{base64.b64encode(PIXEL).decode()}" in response.text
    assert "no-store" in response["Cache-Control"]


def test_only_the_content_page_has_the_body_and_each_reading_is_recorded(mail, reviewer):
    assert "Plain words" not in page_of(reviewer, mail)
    assert events(mail, "read") == []
    for address in content_urls(mail):
        reviewer.get(address).getvalue()
    assert [event.actor for event in events(mail, "read")] == ["reviewer"] * 3
    assert reviewer.get(url("attachment", mail.pk, 9)).status_code == 404
    page = page_of(reviewer, mail)
    assert page.count("Its content was read by reviewer") == 3
    for opened in ("Opened the preview.", "the .eml file.", "the attachment invoice.pdf."):
        assert opened in page


def test_downloads_are_exact_and_never_shown_by_the_browser(mail, reviewer):
    for address, name, content in [
        (url("eml", mail.pk), f"{mail.pk}.eml", contents.message_of(mail).raw),
        (url("attachment", mail.pk, 0), "invoice.pdf", b"%PDF\x00\xff"),
        (url("attachment", mail.pk, 1), "attachment-2", PIXEL),
    ]:
        response = reviewer.get(address)
        assert response.getvalue() == content
        assert response["Content-Disposition"] == f'attachment; filename="{name}"'
        assert response["Content-Type"] == "application/octet-stream"
    assert reviewer.get(url("attachment", mail.pk, 2)).status_code == 404


@pytest.mark.parametrize("missing", ["erased", "damaged", "not built"])
def test_content_that_is_not_there_is_not_found(make, reviewer, missing):
    mail = make("rendering") if missing == "not built" else make("sent", message=rich_message())
    if missing == "erased":
        erasure.erase_content("default", [mail.pk])
    if missing == "damaged":
        Content.objects.update(data=b"{}\nsomething else")
    assert [reviewer.get(address).status_code for address in content_urls(mail)] == [404] * 3
    assert events(mail, "read") == []


def test_what_goes_to_the_provider_beside_the_message_is_shown(make, reviewer):
    message = EmailMessage(to=[PAT])
    message.merge_global_data = {"name": "Zoë \ud800"}
    assert '"name": "Zoë ?"' in words(reviewer.get(url("content", make(message=message).pk)))


def test_signed_mail_downloads_only_as_a_whole(make, reviewer):
    class Signed(EmailMessage):
        def message(self, **kwargs):
            return MIMEMultipart("signed", _subparts=[super().message()])

    mail = make(message=Signed(to=[PAT], attachments=[("a.txt", "A", "text/plain")]))
    assert url("attachment", mail.pk, 0) not in reviewer.get(url("content", mail.pk)).text
    assert reviewer.get(url("attachment", mail.pk, 0)).status_code == 404
    assert b"multipart/signed" in reviewer.get(url("eml", mail.pk)).getvalue()


def test_a_body_in_an_unknown_character_set_is_shown_as_far_as_it_can_be():
    raw = b"Content-Type: text/plain; charset=no-such\r\n\r\nHello \xff"
    assert preview.preview(raw).text == "Hello \ufffd"


@pytest.mark.parametrize("value", ["pat@", ".NET Group <p@example.com>", "a@b.c, :;<"])
def test_a_header_that_python_cannot_parse_is_shown(value):
    raw = f"Reply-To: {value}\r\nSubject: =?utf-8?q?Zo=C3=AB?=\r\n\r\nHi".encode()
    assert preview.preview(raw).headers == [("Reply-To", value), ("Subject", "Zoë")]


def test_one_image_used_over_and_over_cannot_fill_the_memory(make, reviewer, monkeypatch):
    monkeypatch.setattr(preview, "_MOST_INLINED", 100)
    mail = make(message=rich_message('<img src="cid:logo">' * 3))
    assert reviewer.get(url("content", mail.pk)).text.count("data:image/gif") == 1


def test_the_page_takes_its_looks_from_the_body_that_is_not_for_outlook(make, reviewer):
    markup = (
        '<html dir="rtl" style="color: red"><!--[if mso]><body class="mso"><![endif]-->'
        '<body title="a > b" class="wide" style="margin: 0" onload="run()">Hi'
    )
    response = reviewer.get(url("content", make(message=rich_message(markup)).pk))
    assert (
        response.context["preview"]
        .html.rstrip()
        .endswith(
            '<body tabindex="0" class="wide" dir="rtl" style=";color: red;margin: 0" '
            'title="a &gt; b">Hi'
        )
    )
