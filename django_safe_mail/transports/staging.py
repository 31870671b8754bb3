"""`ALLOW_ONLY` and `REDIRECT_TO`, applied to every hand-off.

Queued mail has been screened by then, so its envelope passes. Alerts, error reports and replays
have not, and any message may name further recipients in its headers or in `esp_extra`.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from ..conf import get_conf
from ..exceptions import DeliveryRefused
from ..message.addresses import canonical, envelope_address
from ..message.credentials import carries_credential
from ..message.readdress import allowed_only, readdress
from ..message.thaw import ThawedMessage
from .types import Answer, Handoff, Outcome, Verdict

_NOBODY_LEFT = "The staging guard allows none of the recipients that the backend chose."


@dataclass(frozen=True)
class Guard:
    allow_only: tuple[str, ...]
    redirect_to: str

    def allows(self, address: str) -> bool:
        spelled = canonical(address)
        if self.redirect_to and spelled == self.redirect_to.lower():
            return True
        return any(_compile(pattern).fullmatch(spelled) for pattern in self.allow_only)

    def reason(self, *, sensitive: bool) -> str:
        if not self.redirect_to:
            return "Left out by the staging guard: the address is not in ALLOW_ONLY."
        if sensitive:
            return "Left out by the staging guard, which never redirects sensitive mail."
        return f"Left out by the staging guard, and redirected to {self.redirect_to}."


def current_guard() -> Guard | None:
    conf = get_conf()
    if conf.allow_only is None and not conf.redirect_to:
        return None
    patterns = tuple(filter(None, conf.allow_only or ()))
    return Guard(patterns, conf.redirect_to and envelope_address(conf.redirect_to))


@lru_cache(maxsize=1024)
def _compile(pattern: str) -> re.Pattern[str]:
    """Only `*` is special. A domain alone stands for everyone at it."""
    local, _, domain = canonical(pattern).rpartition("@")
    return re.compile(re.escape(f"{local or '*'}@{domain}").replace(r"\*", ".*"))


def guarded(send: Callable[[Handoff], Outcome], handoff: Handoff) -> Outcome:
    if (guard := current_guard()) is None:
        return send(handoff)
    try:
        guarded_handoff, reason = _restrict(handoff, guard)
    except Exception as error:  # the caller would take it for doubt, and nothing has been sent
        reply = f"The staging guard cannot read the message: {type(error).__name__}"
        return Outcome(Verdict.PERMANENT, "start", reply)
    left_out = set(handoff.recipients) - set(guarded_handoff.recipients)
    if left_out and handoff.is_replay:  # another payload under the same key would prove nothing
        return Outcome(Verdict.PERMANENT, "start", "The staging guard does not allow this replay.")
    if not guarded_handoff.recipients:
        return Outcome(Verdict.PERMANENT, "start", reason)
    outcome = send(guarded_handoff)
    outcome.answers |= dict.fromkeys(left_out, Answer(Verdict.PERMANENT, reason))
    return outcome


def guarded_payload(build: Callable[[Any, dict[str, Any]], Any]) -> Callable[..., Any]:
    """Anymail's `SEND_DEFAULTS` and `pre_send` receivers add recipients after `guarded`."""

    def build_guarded(message: Any, defaults: dict[str, Any]) -> Any:
        if guard := current_guard():
            defaults = defaults | allowed_only(defaults, guard.allows)
            for name, value in allowed_only(vars(message), guard.allows).items():
                setattr(message, name, value)
            if not message.recipients():
                raise DeliveryRefused(_NOBODY_LEFT)
        return build(message, defaults)

    return build_guarded


def guarded_envelope(addresses: tuple[str, ...], *, is_first: bool) -> tuple[str, ...]:
    """For the envelope that a subclass of the SMTP backend chose, after `guarded`."""
    if not addresses or (guard := current_guard()) is None:
        return addresses
    if not (allowed := tuple(filter(guard.allows, addresses))) and is_first:
        raise DeliveryRefused(_NOBODY_LEFT)
    return allowed


def _restrict(handoff: Handoff, guard: Guard) -> tuple[Handoff, str]:
    """The hand-off that may take place, and the reason for those who are not in it."""
    fields, stand_in = handoff.message.fields, guard.redirect_to
    # A row that an older release queued may hold a reset link without being marked sensitive.
    sensitive = bool(stand_in) and (
        handoff.sensitive or carries_credential(ThawedMessage(handoff.message), fields.extras)
    )
    envelope = {a.lower(): a for a in handoff.recipients if guard.allows(a)}
    if sensitive and stand_in.lower() not in map(str.lower, fields.recipients):
        envelope.pop(stand_in.lower(), None)
    elif stand_in and not sensitive and len(envelope) < len(handoff.recipients):
        envelope.setdefault(stand_in.lower(), stand_in)
    is_redirected = not sensitive and stand_in.lower() in envelope
    message = readdress(handoff.message, guard.allows, stand_in if is_redirected else "")
    recipients = tuple(envelope.values())
    restricted = replace(handoff, message=message, recipients=recipients, next_envelope=None)
    return restricted, guard.reason(sensitive=sensitive)
