"""What only a real browser can show."""

import shutil
import socket

import pytest
from django.conf import settings
from django.db import connections

from tests.support import PAT, events, queue

from .support import rich_message, url

pytestmark = [pytest.mark.servers, pytest.mark.django_db(transaction=True)]

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]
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
def page(live_server, reviewer, monkeypatch):
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "These tests need Chromium on the PATH."
    # Playwright runs an event loop in this thread, which Django takes for asynchronous code.
    monkeypatch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "true")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        context = browser.new_context(base_url=live_server.url)
        cookie = reviewer.cookies[settings.SESSION_COOKIE_NAME]
        context.add_cookies([{"name": cookie.key, "value": cookie.value, "url": live_server.url}])
        yield context.new_page()
        browser.close()
        connections.close_all()  # Django opened separate ones for that loop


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
    activate(page, "button", "Resend")
    assert "It has already been resent." in page.inner_text("main")
    smtp.reconcile()
    assert [(arrival.recipients, arrival.subject) for arrival in smtp.inbox] == [
        ([PAT], "Your invoice")
    ]
    assert events(mail, "resent")[0].detail["note"] == "Pat has not had it."
    activate(page, "link", "See the resend")
    assert "It was sent" in page.inner_text("main")


def test_a_hostile_body_runs_nothing_and_connects_nowhere(make, page, enter):
    listener = enter(socket.create_server(("127.0.0.1", 0)))
    bait = f"http://127.0.0.1:{listener.getsockname()[1]}/"
    mail = make(message=rich_message(HOSTILE.format(bait=bait)))
    page.goto(url("content", mail.pk))
    preview = page.frame_locator(".sm-preview")
    assert preview.locator("#logo").evaluate("image => image.naturalWidth") == 1
    assert preview.locator(".bait").count() == 6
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


def test_every_page_fits_a_phone_and_has_the_admins_own_breadcrumbs(make, page):
    long = "x" * 60
    mail = make("uncertain", subject=long * 4, to=[f"{long}@example.com"], key=long)
    page.set_viewport_size({"width": 360, "height": 640})
    trails = set()
    for address in [
        *(url("changelist"), url("overview"), url("change", mail.pk), url("content", mail.pk)),
        f"{url('decide', 'resend')}?mails={mail.pk}",
    ]:
        page.goto(address)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, address
        for badge in page.locator(".sm-state").all():
            assert badge.evaluate("badge => badge.getBoundingClientRect().right") <= 360, address
        trails.add(page.locator(".breadcrumbs").evaluate("trail => trail.tagName"))
    assert len(trails) == 1
