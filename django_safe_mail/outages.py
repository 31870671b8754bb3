"""What the log says when an outage begins and ends. The sweep's alerts report one that lasts."""

import logging

from .logs import logger
from .models.breaker import ALL_SENDERS, Breaker, Cause
from .text import reply_code

DEFERRALS_IN_A_ROW = 3


def log_hold_changes(transport: str, before: dict[str, Breaker], after: dict[str, Breaker]) -> None:
    """Called once for each write of a transport's breakers, by the worker that made it."""
    were, are = _troubled(before), _troubled(after)
    for sender in are.keys() - were.keys():
        # Refusals that spread from one sender to all, or follow a fault, are still one outage.
        has_spread = sender == ALL_SENDERS and are[sender].cause == Cause.REFUSALS
        if ALL_SENDERS in were or (were and has_spread):
            continue
        who = "The transport" if sender == ALL_SENDERS else "A sender on the transport"
        phase, code = are[sender].phase, reply_code(are[sender].reply)
        facts = {"transport": transport, "event": "failing", "phase": phase, "code": code}
        text = "%s %r is failing: phase=%s code=%s"
        logger.warning(text, who, transport, phase, code or "none", extra={"safe_mail": facts})
    if ended := [b for sender, b in were.items() if sender not in after or (b.holds and not are)]:
        # Mail that goes after one odd refusal is no news.
        was_outage = any(b.holds or b.tries >= DEFERRALS_IN_A_ROW for b in ended)
        level = logging.WARNING if was_outage else logging.INFO
        extra = {"safe_mail": {"transport": transport, "event": "recovered"}}
        logger.log(
            level, "The transport %r has recovered, and sends again.", transport, extra=extra
        )


def _troubled(breakers: dict[str, Breaker]) -> dict[str, Breaker]:
    """The senders that are refused in unknown words, and the transport if it fails as a whole."""
    found = {s: b for s, b in breakers.items() if b.holds or (b.strikes and s != ALL_SENDERS)}
    whole = breakers.get(ALL_SENDERS)
    if not found and whole and whole.tries >= DEFERRALS_IN_A_ROW and _is_deferral(whole.reply):
        return {ALL_SENDERS: whole}
    return found


def _is_deferral(reply: str) -> bool:
    return reply.startswith("4")  # SMTP's 4xx; an API's reply begins with "HTTP"
