"""Every API, judged by what its fake accepted."""

import pkgutil

import anymail.backends
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from django_safe_mail import get_status
from django_safe_mail.models import EmailAttempt, Event
from django_safe_mail.worker import transport_state
from tests.support import fresh, last_report, queue, state
from tests.support.apis import APIS, KEY, FakeApi
from tests.support.raw_smtp import drip

pytestmark = pytest.mark.filterwarnings("ignore::anymail.exceptions.AnymailNotSupportedWarning")


@pytest.fixture(params=APIS)
def fake(request):
    return FakeApi(request.param)


@pytest.fixture
def outbox(outbox_to, fake):
    return outbox_to(fake, TIMEOUT=20)


def test_no_anymail_backend_is_left_out():
    modules = {found.name for found in pkgutil.iter_modules(anymail.backends.__path__)}
    assert modules - APIS.keys() <= {"base", "base_requests", "console", "test", "sendinblue"}


def test_accepted(outbox, fake):
    mail = queue()
    outbox.deliver()
    assert (state(mail), len(outbox.inbox)) == ("sent", 1)
    assert mail.recipients[0].provider_id
    assert last_report(mail)["timings"].keys() >= {"connect", "upload", "first byte", "total"}


def test_rejected(outbox, fake):
    fake.will("refuse")
    mail = queue()
    outbox.deliver()
    assert state(mail) == ("refused" if fake.api.rejection_is_proof else "uncertain")
    assert len(fake.sends) == 1


def test_a_429_waits_as_long_as_it_is_told_and_costs_no_retry(outbox, fake):
    fake.will("defer")
    mail = queue()
    for _ in range(2):
        outbox.deliver()
        assert (state(mail), mail.retries, len(fake.sends)) == ("queued", 0, 1)
        outbox.advance(20)
    outbox.deliver()
    assert (state(mail), len(outbox.inbox)) == ("sent", 1)


def test_a_refused_connection_has_sent_nothing(outbox, fake):
    fake.stop()
    mail = queue()
    outbox.deliver()
    assert (state(mail), last_report(mail)["phase"]) == ("queued", "connect")
    fake.start()
    outbox.advance(61)
    outbox.deliver()
    assert (state(mail), len(outbox.inbox)) == ("sent", 1)


AFTER_ACCEPTING = {
    "timeout": lambda request, success: request.reply_as("accept_then_time_out", success),
    "drip": lambda request, success: drip(success)(request.connection),
    "502": lambda request, success: request.reply(502, {}),
    "500 worded as a rejection": None,
    "close": lambda request, success: None,
    "307": lambda request, success: request.reply(307, {}, {"Location": request.path}),
    "a page of HTML": lambda request, success: request.reply(200, b"<html>Welcome</html>"),
}


@pytest.mark.parametrize("then", AFTER_ACCEPTING)
def test_accepted_but_not_plainly_said(outbox_to, fake, then):
    def reject_with_500(request, success):
        request.reply(500, *fake.api.rejection[1:])

    outbox = outbox_to(fake, TIMEOUT=0.7 if then in ("timeout", "drip") else 20)
    answer = AFTER_ACCEPTING[then] or reject_with_500
    fake.on_send = lambda request: answer(request, fake.accept(request))
    mail = queue()
    for _ in range(5):  # a busy machine may miss the short deadline before the request leaves
        outbox.deliver()
        outbox.advance(100)
    assert (state(mail), len(fake.sends)) == ("uncertain", 1)


def test_garbage_is_never_a_refusal_unless_it_is_a_4xx_and_never_a_second_post(outbox, fake):
    scalars = st.none() | st.integers() | st.text(max_size=5) | st.just("\0\ud800")
    names = st.sampled_from(["id", "message", "code", "Messages", "ErrorCode", "results", "data"])
    values = st.recursive(scalars, lambda v: st.lists(v) | st.dictionaries(names, v), max_leaves=4)

    @given(st.sampled_from([200, 202, 302, 400, 408, 409, 500]), values | st.binary(max_size=9))
    @settings(max_examples=12)
    def check(status, body):
        fake.sends.clear()
        fake.on_send = lambda request: request.reply(status, body)
        transport_state.set_fields("default", breakers={})
        mail = queue()
        outbox.deliver()
        possible = {200: {"sent"}, 202: {"sent"}, 400: {"refused", "queued"}}.get(status, set())
        assert state(mail) in {"uncertain", *possible}
        assert len(fake.sends) == 1
        EmailAttempt.objects.all().delete()

    check()


def test_a_credential_that_the_server_echoes_is_not_stored(outbox, fake, caplog):
    fake.on_send = lambda request: request.reply(401, {"message": f"Bad key {KEY}"})
    mail = queue()
    outbox.deliver()
    held = [vars(fresh(mail)), list(Event.objects.values()), get_status(), caplog.text]
    assert mail.state == "queued"
    assert "[hidden]" in repr(held)
    assert KEY not in repr(held)
