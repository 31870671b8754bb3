"""A large batch is written in chunks, and must behave as if it were not."""

import tracemalloc

import pytest
from django.contrib.auth.models import Group
from django.core.mail import EmailMessage
from django.db import transaction

from django_safe_mail import mail_options, signals, submission
from django_safe_mail.backends import OutboxBackend
from django_safe_mail.lifecycle import keys
from django_safe_mail.models import EmailAttempt, UsedKey


@pytest.fixture(autouse=True)
def small_chunks(smtp, monkeypatch):
    monkeypatch.setattr(submission, "_CHUNK_MAILS", 10)


def batch(count, **given):
    return [EmailMessage("Hello", "Hi.", to=[f"{n}@example.com"], **given) for n in range(count)]


def send(messages):
    return OutboxBackend().send_messages(messages)


def test_every_mail_is_reported_announced_and_sent(smtp, django_capture_on_commit_callbacks):
    announced = []

    def receiver(attempt, **kwargs):
        announced.append(attempt)

    signals.queued.connect(receiver)
    with django_capture_on_commit_callbacks(execute=True), mail_options() as block:
        assert send(batch(25)) == 25
    signals.queued.disconnect(receiver)
    smtp.deliver()
    assert len(block.queued) == len(announced) == len(smtp.inbox) == 25
    assert set(block.queued) == set(announced)


@pytest.mark.parametrize(
    "last",
    [EmailMessage("a\nb", to=["x@example.com"]), EmailMessage("Other", to=["0@example.com"])],
    ids=["a bad header", "another message under the same key"],
)
def test_a_bad_message_takes_back_the_chunks_before_it(last):
    with transaction.atomic(), mail_options(key="news") as block:
        with pytest.raises(ValueError, match=r"newline|linefeed|share the key"):
            send([*batch(25), last])
        Group.objects.create(name="still usable")
    assert (EmailAttempt.objects.count(), UsedKey.objects.count(), block.queued) == (0, 0, [])


def test_keys_are_taken_in_one_order_across_chunks(monkeypatch):
    taken, reserve = [], keys.reserve

    def note(database, wanted):
        taken.extend(sorted(key.digest for key in wanted))
        return reserve(database, wanted)

    monkeypatch.setattr(keys, "reserve", note)
    with mail_options(key="news"):
        send(batch(25))
    assert len(taken) == 25
    assert taken == sorted(taken)


def peak_memory(messages):
    tracemalloc.start()
    try:
        send(messages)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.servers
def test_memory_does_not_grow_with_the_batch():
    shared = [("terms.pdf", bytes(100_000), "application/pdf")]
    few, many = (peak_memory(batch(count, attachments=shared)) for count in (30, 90))
    assert many < few * 1.2
