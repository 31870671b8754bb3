import html
from uuid import uuid4

import pytest
from django.core.mail import EmailMessage

from django_safe_mail.transports.types import Answer, Fate, Outcome, Verdict
from django_safe_mail.worker import breaker, transport_state
from tests.support import events, state

from .support import decide, end_try, hear, report, select, tokens, url

MARKUP = "\"'><script>x()</script>"


def test_hostile_text_stays_text_on_every_page(make, staff):
    client = staff("view", "decide", "read", "delete", name=MARKUP)
    address = '"<script>x()</script>"@example.com'
    message = EmailMessage(MARKUP, MARKUP, to=[address], headers={"X-Note": MARKUP})
    message.attach(MARKUP, "A", "text/plain")
    message.tags = [MARKUP]
    mail = make("claimed", message=message, key=MARKUP)
    answers = {address: Answer(Verdict.UNKNOWN, MARKUP, MARKUP)}
    end_try(mail, Outcome(Verdict.UNKNOWN, "reply", MARKUP, answers=answers))
    decide(client, "dismiss", mail, note=MARKUP)
    hear(mail, address, Fate.BOUNCED, reply=MARKUP)
    fault = breaker.Try(Outcome(Verdict.FAULT, "connect", MARKUP))
    breaker.count(transport_state.read("default"), [fault], 1)
    for response in [
        client.get(url("changelist"), {"q": MARKUP}),
        client.get(url("change", mail.pk)),
        client.get(url("content", mail.pk)),
        client.get(url("decide", "resend"), {"mails": mail.pk}),
        client.get(url("delete", mail.pk)),
        client.get(url("overview")),
        select(client, "delete_selected", mail),
    ]:
        assert html.escape(MARKUP) in response.text.partition('id="content-start"')[2]
        assert "<script>x" not in response.text


@pytest.mark.parametrize(
    ("query", "status"),
    [
        ("state=nonsense&purpose=%00&transport=%F0%9F%93%AE&failed=no", 200),
        ("state=sent&state=refused", 200),
        ("database=nonsense", 200),
        ("q=%00", 200),
        ("q=%ED%A0%80%5C'%22", 200),
        ("q=" + "x" * 5000, 200),
        ("q=%3C%40%C3%A9..%3E", 200),
        ("o=99.x.-1&p=x&all=", 200),
        ("key=%00&about=%00:&older=x&doubt=x", 200),
        ("q=%C3%9F(%5B+mailto:+,", 200),
        ("created=never", 302),
        ("created_at__gt=never", 400),
        ("subject=%00", 400),
        ("events__detail__contains=x", 400),
        ("_to_field=token&_popup=1", 400),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_query_is_no_server_error(make, reviewer, query, status):
    make()
    assert reviewer.get(f"{url('changelist')}?{query}").status_code == status


def test_what_names_no_mail_is_not_found(make, reviewer):
    mail, emails = make("sent"), url("changelist")
    for given in ("nonsense", "1", "%00", uuid4()):
        for page in ("change/", "content/", "content/message.eml", "content/0/"):
            assert reviewer.get(f"{emails}{given}/{page}").status_code == 404
        assert reviewer.get(f"{url('decide', 'resend')}?mails={given}").url == emails
    assert reviewer.get(url("decide", "nonsense"), {"mails": mail.pk}).status_code == 404


def test_no_spelling_of_an_id_reaches_the_stock_change_form(make, reviewer):
    assert reviewer.get(f"{url('changelist')}{make().pk.hex}/change/").status_code == 404


def test_a_forged_selection_is_turned_away(make, reviewer):
    make()
    form = {"action": "cancel", "_selected_action": "nonsense"}
    assert reviewer.post(url("changelist"), form).status_code == 400
    response = reviewer.post(url("decide", "cancel"), {"mails": "nonsense"}, follow=True)
    assert report(response) == ["1 email was skipped. It no longer exists."]


def test_a_forged_confirmation_leads_nowhere_else(make, reviewer):
    mail = make()
    form = {"mails": tokens(mail), "note": "a\x00" * 5000, "list": "//example.com/\r\n"}
    assert reviewer.post(url("decide", "cancel"), form).url.startswith(url("changelist") + "?%2F")
    assert (state(mail), len(events(mail)[-1].detail["note"])) == ("cancelled", 2000)
