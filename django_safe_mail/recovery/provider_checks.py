"""Asking a provider about uncertain mail: a look-up, and then a replay if that is safe."""

import math
import time
from contextlib import closing, nullcontext
from datetime import timedelta
from functools import partial
from uuid import UUID

from django.db.models import QuerySet

from ..conf import TransportConf, get_conf
from ..lifecycle import evidence, handoffs, provider_checks, screening, store
from ..lifecycle.changes import Change, Observer
from ..logs import log_failure
from ..message.frozen import FORMAT_VERSION, FrozenMessage
from ..models import EmailAttempt, State, Status
from ..models.breaker import ALL_SENDERS, Cause
from ..storage import clock, contents, origin
from ..storage.databases import in_each
from ..text import describe
from ..transports.base import Transport
from ..transports.factory import make_transport
from ..transports.lookup import LookupClient, LookupFailed
from ..transports.switched_off import is_switched_off
from ..transports.types import Evidence, Handoff, Lookup, Verdict
from ..worker import breaker, limits, transport_state
from ..worker.limits import Lease
from ..worker.recording import retry_on_db_error
from ..worker.stopping import Stop

_LONGEST_REPLAY = timedelta(seconds=30)
_LONGEST_RATE_WAIT = 5
_FAILURES_IN_A_ROW = 3
_LEASE_SECONDS = 60
_MOST_PASSED_OVER = 100


def due(database: str, transport: str) -> QuerySet[EmailAttempt]:
    uncertain = origin.local(database).filter(state=State.UNCERTAIN, handoff_transport=transport)
    return uncertain.filter(check_at__lte=clock.now(), format_version__lte=FORMAT_VERSION).order_by(
        "check_at"
    )


def is_due(transport: str) -> bool:
    return any(in_each(lambda database: due(database, transport).exists()))


def can_ask_about(attempt: EmailAttempt, transport: str) -> bool:
    """Whether this uncertain mail can be looked up, or can still be replayed."""
    if (conf := get_conf().transports.get(transport)) is None:
        return False
    made = make_transport(conf)
    return made.provider.can_look_up or bool(_replay_envelope(attempt, made))


def inquire(
    conf: TransportConf,
    observe: Observer = lambda changes: None,
    seconds: float = math.inf,
    stop: Stop | None = None,
) -> bool:
    """Make the checks that are due. Returns whether it stopped only because its time was up."""
    if is_switched_off(conf) or not is_due(conf.name):
        return False
    with (
        nullcontext(stop) if stop else Stop() as stopping,
        closing(_ProviderChecks(conf, observe, seconds, stopping)) as checks,
    ):
        return any(in_each(checks.work_through))


def _replay_envelope(attempt: EmailAttempt, transport: Transport) -> tuple[str, ...] | None:
    envelope = provider_checks.replay_envelope(attempt, transport.account, transport.replay_window)
    return envelope if envelope and screening.may_replay(attempt) else None


class _ProviderChecks:
    def __init__(self, conf: TransportConf, observe: Observer, seconds: float, stop: Stop) -> None:
        self._conf, self._observe, self._stop = conf, observe, stop
        self._ends_at = time.monotonic() + seconds
        # One at a time for each transport, or together they would pass its rate limit.
        self._lease = Lease(conf.name, "inquire", seconds=_LEASE_SECONDS)
        self._transport = make_transport(conf)
        self._timeout = min(conf.timeout, _LONGEST_REPLAY)
        interval = self._transport.provider.lookup_interval
        self._client = LookupClient(interval, conf.timeout.total_seconds())
        self._failures = 0

    def close(self) -> None:
        self._transport.close()
        self._client.close()
        self._lease.release()

    def work_through(self, database: str) -> bool:
        """Returns whether it stopped only because its time was up."""
        mails = due(database, self._conf.name).filter(check_at__lte=clock.now())
        # Mail stays due if its replay must wait, as during a pause, or if someone has it locked.
        still_due: list[UUID] = []
        while len(still_due) < _MOST_PASSED_OVER and self._may_go_on():
            if (attempt := mails.exclude(pk__in=still_due).first()) is None:
                break
            if time.monotonic() > self._ends_at:
                return True
            if not self._check(attempt):
                still_due.append(attempt.pk)
        return False

    def _may_go_on(self) -> bool:
        if self._stop.is_asked or self._failures >= _FAILURES_IN_A_ROW:
            return False
        state = self._lease.take()
        return self._lease.is_held and not (state.ask_again_at and state.ask_again_at > clock.now())

    def _check(self, attempt: EmailAttempt) -> bool:
        """Returns whether anything was recorded. A look-up goes first, since it cannot send."""
        looks_up = self._transport.provider.can_look_up
        can_ask = looks_up or _replay_envelope(attempt, self._transport)
        if not can_ask or (message := contents.message_of(attempt)) is None:
            return self._write(provider_checks.stop_asking(attempt))
        if looks_up:
            attempt = self._look_up(attempt, message)
        envelope = _replay_envelope(attempt, self._transport)
        try:
            may_go = envelope and handoffs.is_still_valid(attempt)
        except Exception as error:
            log_failure(f"still_valid for {attempt.pk}", error)
            reason = "still_valid raised an error."
            return looks_up or self._write(provider_checks.put_off(attempt, reason))
        if envelope and may_go:
            return self._replay(attempt, message, envelope, counts=not looks_up) or looks_up
        return looks_up or self._write(provider_checks.stop_asking(attempt))

    def _replay(
        self,
        attempt: EmailAttempt,
        message: FrozenMessage,
        envelope: tuple[str, ...],
        *,
        counts: bool,
    ) -> bool:
        """False if it must wait: a replay can send, so pause, back-off and rate all apply."""
        if not self._wait_for_turn():
            return False
        assert self._transport.replay_window is not None
        assert attempt.claim_token is not None
        closes_at = provider_checks.replay_closes_at(attempt, self._transport.replay_window)
        began = time.monotonic()
        left = min(self._timeout, min(closes_at, attempt.expires_at) - clock.now())
        if not self._write(provider_checks.begin_replay(attempt, self._timeout)):
            return False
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
            counts=counts,
        )
        self._record(attempt, rule)
        return True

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

    def _look_up(self, attempt: EmailAttempt, message: FrozenMessage) -> EmailAttempt:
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
        found = [hit._replace(reply=self._transport.redact(str(hit.reply))) for hit in found]
        evidence.add_blocks(attempt, found)
        return self._record(
            attempt, partial(provider_checks.end_lookup, found=found, failure=failure)
        )

    def _count(self, *, failed: bool, wait: float | None) -> None:
        self._failures = self._failures + 1 if failed else 0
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
