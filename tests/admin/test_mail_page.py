"""A mail's page, below its sentence."""

from datetime import timedelta

import pytest
from django.contrib.auth.models import Group, Permission

from django_safe_mail import resend
from django_safe_mail.admin import timeline
from django_safe_mail.lifecycle import erasure, store
from django_safe_mail.models import EmailAttempt, EventKind
from django_safe_mail.templatetags.safe_mail import moment, span
from django_safe_mail.transports.types import Fate, Outcome, Verdict
from tests.support import PAT, SAM, fresh, queue

from .support import end_try, hear, page_of, rich_message, url


def test_the_timeline_tells_every_try_in_order(smtp, reviewer):
    for address in (PAT, SAM):
        smtp.server.will("defer", to=address)
    mail = queue(PAT, SAM)
    smtp.deliver()
    smtp.advance(100)
    smtp.deliver()
    first, second = page_of(reviewer, mail).split("The try ended")[1:]
    assert "Refused for now. Last step: naming the recipients." in first
    assert f"{PAT}, {SAM}: 450 4.2.0 Greylisted" in first
    assert first.count("Greylisted") == 1
    assert "The server took it. 250 2.0.0 Ok: queued as Q1" in second


def test_timings_come_in_the_order_in_which_they_happened(make, reviewer):
    timings = {"total": 2.5, "reply": 2, "upload": 0.5, "connect": 1}
    mail = end_try(make("claimed"), Outcome(Verdict.UNKNOWN, "reply", timings=timings, tls=True))
    expected = "connecting 1.0 s · uploading 500 ms · awaiting the answer 2.0 s · in all 3.5 s"
    assert f"{expected} · encrypted" in page_of(reviewer, mail)


def test_a_long_timeline_keeps_its_latest_entries(make, reviewer, monkeypatch):
    monkeypatch.setattr(timeline, "_MOST_EVENTS", 2)
    mail = make("sent")
    assert "left out" not in page_of(reviewer, mail)
    store.note(mail, EventKind.READ, "auditor")
    page = page_of(reviewer, mail)
    assert "Earlier entries are left out" in page
    assert "was read by auditor" in page
    assert "began to send" not in page


def test_each_recipient_has_a_result_and_the_ids_are_there_to_copy(make, reviewer):
    mail = make("sent", to=[PAT, SAM])
    hear(mail, PAT, Fate.DELIVERED, "provider-1")
    hear(mail, PAT, Fate.COMPLAINED)
    hear(mail, SAM, Fate.BOUNCED, reply="Mailbox full")
    page, (pat, sam) = page_of(reviewer, mail), fresh(mail).recipients
    assert f"{PAT} Delivered at {moment(pat.delivered_at)} Reported as spam at" in page
    assert f"{SAM} Bounced at {moment(sam.bounced_at)} Mailbox full" in page
    assert f"Accepted {moment(mail.accepted_at)} Delivered {moment(pat.delivered_at)}" in page
    assert f"Our id {mail.pk} Message-ID {mail.message_id} Provider’s id provider-1" in page


def test_it_says_how_long_the_content_stays(make, reviewer):
    mail = make("sent", message=rich_message())
    until = moment(mail.settled_at + timedelta(days=7))
    assert f"Content Kept until {until}" in page_of(reviewer, mail)
    erasure.erase_content("default", [mail.pk])
    page = page_of(reviewer, mail)
    assert "Attachment invoice.pdf" in page
    assert "Content Erased" in page
    assert "Read the content" not in page


def test_a_mail_whose_address_was_erased_still_has_a_page(make, reviewer):
    mail = make("sent", to=[PAT], key="k", about=Group.objects.create())
    erasure.erase_address(PAT)
    page = page_of(reviewer, mail)
    assert "Its personal data was erased" in page
    assert PAT not in page


def test_a_mail_and_its_resend_link_to_each_other(make, reviewer):
    second = resend(first := make("uncertain"))
    assert url("change", second.pk) in reviewer.get(url("change", first.pk)).text
    assert url("change", first.pk) in reviewer.get(url("change", second.pk)).text


def test_it_links_to_its_object_only_for_those_who_may_open_it(make, reviewer, staff):
    group = Group.objects.create(name="Secret society")
    address = url("change", make(about=group).pk)
    assert f"<dd>Group {group.pk}</dd>" in reviewer.get(address).text
    html = staff("view", "view_group").get(address).text
    assert f'<a href="/admin/auth/group/{group.pk}/change/">Group {group.pk}</a>' in html
    assert group.name not in html


def test_times_show_their_zone(make, reviewer, override):
    override(TIME_ZONE="Asia/Tokyo")
    assert " JST" in page_of(reviewer, make())


def test_an_object_with_no_admin_page_or_no_model_is_only_named(make, reviewer):
    mail = make(about=Permission.objects.first())
    assert f"<dd>Permission {mail.about_id}</dd>" in reviewer.get(url("change", mail.pk)).text
    EmailAttempt.objects.update(about_type="shop.removed")
    assert f"About shop.removed {mail.about_id}" in page_of(reviewer, mail)


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(None, "—"), (0.0042, "4.2 ms"), (59.7, "60 s"), (600, "10 min"), (9000, "2.5 h")],
)
def test_a_duration_takes_the_unit_that_fits(seconds, text):
    assert span(seconds) == text
