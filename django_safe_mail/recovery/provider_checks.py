"""Asking a provider about uncertain mail: a replay if it is safe, and else a look-up."""

import math
import time
from contextlib import nullcontext
from datetime import timedelta
from functools import partial

from django.db.models import QuerySet

from ..conf import TransportConf, get_conf
from ..lifecycle import evidence, handoffs, provider_checks, store
from ..lifecycle.changes import Change, Observer
from ..logs import log_failure
from ..message.frozen import FORMAT_VERSION, FrozenMessage
from ..models import EmailAttempt, State, Status
from ..models.breaker import ALL_SENDERS, Cause
from ..storage import clock, contents, origin
from ..storage.databases import all_databases, in_each
from ..text import describe
from ..transports.factory import make_transport
from ..transports.lookup import LookupClient, LookupFailed
from ..transports.types import Evidence, Handoff, Lookup, Verdict
from ..worker import breaker, limits, transport_state
from ..worker.limits import Lease
from ..worker.recording import retry_on_db_error
from ..worker.stopping import Stop

_LONGEST_REPLAY = timedelta(seconds=30)
_LONGEST_RATE_WAIT = 5
_FAILURES_IN_A_ROW = 3
_LEASE_SECONDS = 60


def due(database: str, transport: str) -> QuerySet[EmailAttempt]:
    uncertain = origin.local(database).filter(state=State.UNCERTAIN, handoff_transport=transport)
    return uncertain.filter(check_at__lte=clock.now(), format_version__lte=FORMAT_VERSION).order_by(
        "check_at"
    )


def is_due(transport: str) -> bool:
    return any(in_each(lambda database: due(database, transport).exists()))


def can_ask(transport: str) -> bool:
    """Whether its provider takes replays or look-ups."""
    if (conf := get_conf().transports.get(transport)) is None:
        return False
    made = make_transport(conf)
    return bool(made.replay_window or made.provider.can_look_up)


def inquire(
    conf: TransportConf,
    observe: Observer = lambda changes: None,
    seconds: float = math.inf,
    stop: Stop | None = None,
) -> bool:
    """Returns whether it stopped only because its time was up."""
    if not is_due(conf.name):
        return False
    # One at a time for each transport, or together they would pass its rate limit.
    lease = Lease(conf.name, "inquire", seconds=_LEASE_SECONDS)
    ends_at = time.monotonic() + seconds
    inquiry = _Inquiry(conf, observe)
    with nullcontext(stop) if stop else Stop() as stopping:
        try:
            for database in all_databases():
                for attempt_id in list(due(database, conf.name).values_list("pk", flat=True)):
                    state = lease.take()
                    resting = state.ask_again_at and state.ask_again_at > clock.now()
                    if (
                        stopping.is_asked
                        or resting
                        or not lease.is_held
                        or inquiry.failures >= _FAILURES_IN_A_ROW
                    ):
                        return False
                    if time.monotonic() > ends_at:
                        return True
                    if attempt := due(database, conf.name).filter(pk=attempt_id).first():
                        inquiry.ask_about(attempt)
        finally:
            inquiry.finish()
            lease.release()
    return False


class _Inquiry:
    def __init__(self, conf: TransportConf, observe: Observer) -> None:
        self._conf, self._observe = conf, observe
        self._transport = make_transport(conf)
        self._timeout = min(conf.timeout, _LONGEST_REPLAY)
        interval = self._transport.provider.lookup_interval
        self._client = LookupClient(interval, conf.timeout.total_seconds())
        self.failures = 0

    def finish(self) -> None:
        self._transport.close()
        self._client.wait_for_turn()  # so that the next inquiry may begin at once

    def ask_about(self, attempt: EmailAttempt) -> None:
        transport = self._transport
        envelope = provider_checks.replay_envelope(
            attempt, transport.account, transport.replay_window
        )
        can_look_up = transport.provider.can_look_up
        message = contents.message_of(attempt) if envelope or can_look_up else None
        if message and envelope:
            try:
                may_go = handoffs.is_still_valid(attempt)
            except Exception as error:
                log_failure(f"still_valid for {attempt.pk}", error)
                self._write(provider_checks.put_off(attempt, "still_valid raised an error."))
                return
            if may_go:
                replayed = self._replay(attempt, message, envelope)
                if can_look_up and (now := replayed or attempt).state == State.UNCERTAIN:
                    self._look_up(now, message, counts=replayed is None)
                return
        if message and can_look_up:
            self._look_up(attempt, message, counts=True)
        else:
            self._write(provider_checks.stop_asking(attempt))

    def _replay(
        self, attempt: EmailAttempt, message: FrozenMessage, envelope: tuple[str, ...]
    ) -> EmailAttempt | None:
        """None if it must wait: a replay can send, so pause, back-off and rate all apply."""
        if not self._wait_for_turn():
            return None
        assert self._transport.replay_window is not None
        assert attempt.claim_token is not None
        closes_at = provider_checks.replay_closes_at(attempt, self._transport.replay_window)
        began = time.monotonic()
        left = min(self._timeout, min(closes_at, attempt.expires_at) - clock.now())
        if not self._write(provider_checks.begin_replay(attempt, self._timeout)):
            return None
        deadline = began + left.total_seconds()
        outcome = self._transport.send(
            Handoff(
                attempt.pk,
                attempt.claim_token,
                message,
                envelope,
                deadline,
                True,
                attempt.sensitive,
            )
        )
        if outcome.verdict is Verdict.FAULT:
            breaker.count(transport_state.read(self._conf.name), [breaker.Try(outcome)], 1)
        self._count(
            failed=outcome.verdict in (Verdict.FAULT, Verdict.UNKNOWN), wait=outcome.retry_after
        )
        rule = partial(
            provider_checks.end_replay,
            hold=attempt.replay_until,
            envelope=envelope,
            outcome=outcome,
        )
        return self._record(attempt, rule)

    def _wait_for_turn(self) -> bool:
        state = transport_state.read(self._conf.name)
        while not state.paused:
            hold = state.holds.get(ALL_SENDERS)
            back_off = hold.probe_at if hold and hold.cause == Cause.FAULT else None
            if opens_at := max(
                filter(None, [back_off, limits.next_turn_at(self._conf, state)]), default=None
            ):
                if (wait := (opens_at - clock.now()).total_seconds()) > _LONGEST_RATE_WAIT:
                    return False
                time.sleep(max(wait, 0))
            if not self._conf.rate:
                return True
            granted, state = limits.take_turns(self._conf, 1)
            if granted:
                return True
        return False

    def _look_up(self, attempt: EmailAttempt, message: FrozenMessage, *, counts: bool) -> None:
        since = attempt.handoff_started_at or attempt.created_at
        lookup = Lookup(
            attempt.pk,
            attempt.addresses(Status.UNKNOWN),
            message,
            since,
            attempt.claim_token,
            not attempt.awaits_result,
        )
        found: list[Evidence] = []
        failure, wait = "", None
        try:
            for hit in self._transport.provider.look_up(self._client, lookup):
                found.append(hit)  # what came before a failure still counts
        except LookupFailed as error:
            failure, wait = str(error), error.wait
        except Exception as error:
            failure = f"The reply could not be read. {describe(error)}"
        self._count(failed=bool(failure), wait=wait)
        failure = self._transport.redact(failure)
        self._record(
            attempt,
            partial(provider_checks.end_lookup, found=found, failure=failure, counts=counts),
        )

    def _count(self, *, failed: bool, wait: float | None) -> None:
        self.failures = self.failures + 1 if failed else 0
        if failed and wait is not None:
            transport_state.set_fields(
                self._conf.name, ask_again_at=clock.now() + timedelta(seconds=wait or 1)
            )

    def _write(self, change: Change) -> bool:
        won = store.commit([change])
        self._observe(won)
        return bool(won)

    def _record(self, attempt: EmailAttempt, rule: store.Rule) -> EmailAttempt:
        made = retry_on_db_error(
            lambda: evidence.revise_with_successors(attempt, rule), _LEASE_SECONDS
        )
        self._observe([made] if made else [])
        if made and made.after == State.SENT:
            breaker.end_doubt(self._conf.name)
        return made.attempt if made else attempt
