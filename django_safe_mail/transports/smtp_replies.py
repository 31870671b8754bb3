"""What an SMTP reply proves.

Servers have endless ways to say that an account is suspended, so we list the other side: the
refusals that are known to be about one recipient or one message. Only those are final.
"""

import re
from collections.abc import Collection

from ..text import without_addresses
from .smtp_wire import Garbled, Reply
from .types import Verdict


def _words(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


_CLOSING_OR_NO_LOGIN = (421, 530, 535)
_TOO_MANY_AT_ONCE = 432

# Enhanced status codes (RFC 3463), without their first digit. qmail puts them after a "#".
_STATUS = re.compile(r"(?:^|#)[245]\.(\d{1,3}\.\d{1,3})\b")
_BAD_DESTINATION = {"1.1", "1.2", "1.3", "1.6", "1.10"}
_BAD_MAILBOX = {"2.1", "2.2"}  # after the dot, Microsoft 365 says this of the sender's own
_BAD_MESSAGE = re.compile(r"2\.3|3\.4|6\.\d+")
_BAD_SENDER = {"1.7", "1.8"}
_BAD_CONNECTION = {"4.0", "4.1", "4.2"}

_NO_SUCH_USER = _words(
    r"(unknown|no such|invalid) (local )?(user|recipient|mailbox)",
    r"(user|recipient|mailbox) (is )?(unknown|not found|does not exist)",
    r"unroute?able address|malformed address",
)
_TOO_LARGE = _words(r"too (long|large|big)", r"message size")
_TOO_MANY_RECIPIENTS = _words(r"too many recipients", r"recipient count")
_THE_SENDER = _words(r"\bsender\b", r"\b(mail from|from address)\b")
_THE_ACCOUNT = _words(r"relay|throttl|too many|\blimit|quota|authenticat")
_GREYLISTING = _words(r"gr[ae]y.?list")
_OUR_SILENCE = _words(r"client|timeout exceeded")
_NEXT_HOP = _words(r"upstream|downstream|back.?end|next.hop|proxy|remote|relay (server|host)|\bMTA")
_SILENCE = _words(r"lost|time[d -]*out|closed|reset|drop|disconnect|broke|\bnot? (answer|re[sp])")
_NEXT_HOP_LOST = _words(
    r"queue file write error",  # Postfix, when its smtpd_proxy_filter does not answer
    r"lost connection|connection (was )?lost",
)
_QUEUE_ID = _words(
    r"(?:queued as |(?<!\S)id=|\[InternalId=)<?([\w.@=+-]+)",
    r"^(?:2\.\d\.\d )?(?:ok:? )?([\w-]{16,})$",  # SES, Resend
    r"(\S+) - gsmtp$",
    r"^2\.0\.0 (\w+) Message accepted",  # Sendmail
)


def judge(reply: Reply, phase: str, sender: str, recipients: Collection[str]) -> Verdict:
    """For a reply other than the one we hoped for. `recipients` are those it answers for."""
    if reply.code < 400:
        raise Garbled(f"unexpected reply: {reply}")
    status, words = _status(reply), without_addresses(reply.text)
    if phase == "reply" and _lost_its_next_hop(status, words):
        return Verdict.UNKNOWN
    if reply.code in _CLOSING_OR_NO_LOGIN:
        return Verdict.FAULT
    if reply.code == _TOO_MANY_AT_ONCE:
        return Verdict.BUSY
    # Postfix keeps its objections to the sender until RCPT, and then names the address.
    names_sender = sender not in recipients and f"<{sender}>:" in reply.text
    blames_sender = names_sender or status in _BAD_SENDER or bool(_THE_SENDER.search(words))
    if reply.code < 500:
        return _not_now(reply, phase, blames_sender)
    is_about_recipient = phase != "mail" and len(recipients) == 1 and not blames_sender
    if _is_bad_message(reply) or (is_about_recipient and _is_bad_recipient(reply, phase)):
        return Verdict.PERMANENT
    return Verdict.UNEXPLAINED


def is_recipient_limit(reply: Reply) -> bool:
    return _status(reply) == "5.3" or bool(_TOO_MANY_RECIPIENTS.search(reply.text))


def may_be_recipient_limit(reply: Reply) -> bool:
    """At RCPT, once others were accepted. RFC 5321, 4.5.3.1.10, has 452 for it in any words."""
    return is_recipient_limit(reply) or (reply.code == 452 and _status(reply) not in _BAD_MAILBOX)


def is_protocol_error(reply: Reply) -> bool:
    """The server did not expect the command, as when it cannot take several at once."""
    return (
        reply.code in (500, 502, 503)
        or _status(reply) == "5.1"
        or bool(re.search(r"pipelin|synchroni[sz]", without_addresses(reply.text), re.IGNORECASE))
    )


def answers_an_envelope(reply: Reply) -> bool:
    """It says "sender OK" or "recipient OK", and so cannot be the reply to a final dot."""
    return reply.code < 300 and _status(reply) in ("1.0", "1.5")


def queue_id(reply: Reply) -> str:
    found = _QUEUE_ID.search(reply.text)
    return found[found.lastindex or 0] if found else ""


def _status(reply: Reply) -> str:
    return found[1] if (found := _STATUS.search(reply.text)) else ""


def _not_now(reply: Reply, phase: str, blames_sender: bool) -> Verdict:
    if phase == "mail":  # it names no recipient, so "not now" is about the account or the sender
        return Verdict.UNEXPLAINED if blames_sender else Verdict.FAULT
    if phase != "rcpt":
        return Verdict.UNEXPLAINED
    words = without_addresses(reply.text)
    if _GREYLISTING.search(words) or _status(reply) in _BAD_MAILBOX:
        return Verdict.TEMPORARY
    # Postfix's default answer to a client that has not logged in is "454 Relay access denied".
    is_about_us = blames_sender or reply.code == 454 or _THE_ACCOUNT.search(words)
    return Verdict.UNEXPLAINED if is_about_us else Verdict.TEMPORARY


def _is_bad_message(reply: Reply) -> bool:
    if status := _status(reply):
        return bool(_BAD_MESSAGE.fullmatch(status))
    return reply.code == 552 and bool(_TOO_LARGE.search(reply.text))


def _is_bad_recipient(reply: Reply, phase: str) -> bool:
    if status := _status(reply):
        return status in _BAD_DESTINATION or (phase == "rcpt" and status in _BAD_MAILBOX)
    return phase == "rcpt" and bool(_NO_SUCH_USER.search(without_addresses(reply.text)))


def _lost_its_next_hop(status: str, words: str) -> bool:
    """A proxy passed the mail on and got no answer, so its refusal proves nothing."""
    if _NEXT_HOP_LOST.search(words) or (_NEXT_HOP.search(words) and _SILENCE.search(words)):
        return True
    return status in _BAD_CONNECTION and not _OUR_SILENCE.search(words)
