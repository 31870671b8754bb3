import re
import signal
import subprocess
import sys
from contextlib import suppress

import requests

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


def test_the_demo_tells_its_story_serves_the_admin_and_stops_cleanly(enter):
    command = [sys.executable, "-m", "example_project.demo"]
    demo = enter(subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True))
    try:
        output = ""
        while "Ctrl-C" not in output and (line := demo.stdout.readline()):
            output += line
        assert re.findall(r"^(\w+)@.*  (\d) +(.+)$", output, re.MULTILINE) == [
            ("easy", "1", "sent"),
            ("eager", "1", "sent"),
            ("declined", "0", "nothing"),
            ("greylisted", "1", "queued, then sent"),
            ("nobody", "0", "refused"),
            ("silent", "1", "uncertain"),
            ("staff", "1", "uncertain, then sent"),
        ]

        site, outbox, password = re.findall(r"(http://\S+|(?<=admin / )\S+)", output)
        browser = enter(requests.Session())

        def post(url, **form):
            return browser.post(url, form | {"csrfmiddlewaretoken": browser.cookies["csrftoken"]})

        login = wait_for(lambda: get(browser, outbox))
        assert "silent@example.com" in post(login.url, username="admin", password=password).text
        assert "being built" in post(f"{site}report/").text
        post(f"{site}accounts/password_reset/", email="staff@example.com")
        assert "staff@example.com" in browser.get(f"{outbox}?purpose=password-reset").text
        processes = descendants(demo.pid)
    finally:
        demo.send_signal(signal.SIGINT)
    assert demo.wait(30) == 0
    assert len(processes) > 4
    wait_for(lambda: not are_running(processes))
