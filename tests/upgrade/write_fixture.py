"""Wrote first_release.db.gz. It runs only on the code of commit 1d090ad.

Copy this folder into a checkout of that commit, and there run
`python -m tests.upgrade.write_fixture`. The table `as_read` holds what that release read back.
"""

import gzip
import json
import os
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest import mock

import django
from django.conf import settings
from django.core.mail import EmailMessage
from django.core.management import call_command
from django.db import connection

from .attributes import documented

WRITTEN_AT = datetime(2025, 10, 26, 0, 30, tzinfo=UTC)
ATTACHMENT = bytes(range(256)) * 2500
_LASTING = {"expires_after": timedelta(days=365 * 50)}


def build(name):
    return EmailMessage(name, "Grüße.", to=[f"{name}@example.com"])


def write_mail(outbox):
    from django.contrib.auth.models import User
    from django_safe_mail.delivery import shared

    from django_safe_mail import cancel, erase_address, mail_options, resend, send_later
    from django_safe_mail.lifecycle import building, clock, decisions, inquiries, store
    from django_safe_mail.testing.factories import EmailAttemptFactory

    mails = {}

    def send(name, *acts, message=None, **options):
        outbox.server.will(*acts, to=f"{name}@example.com")
        with mail_options(**_LASTING | options) as block:
            (message or build(name)).send()
        mails.setdefault(name, (block.queued + block.suppressed)[0])
        return mails[name]

    def to_two(name):
        return EmailMessage(name, "Hi.", to=[f"{name}@example.com", f"{name}-2@example.com"])

    send("sent", key="invoice-1", about=User.objects.create(username="pat"))
    send("sent", key="invoice-1")
    send("refused", "refuse", key="invoice-2")
    send("sensitive-sent", purpose="reset")
    send("erased")
    send("expired", expires_after=1, send_at=clock.now() + timedelta(seconds=5))
    for name in ("uncertain", "dismissed", "marked", "resent", "replayed"):
        send(name, "accept_then_close")
    send("half-sent", "defer", message=to_two("half-sent"))
    send("half-marked", "defer", message=to_two("half-marked"))
    outbox.deliver()
    outbox.advance(10)
    outbox.reconcile()
    outbox.advance(90)
    outbox.server.will("defer", to="half-sent@example.com")
    outbox.server.will("accept_then_close")
    outbox.deliver()
    decisions.dismiss(mails["dismissed"], by="Ann")
    decisions.mark_sent(mails["marked"], by="Ann", note="She rang \U0001f4de")
    decisions.mark_sent(mails["half-marked"], by="")
    mails["resend"] = resend(mails["resent"], by="Ann")
    store.revise(mails["replayed"], lambda m: inquiries.begin_replay(m, timedelta(seconds=60)))
    erase_address("erased@example.com")
    send("cancelled", key="invoice-3")
    cancel("invoice-3", by="Ann")

    send("queued", key="invoice-4", priority=-1000)
    send("scheduled", send_at=datetime(2090, 1, 1, tzinfo=UTC))
    send("sensitive", purpose="reset")
    (news := build("marketing")).extra_headers = {
        "List-Unsubscribe": "<https://example.com/stop>",
        "List-Unsubscribe-Post": "List-Unsubscribe=One-Click",
    }
    send("marketing", message=news, purpose="news", priority=7)
    (large := build("large")).attach("data.bin", ATTACHMENT, "application/octet-stream")
    send("large", message=large)
    for name in ("later", "being-built"):
        mails[name] = send_later("tests.upgrade.write_fixture.build", name, **_LASTING)
    store.revise(mails["being-built"], lambda m: building.begin(m, timedelta(seconds=60)))
    mails["claimed"] = EmailAttemptFactory(state="claimed", message=build("claimed"), **_LASTING)

    lease = {"role": "deliver", "cluster": "", "until": 2**40}
    shared.set_fields("default", leases={"old": lease}, rate_used_until=WRITTEN_AT)
    shared.set_fields("bulk", paused=True, paused_by="Ann", alerted=["overdue"], failures=3)
    return mails


def main():
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
    path = Path(tempfile.mkdtemp(), "db.sqlite3")
    settings.DATABASES["default"]["NAME"] = path
    purposes = {"reset": {"sensitive": True}, "news": {"marketing": True}}
    settings.SAFE_MAIL = {"PURPOSES": purposes, "RETRY_DELAYS": [60] * 5}
    django.setup()
    call_command("migrate", verbosity=0)

    from django_safe_mail.delivery import broker

    from django_safe_mail.lifecycle import clock
    from django_safe_mail.models import EmailAttempt
    from django_safe_mail.testing import FlakySmtpServer, Outbox

    then, seconds = WRITTEN_AT.timestamp(), clock.seconds
    for call in [("deliver", "default"), ("build",), ("inquire", "default"), ("prune",)]:
        broker.enqueue(*call, then)
    ago = seconds() - then
    with (
        mock.patch.object(clock, "seconds", side_effect=lambda: seconds() - ago),
        Outbox(FlakySmtpServer()) as outbox,
    ):
        mails = write_mail(outbox)
    with connection.cursor() as cursor:
        cursor.execute("CREATE TABLE as_read (name text, id text, attributes text)")
        for name, mail in mails.items():
            attributes = json.dumps(documented(EmailAttempt.objects.get(pk=mail.pk)))
            cursor.execute(
                "INSERT INTO as_read VALUES (%s, %s, %s)", [name, mail.pk.hex, attributes]
            )
        cursor.execute("VACUUM")
    Path(__file__).with_name("first_release.db.gz").write_bytes(gzip.compress(path.read_bytes()))


if __name__ == "__main__":
    main()
