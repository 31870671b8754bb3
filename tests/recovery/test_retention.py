from contextlib import suppress
from datetime import timedelta

import pytest
from django.apps import apps

from django_safe_mail import DecisionRefused, erase_address, resend
from django_safe_mail.models import Content, EmailAttempt, Event, SearchTerm, UsedKey
from django_safe_mail.recovery import retention
from django_safe_mail.storage import contents
from django_safe_mail.testing.factories import EmailAttemptFactory
from tests.support import PAT, SAM, fresh, queue, state


def everything_held():
    models = apps.get_app_config("django_safe_mail").get_models()
    rows = [row for model in models for row in model.objects.values_list()]
    return repr([[bytes(v) if isinstance(v, memoryview) else v for v in row] for row in rows])


def test_content_goes_after_7_days_and_history_after_90_but_keys_stay(smtp):
    mail = EmailAttemptFactory(state="sent", key="order-1", to=[PAT])
    refused = EmailAttemptFactory(state="refused")
    smtp.advance(timedelta(days=6.9))
    smtp.reconcile()
    assert contents.load_one(mail)
    smtp.advance(timedelta(days=0.2))
    smtp.reconcile()
    assert (fresh(mail).has_content, Content.objects.count()) == (False, 0)
    with pytest.raises(DecisionRefused, match="erased"):
        resend(refused)
    for _ in range(2):
        smtp.advance(timedelta(days=91))
        smtp.reconcile()
        assert [m.objects.count() for m in (EmailAttempt, Event, SearchTerm)] == [0, 0, 0]
        queue(PAT, key="order-1")
    assert (UsedKey.objects.count(), smtp.inbox) == (1, [])
    assert "order-1" not in everything_held()


def test_unsettled_mail_is_never_pruned(smtp):
    mail = EmailAttemptFactory(state="uncertain")
    smtp.advance(timedelta(days=400))
    smtp.reconcile()
    assert contents.message_of(fresh(mail))


def test_pruning_works_in_batches_and_stops_when_its_time_is_up(smtp, monkeypatch):
    monkeypatch.setattr(retention, "_BATCH", 2)
    EmailAttemptFactory.create_batch(5, state="sent")
    smtp.advance(timedelta(days=91))
    assert (retention.prune(seconds=0), EmailAttempt.objects.count()) == (True, 3)
    assert (retention.prune(), EmailAttempt.objects.count()) == (False, 0)


def test_one_call_erases_an_address(smtp):
    smtp.server.will("refuse", to=PAT)
    queue(PAT, SAM, subject=f"For {PAT}", key=f"welcome-{PAT}")
    smtp.deliver()
    waiting = queue(PAT)
    EmailAttemptFactory(state="uncertain", to=[PAT])
    other = queue(SAM)
    assert erase_address(" Pat <PAT@example.com> ") == (3, [])
    assert PAT not in everything_held()
    smtp.deliver()
    assert (state(waiting), state(other), smtp.server.copies(PAT)) == ("cancelled", "sent", 0)
    assert EmailAttempt.objects.to(SAM).count() == 2


def test_erasure_waits_for_mail_that_is_still_open_for_others(smtp):
    shared = [queue(PAT, SAM), EmailAttemptFactory(state="uncertain", to=[PAT, SAM])]
    claimed = EmailAttemptFactory(state="claimed", to=[PAT])
    for _ in range(2):
        assert set(erase_address(PAT).pending) == {*shared, claimed}
    smtp.deliver()
    assert [arrival.recipients for arrival in smtp.inbox] == [[SAM]]
    assert erase_address(PAT).erased == 1
    with pytest.raises(ValueError, match="not an email address"):
        erase_address("pat")


@pytest.mark.parametrize("before", ["queued", "uncertain"])
def test_no_resend_goes_to_an_address_that_is_being_erased(smtp, before):
    mail = EmailAttemptFactory(state=before, to=[PAT, SAM])
    assert erase_address(PAT).pending == [mail]
    smtp.deliver()
    with suppress(DecisionRefused):
        resend(mail)
    smtp.deliver()
    assert [arrival.recipients for arrival in smtp.inbox] == [[SAM]]
