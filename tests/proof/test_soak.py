import re
import subprocess
import sys

import pytest

from django_safe_mail.models import Recipient
from tests.soak import judge
from tests.support import PAT
from tests.support.project import ROOT


def soak(*options):
    command = [sys.executable, "-m", "tests.soak", "--seed=1", *options]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


@pytest.mark.servers
@pytest.mark.parametrize("command", ["email_worker", "qcluster"])
def test_a_small_soak(command):
    done = soak(f"--command={command}", "--mails=400", "--seconds=300")
    assert done.returncode == 0, done.stdout + done.stderr
    tally = {word: int(count) for count, word in re.findall(r"(\d+) (\w+)", done.stdout)[::-1]}
    assert tally["mails"] == 400
    assert tally["sent"] > 250
    assert min(tally["faults"], tally["kills"]) > 0


@pytest.mark.servers
def test_a_soak_that_runs_out_of_time_fails():
    done = soak("--seconds=0")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (1, "It ran out of time.")


@pytest.mark.parametrize(
    ("state", "status", "copies", "wrong"),
    [
        ("sent", "accepted", 1, None),
        ("uncertain", "unknown", 0, None),
        ("uncertain", "unknown", 2, "duplicates"),
        ("sent", "accepted", 0, "lost"),
        ("expired", "unsent", 0, "lost"),
        (None, None, 0, "lost"),
        ("refused", "refused", 1, "falsely labelled as not sent"),
        ("queued", "waiting", 1, "falsely labelled as not sent"),
    ],
)
def test_the_soak_knows_each_wrong(state, status, copies, wrong):
    rows = [(state, [Recipient(PAT, status)])] if state else []
    wrongs = judge({PAT}, rows, {PAT: copies} if copies else {}, refused=set())
    assert [kind for kind, addresses in wrongs.items() if addresses] == ([wrong] if wrong else [])
