import base64
from html import unescape

import pytest
from django.core.mail import EmailMessage
from django.template import Context, Template
from django.test import Client
from django.test.utils import override_script_prefix

from django_safe_mail import erase_address, send_later
from django_safe_mail.models import BlockedAddress
from tests.support import PAT, SAM, queue, queue_message, state

SITE = "https://shop.example"
ONE_CLICK = {"List-Unsubscribe": "One-Click"}

urlpatterns = []


def newsletter(address):
    return EmailMessage("News", "Hi.", to=[address])


@pytest.fixture(autouse=True)
def site(smtp, configure):
    marketing = {"marketing": True}
    configure(SITE_URL=f"{SITE}/", PURPOSES={"news": marketing, "offers": marketing, "invoice": {}})


@pytest.fixture
def client():
    return Client(enforce_csrf_checks=True)


def link(address=PAT, purpose="news"):
    template = Template("{% load safe_mail_unsubscribe %}{% unsubscribe_url address purpose %}")
    return unescape(template.render(Context({"address": address, "purpose": purpose})))


def test_one_click_stops_that_purpose_for_that_address(smtp, client):
    queue(PAT, purpose="news")
    smtp.deliver()
    (arrival,) = smtp.inbox
    assert f"<{link()}>".encode() in arrival.content  # neither folded nor encoded
    assert arrival.message["List-Unsubscribe-Post"] == "List-Unsubscribe=One-Click"
    mails = [queue(PAT, purpose=purpose) for purpose in ("news", "offers", "invoice")]
    mails.append(queue(SAM, purpose="news"))
    for _ in range(2):
        assert "You are unsubscribed" in client.post(link().removeprefix(SITE), ONE_CLICK).text
    smtp.deliver()
    assert [state(mail) for mail in mails] == ["cancelled", "sent", "sent", "sent"]
    assert BlockedAddress.objects.get().address == PAT


def test_following_the_link_only_shows_a_button(client):
    path = link().removeprefix(SITE)
    page = client.get(path).text
    assert "<button" in page
    assert PAT not in page
    assert client.head(path).status_code == 200
    assert not BlockedAddress.objects.exists()


def test_the_link_hides_the_address_and_is_the_same_for_any_spelling():
    token = link().split("/")[-2]
    assert b"example" not in base64.urlsafe_b64decode(token + "==")
    assert link("Pat <PAT@example.com>", " News ") == link()


@pytest.mark.parametrize("script_prefix", ["/", "/mail/"], ids=["in a worker", "in a request"])
def test_a_site_under_a_path_that_our_urls_also_have(configure, script_prefix):
    path = link().removeprefix(SITE)
    assert path.startswith("/mail/")
    configure(SITE_URL=f"{SITE}/mail")
    with override_script_prefix(script_prefix):
        assert link() == f"{SITE}/mail{path}"


def test_a_link_outlives_its_key_only_as_a_fallback(client, settings, override):
    path, old = link().removeprefix(SITE), settings.SECRET_KEY
    override(SECRET_KEY="another")
    assert client.post(path).status_code == 404
    override(SECRET_KEY_FALLBACKS=[old])
    assert client.post(path).status_code == 200


def test_a_damaged_link_does_nothing(client):
    start, token, _ = link().removeprefix(SITE).rsplit("/", 2)
    changed = token[:30] + ("A" if token[30] != "A" else "B") + token[31:]
    for damaged in (changed, token[:-4], token[:5], "ü", "="):
        assert client.post(f"{start}/{damaged}/").status_code == 404
    assert not BlockedAddress.objects.exists()


def test_an_old_link_does_not_bring_back_an_erased_address(smtp, client):
    queue(PAT, purpose="news")
    erase_address(PAT)
    client.post(link().removeprefix(SITE))
    assert BlockedAddress.objects.get().address == ""
    queue(PAT, purpose="news")
    smtp.deliver()
    assert smtp.inbox == []


def test_each_recipient_gets_a_link_of_their_own(smtp):
    message = newsletter(PAT)
    queue_message(message, purpose="news")
    message.to = [SAM]
    queue_message(message, purpose="news")
    send_later(newsletter, "kim@example.com", purpose="news")
    smtp.deliver()
    assert len(smtp.inbox) == 3
    for arrival in smtp.inbox:
        assert arrival.message["List-Unsubscribe"].strip() == f"<{link(*arrival.recipients)}>"


def test_the_callers_headers_are_kept_and_other_mail_gets_none(smtp):
    own = {"list-unsubscribe": f"<{SITE}/x>", "List-Unsubscribe-Post": "List-Unsubscribe=One-Click"}
    queue_message(EmailMessage("News", "Hi.", to=[PAT], headers=own), purpose="news")
    queue(PAT, purpose="invoice")
    smtp.deliver()
    found = {a.subject: a.message.get_all("List-Unsubscribe") for a in smtp.inbox}
    assert found == {"News": [f"<{SITE}/x>"], "Hello": None}


def test_what_is_missing_is_named(configure, override):
    with pytest.raises(ValueError, match="RFC 8058"):
        queue(PAT, SAM, purpose="news")
    with pytest.raises(ValueError, match="would not stop 'invoice'"):
        link(purpose="invoice")
    with pytest.raises(ValueError, match="address"):
        link(address="")
    for site_url in ("", "http://localhost:8000"):
        configure(SITE_URL=site_url)
        with pytest.raises(ValueError, match="SITE_URL"):
            queue(PAT, purpose="news")
    override(ROOT_URLCONF=__name__)
    with pytest.raises(ValueError, match=r"django_safe_mail\.urls"):
        link()
