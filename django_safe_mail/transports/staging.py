"""`ALLOW_ONLY` and `REDIRECT_TO`, applied to every hand-off.

Queued mail has been screened by then, so its envelope passes. Alerts, error reports and replays
have not, and any message may name further recipients in its headers or in `esp_extra`.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

from ..conf import get_conf
from ..message.addresses import canonical, envelope_address
from ..message.readdress import readdress
from .types import Answer, Handoff, Outcome, Verdict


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
    envelope = [address for address in handoff.recipients if guard.allows(address)]
    left_out = [address for address in handoff.recipients if not guard.allows(address)]
    if left_out and handoff.is_replay:  # another payload under the same key would prove nothing
        return Outcome(Verdict.PERMANENT, "start", "The staging guard does not allow this replay.")

    stand_in = "" if handoff.sensitive else guard.redirect_to
    if stand_in.lower() not in map(str.lower, envelope):
        stand_in = stand_in if left_out else ""
        envelope += filter(None, [stand_in])
    reason = guard.reason(sensitive=handoff.sensitive)
    if not envelope:
        return Outcome(Verdict.PERMANENT, "start", reason)
    try:
        message = readdress(handoff.message, guard.allows, stand_in)
    except Exception as error:  # the caller would take it for doubt, and nothing has been sent
        reply = f"The staging guard cannot read the message: {type(error).__name__}"
        return Outcome(Verdict.PERMANENT, "start", reply)
    outcome = send(
        replace(handoff, message=message, recipients=tuple(envelope), next_envelope=None)
    )
    outcome.answers |= dict.fromkeys(left_out, Answer(Verdict.PERMANENT, reason))
    return outcome
