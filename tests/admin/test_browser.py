"""What only a real browser can show."""

import base64
import json
import os
import socket
import subprocess
import sys
from datetime import UTC, datetime
from email.message import MIMEPart
from email.mime.application import MIMEApplication

import pytest
import requests
from django.conf import settings
from standardwebhooks import Webhook

from django_safe_mail.lifecycle import handoffs, store
from django_safe_mail.models import EmailAttempt
from django_safe_mail.testing import FakeProvider
from tests.support import MODERN, PAT, events, queue, state, wait_for
from tests.support.apis import FakeApi
from tests.support.project import ROOT

from .browser import chromium, click
from .support import PIXEL, mailing, rich_message, url

pytestmark = [pytest.mark.servers, pytest.mark.django_db(transaction=True)]

HOSTILE = """
<link rel="preconnect" href="{bait}"><link rel="stylesheet" href="{bait}">
<link rel="prefetch" href="{bait}"><base href="{bait}">
<meta http-equiv="refresh" content="0; url={bait}">
<style>@import "{bait}"; @font-face {{ font-family: bait; src: url({bait}) }}</style>
<body background="{bait}" onload="document.body.textContent = 'A script ran'">
<p id="words" style="font-family: bait; background: url({bait})">Untouched</p>
<script>words.textContent = "A script ran"; fetch("{bait}")</script><script src="{bait}"></script>
<img src="{bait}" srcset="{bait} 2x" onerror="words.textContent = 'A script ran'">
<img id="logo" src="cid:logo">
<a class="bait" href="{bait}" ping="{bait}" target="_top">A link</a>
<a class="bait" lang=">" href="{bait}">A link behind a bracket</a>
<a class="bait" href="#" HREF = "{bait}">A link given twice</a>
<a class="bait" href="javascript:words.textContent = 'A script ran'">A script as a link</a>
<form action="{bait}"><button class="bait">A form</button></form>
<svg height="20"><image href="{bait}"/>
  <a><set attributeName="href" to="{bait}"/><text class="bait" y="15">A drawn link</text></a>
</svg>
<video src="{bait}" poster="{bait}" autoplay></video><embed src="{bait}">
<object data="{bait}"></object><iframe src="{bait}"></iframe>
"""


@pytest.fixture
def open_as(live_server):
    with chromium() as browser:

        def open_page(client):
            context = browser.new_context(base_url=live_server.url)
            cookie = client.cookies[settings.SESSION_COOKIE_NAME]
            context.add_cookies(
                [{"name": cookie.key, "value": cookie.value, "url": live_server.url}]
            )
            return context.new_page()

        yield open_page


@pytest.fixture
def page(open_as, reviewer):
    return open_as(reviewer)


def text(page):
    return " ".join(page.inner_text("body").split())


def run_on_all(page, action, query=""):
    page.goto(url("changelist") + query)
    page.locator("#action-toggle").check()
    if (across := page.locator(".question a")).count():
        across.click()
    page.locator("select[name=action]").select_option(label=action)
    with page.expect_navigation():
        page.locator("button[name=index]").click()


def activate(page, role, name):
    """Reach a control with the Tab key alone, and press Enter on it."""
    control = page.get_by_role(role, name=name, exact=True)
    for _ in range(100):
        page.keyboard.press("Tab")
        if control.evaluate("control => control.matches(':focus-visible')"):
            with page.expect_navigation():
                page.keyboard.press("Enter")
            return
    pytest.fail(f"The keyboard never reached {name!r}.")


def test_a_reviewer_resends_by_keyboard_and_one_copy_arrives(smtp, page):
    smtp.server.will("drop")
    mail = queue(subject="Your invoice")
    smtp.deliver()
    page.goto(url("changelist"))
    activate(page, "link", "1 Needs review")
    activate(page, "link", "Your invoice")
    activate(page, "link", "Resend")
    assert "will get it twice" in page.inner_text("main")
    page.get_by_label("A note").fill("Pat has not had it.")
    activate(page, "button", "Resend")
    assert "Resend: done for 1 email." in page.inner_text("main")

    page.go_back()
    page.reload()
    assert "Last decision: Resent by reviewer." in text(page)
    activate(page, "link", "Take me back")
    smtp.reconcile()
    assert [(arrival.recipients, arrival.subject) for arrival in smtp.inbox] == [
        ([PAT], "Your invoice")
    ]
    assert events(mail, "resent")[0].detail["note"] == "Pat has not had it."
    activate(page, "link", "See the resend")
    assert "It was sent" in page.inner_text("main")


@pytest.mark.parametrize("in_bulk", [False, True])
def test_the_second_reviewer_is_told_who_decided_what(smtp, page, open_as, staff, in_bulk):
    smtp.server.always("accept_then_close")
    mails = [queue(f"guest{number}@example.com") for number in range(1 + in_bulk)]
    smtp.deliver()
    smtp.server.always("accept")
    desks = {"Dismiss": open_as(staff("view", "decide", name="Kim")), "Resend": page}
    for decision, desk in desks.items():
        if in_bulk:
            run_on_all(desk, decision)
        else:
            desk.goto(url("change", mails[0].pk))
            click(desk, "link", decision)
    for decision, desk in desks.items():
        click(desk, "button", decision)
    assert "Last decision: Dismissed by Kim." in text(page)
    assert "done for" not in text(page)
    smtp.reconcile()
    assert len(smtp.inbox) == len(mails)


def test_1100_mails_are_sent_again_with_a_double_click_and_then_deleted(outbox_in_memory, page):
    store.commit([handoffs.refuse(mail, "The account was closed.") for mail in mailing(1100)])
    run_on_all(page, "Send again", "?state=refused")
    assert "This applies to 1,100 emails 1,100 Refused" in text(page)
    # Far enough apart that the browser sends both.
    page.get_by_role("button", name="Send again").evaluate(
        "button => { button.click(); setTimeout(() => button.click(), 150) }"
    )
    page.locator("#changelist").wait_for()
    assert text(page).count("done for") == 1
    assert "Send again: done for 1100 emails." in text(page)
    assert "skipped" not in text(page)
    assert EmailAttempt.objects.queued().count() == 1100

    run_on_all(page, "Delete")
    assert "1,100 will be skipped" in text(page)
    click(page, "button", "Delete")
    assert set(EmailAttempt.objects.values_list("state", flat=True)) == {"queued"}


def test_a_webhook_overtakes_an_open_confirmation(outbox_to, page, live_server):
    secret = "whsec_" + base64.b64encode(b"the gateway's secret").decode()
    outbox = outbox_to(FakeApi("gateway", webhook_secret=secret), TIMEOUT=20)
    outbox.server.will("accept_then_close")
    mail = queue()
    outbox.deliver()
    page.goto(url("change", mail.pk))
    click(page, "link", "Resend")

    event = {"id": str(mail.pk), "recipient": PAT, "status": "delivered"}
    body, now = json.dumps({"events": [event]}), datetime.now(UTC)
    headers = {
        "webhook-id": "1",
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(secret).sign("1", now, body),
    }
    requests.post(f"{live_server.url}/mail/gateway/default/", body, headers=headers, timeout=20)
    click(page, "button", "Resend")
    assert "It has changed since you saw it, and is now “Sent”." in text(page)
    assert f"{PAT}: Delivered." in text(page)
    assert EmailAttempt.objects.count() == 1


def test_asking_the_provider_brings_its_answer_to_the_page(outbox_to, page):
    outbox = outbox_to(FakeProvider(replays=False), TIMEOUT=20)
    outbox.server.will("accept_then_close")
    mail = queue()
    outbox.deliver()
    arrival = outbox.inbox.pop()  # the provider's log lags behind
    outbox.reconcile()
    outbox.inbox.append(arrival)
    page.goto(url("change", mail.pk))
    click(page, "link", "Ask the provider now")
    click(page, "button", "Ask the provider now")
    outbox.reconcile()
    page.reload()
    assert "The provider has it." in text(page)
    assert (state(mail), outbox.server.copies(PAT)) == ("sent", 1)


def test_after_signing_in_again_the_confirmation_is_back(make, page, django_user_model):
    page.goto(url("change", make("uncertain").pk))
    click(page, "link", "Dismiss")
    (user := django_user_model.objects.get()).set_password("secret")  # which ends the session
    user.save()
    click(page, "button", "Dismiss")
    page.fill("[name=username]", "reviewer")
    page.fill("[name=password]", "secret")
    click(page, "button", "Log in")
    click(page, "button", "Dismiss")
    assert "Dismiss: done for 1 email." in text(page)


def test_the_preview_is_as_sent_and_scrolls_by_keyboard(make, page):
    message = rich_message(
        '<html><head><meta charset="utf-8"><title>Hidden</title><style>p { color: #008000 }'
        " div { background: url(cid:logo) }</style></head>"
        '<body bgcolor="#ffff00"><p>See ?href=1 and cid:logo</p><img src="cid:untyped">'
        '<div style="height: 5000px"></div></body></html>'
    )
    image = MIMEPart() if MODERN else MIMEApplication(PIXEL)
    if MODERN:
        image.set_content(PIXEL, "application", "octet-stream")
    image["Content-ID"] = "<untyped>"
    message.attach(image)
    page.goto(url("content", make(message=message).pk))
    preview = page.frame_locator(".sm-preview")

    def style(selector, name):
        return preview.locator(selector).evaluate(f"element => getComputedStyle(element).{name}")

    assert preview.locator("body").inner_text().strip() == "See ?href=1 and cid:logo"
    assert (style("p", "color"), style("body", "backgroundColor")) == (
        "rgb(0, 128, 0)",
        "rgb(255, 255, 0)",
    )
    assert "data:image/gif" in style("div", "backgroundImage")
    assert preview.locator("img").evaluate("image => image.naturalWidth") == 1
    page.locator(".sm-buttons a").last.focus()
    page.keyboard.press("Tab")
    page.keyboard.press("End")
    wait_for(lambda: preview.locator("body").evaluate("() => scrollY") > 4000, 10)


def test_a_hostile_body_runs_nothing_and_connects_nowhere(make, page, enter):
    listener = enter(socket.create_server(("127.0.0.1", 0)))
    bait = f"http://127.0.0.1:{listener.getsockname()[1]}/"
    mail = make(message=rich_message(HOSTILE.format(bait=bait)))
    page.goto(url("content", mail.pk))
    preview = page.frame_locator(".sm-preview")
    assert preview.locator("#logo").evaluate("image => image.naturalWidth") == 1
    assert preview.locator(".bait").count() == 5
    for control in preview.locator(".bait").all():
        control.click()
    page.wait_for_load_state("networkidle")
    assert preview.locator("#words").inner_text() == "Untouched"
    assert page.url.endswith(url("content", mail.pk))

    listener.settimeout(0)
    with pytest.raises(BlockingIOError):
        listener.accept()
    # Without our guards the same browser does reach it.
    page.goto("about:blank")
    page.evaluate("bait => { fetch(bait).catch(() => {}) }", bait)
    listener.settimeout(20)
    listener.accept()[0].close()


@pytest.mark.parametrize("width", [360, 390, 1280])
def test_every_page_fits_the_screen_and_has_the_admins_own_breadcrumbs(make, page, width):
    message = rich_message(subject=(long := "x" * 60) * 4)
    message.to = [f"{long}@{long}.example.com"]
    message.attach(f"{long}.txt", "A", "text/plain")
    mail = make("uncertain", message=message, key=long)
    page.set_viewport_size({"width": width, "height": 640})
    trails = set()
    for address in [
        *(url("changelist"), url("overview"), url("change", mail.pk), url("content", mail.pk)),
        f"{url('decide', 'resend')}?mails={mail.pk}",
    ]:
        page.goto(address)
        assert page.evaluate("document.documentElement.scrollWidth") <= width, address
        for badge in page.locator(".sm-state").all():
            assert badge.evaluate("badge => badge.getBoundingClientRect().right") <= width, address
        trails.add(page.locator(".breadcrumbs").evaluate("trail => trail.tagName"))
    assert len(trails) == 1


def test_the_desk_works_in_this_theme(make, page):
    def is_boxed(selector):
        paint = page.locator(selector).first.evaluate("e => getComputedStyle(e).backgroundColor")
        return paint != "rgba(0, 0, 0, 0)"

    mail = make("uncertain", subject="A long subject " * 10)
    page.goto(url("change", mail.pk))
    assert is_boxed(".sm-buttons a.button")
    for view in ("overview", "changelist"):
        page.goto(url(view))
        assert is_boxed(".sm-alarm")
    run_on_all(page, "Resend")
    assert "the recipient will get it twice" in text(page)
    assert is_boxed(".sm-form input[type=submit]")
    click(page, "button", "Resend")
    assert "Resend: done for 1 email." in text(page)
    page.set_viewport_size({"width": 390, "height": 640})
    subject = page.locator(".field-mail").first
    assert subject.evaluate("cell => cell.scrollHeight <= cell.clientHeight")


def test_the_desk_works_under_django_unfold():
    """In a process of its own, since that theme replaces the admin site as Django starts."""
    command = [sys.executable, "-m", "pytest", "-m", "", "--ds", "tests.admin.unfold_settings"]
    environment = {name: v for name, v in os.environ.items() if not name.startswith("PYTEST_")}
    test = f"{__file__}::test_the_desk_works_in_this_theme"
    subprocess.run([*command, test], cwd=ROOT, env=environment, check=True)
