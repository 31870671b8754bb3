import pytest
from django.core.mail import EmailMessage

from django_safe_mail.admin import search
from tests.support import PAT, SAM

from .support import hear, listed, url


@pytest.fixture
def wanted(make):
    make("sent", subject="Welcome", to=[SAM, f"not.{PAT}.au"], key="welcome-1")
    to = ["Pat <Pat@Example.com>", "info@bücher.example"]
    mail = make("sent", subject="Your invoice: 100% paid, Übersicht", to=to, key="invoice-42")
    return hear(mail, PAT, provider_id="Prov-77.A")


@pytest.mark.parametrize(
    "text",
    [
        PAT,
        " \tPAT@example.COM\u00a0 ",
        f"Pat <{PAT}>",
        "info@bücher.example",
        f"{PAT},",
        f"mailto:{PAT}?subject=Hi",
        f"(invoice {PAT}).",
        "paid invoice",
        "übersicht",
        "ÜBERSICHT your",
        "info@",
        "YOUR INVOICE",
        "%",
        "invoice-42",
        "voice-4",
        "prov-77.a",
    ],
)
def test_a_mail_is_found_by_what_a_person_would_type(wanted, reviewer, text):
    assert listed(reviewer, q=text) == [wanted]


def test_a_mail_is_found_by_any_spelling_of_its_ids(wanted, reviewer):
    ours, message_id = wanted.pk, wanted.message_id
    for text in (str(ours), ours.hex, f" {ours} ".upper(), message_id, message_id.strip("<>")):
        assert listed(reviewer, q=text) == [wanted], text


def test_a_message_id_of_the_callers_own_is_found(make, wanted, reviewer):
    mail = make(message=EmailMessage(to=[SAM], headers={"Message-ID": "<Order.7@example.com>"}))
    assert listed(reviewer, q="<Order.7@example.com>") == [mail]


def test_a_whole_address_matches_no_longer_one(wanted, reviewer):
    assert listed(reviewer, q="at@example.com") == []


def test_the_names_in_the_stored_json_match_nothing(wanted, reviewer):
    assert listed(reviewer, q="address") == []


def test_a_search_for_words_says_what_it_left_out(make, wanted, reviewer, monkeypatch):
    monkeypatch.setattr(search, "LATEST", 1)
    newer = make(subject="Another invoice")
    assert listed(reviewer, q="invoice") == [newer]
    assert (
        'href="?q=invoice&amp;older=yes"' in reviewer.get(url("changelist"), {"q": "invoice"}).text
    )
    assert listed(reviewer, q="invoice", older="yes") == [newer, wanted]
    assert listed(reviewer, q=PAT) == [wanted]


def test_a_blank_search_finds_everything(wanted, reviewer):
    assert len(listed(reviewer, q="  ")) == 2


def test_a_search_keeps_the_filters(make, wanted, reviewer):
    refused = make("refused", to=[PAT])
    assert listed(reviewer, q=PAT, state="refused") == [refused]


def test_an_address_with_very_much_mail_is_found_in_full(make, wanted, reviewer, monkeypatch):
    monkeypatch.setattr(search, "_MOST_IDS", 2)
    others = [make(to=[PAT]) for _ in range(2)]
    assert set(listed(reviewer, q=PAT)) == {wanted, *others}
    assert set(listed(reviewer, q="pat@")) > {wanted, *others}


def test_a_mailto_link_may_be_percent_encoded(make, reviewer):
    mail = make(to=["pat+news@example.com"])
    assert listed(reviewer, q="mailto:pat%2Bnews%40example.com") == [mail]
