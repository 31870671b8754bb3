import re
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest
import requests

from .admin.browser import chromium, click
from .support import wait_for
from .support.project import ROOT


def descendants(pid):
    listing = subprocess.check_output(["ps", "-A", "-o", "pid=,ppid="], text=True)
    pairs = [tuple(map(int, line.split())) for line in listing.splitlines()]
    found = [pid]
    for parent in found:
        found += [child for child, its_parent in pairs if its_parent == parent]
    return found


def are_running(pids):
    listing = subprocess.check_output(["ps", "-A", "-o", "pid=,stat="], text=True)
    rows = map(str.split, listing.splitlines())
    return any(int(pid) in pids and "Z" not in status for pid, status in rows)


def get(session, url):
    with suppress(requests.ConnectionError):
        return session.get(url)


@contextmanager
def running_demo():
    """Yields its process and what it printed."""
    command = [sys.executable, "-m", "example_project.demo"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as demo:
        try:
            output = ""
            while "Ctrl-C" not in output and (line := demo.stdout.readline()):
                output += line
            yield demo, output
        finally:
            demo.send_signal(signal.SIGINT)


def test_the_demo_tells_its_story_serves_the_admin_and_stops_cleanly(enter):
    with running_demo() as (demo, output):
        assert re.findall(r"^(\w+)@.*  (\d) +(.+)$", output, re.MULTILINE) == [
            ("easy", "1", "sent"),
            ("eager", "1", "sent"),
            ("declined", "0", "nothing"),
            ("greylisted", "1", "queued, then sent"),
            ("nobody", "0", "refused"),
            ("silent", "1", "uncertain"),
            ("staff", "1", "uncertain, then sent"),
        ]

        site, _inbox, outbox, password = re.findall(r"(http://\S+|(?<=admin / )\S+)", output)
        browser = enter(requests.Session())

        def post(url, **form):
            return browser.post(url, form | {"csrfmiddlewaretoken": browser.cookies["csrftoken"]})

        login = wait_for(lambda: get(browser, outbox))
        assert "silent@example.com" in post(login.url, username="admin", password=password).text
        assert "being built" in post(f"{site}report/").text
        post(f"{site}accounts/password_reset/", email="staff@example.com")
        assert "staff@example.com" in browser.get(f"{outbox}?purpose=password-reset").text
        processes = descendants(demo.pid)
    assert demo.wait(30) == 0
    assert len(processes) > 4
    wait_for(lambda: not are_running(processes))


@pytest.mark.servers
def test_a_visitor_resets_a_password_through_an_outage(enter):
    _demo, output = enter(running_demo())
    site, inbox, outbox = re.findall(r"http://\S+", output)
    wait_for(lambda: get(requests, site))
    page = enter(chromium()).new_page()

    def switch(label):
        page.goto(inbox)
        page.get_by_label(label).check()
        click(page, "button", "Switch")

    def shows(address, text):
        page.goto(address)
        return text in page.inner_text("body")

    switch("are down")
    click(page, "link", "Reset a password")
    page.fill("[name=email]", "staff@example.com")
    click(page, "button", "Reset my password")
    assert not shows(inbox, "Password reset on")
    switch(re.compile(r"^\s*work$"))
    wait_for(lambda: shows(inbox, "Password reset on"), 90)

    page.locator("article a[href*='/reset/']").click()
    for field in ("new_password1", "new_password2"):
        page.fill(f"[name={field}]", "a new one")
    click(page, "button", "Change my password")
    click(page, "link", "Log in")
    page.fill("[name=username]", "admin")
    page.fill("[name=password]", "a new one")
    click(page, "button", "Log in")
    assert shows(outbox, "(subject hidden)")
