"""What an SMTP reply proves.

Servers have endless ways to say that an account is suspended, so we list the other side: the
refusals that are known to be about one recipient or one message. Only those are final.
"""

import re
from collections.abc import Collection

from .smtp_wire import Garbled, Reply
from .types import Verdict
from .wording import blames_account, own_words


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

_SOMEONE = r"(user|recipient|mailbox|addressee|person)\b"
_NO_SUCH_USER = _words(
    rf"\b(unknown|no such|invalid) (local )?{_SOMEONE}|no mailbox here",
    rf"{_SOMEONE} (\S*address\S* )?(is )?(unknown|not found|does ?n.t exist)",
    r"unroute?able address|malformed address",
)
_TOO_LARGE = _words(r"too (long|large|big)", r"(message|mail) size", r"too much mail data")
_TOO_MANY_RECIPIENTS = _words(r"too many recipients", r"recipient count")
_THE_SENDER = _words(r"\bsender\b", r"(?-i:MAIL FROM)|\bfrom (address|domain)\b")
_A_LIMIT = _words(r"relay|throttl|too (many|much)|\blimit|quota")
_A_BAN = _words(r"account|suspend")
_GREYLISTING = _words(r"gr[ae]y.?list")

# How a proxy says that it passed the mail on, and heard nothing back.
_NEXT_HOP = _words(r"upstream|downstream|back.?end|next.hop|proxy|remote|relay (server|host)|\bMTA")
_NO_ANSWER = _words(r"time[d -]*out|deadline|disconnect|\bEOF\b|\bnot? (answer|re[sp])")
_CUT_OFF = _words(r"lost|closed|reset|drop|broke")
_A_CONNECTION = _words(r"connection|socket|pipe\b")
_NETWORK_STATUS = _words(r"\b[45]\.4\.([0127]|\d{3})\b(?!\.\d)")  # Exchange's have three digits
_ANOTHER_CAUSE = _words(
    r"client|incoming|input|idle|timeout exceeded",  # it is we who were silent
    r"^4\.7\.|denied|too many|\blimit|scan|\bDNS",
)
_NEXT_HOP_LOST = _words(
    r"queue file write error",  # Postfix, when its smtpd_proxy_filter does not answer
    r"lost (its |the )?connection|connection (was )?lost",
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
    if phase == "reply" and _lost_its_next_hop(reply):
        return Verdict.UNKNOWN
    if reply.code in _CLOSING_OR_NO_LOGIN:
        return Verdict.FAULT
    if reply.code == _TOO_MANY_AT_ONCE:
        return Verdict.BUSY
    blames_sender = _blames_sender(reply, sender, recipients)
    if reply.code < 500:
        return _not_now(reply, phase, blames_sender)
    if _is_too_large(reply):
        return Verdict.PERMANENT
    if blames_sender or blames_account(reply.text) or reply.text.startswith("4."):
        return Verdict.UNEXPLAINED
    if _is_bad_message(reply) or (len(recipients) == 1 and _is_bad_recipient(reply, phase)):
        return Verdict.PERMANENT
    return Verdict.UNEXPLAINED


def says_no_such_address(reply: str) -> bool:
    """For a stored reply, code and all. A mailbox that is full or disabled may recover."""
    code, _, text = reply.partition(" ")
    if not re.fullmatch(r"5\d\d", code):
        return False
    parsed = Reply(int(code), text)
    return _is_bad_recipient(parsed, "rcpt") and _status(parsed) not in _BAD_MAILBOX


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
        or bool(re.search(r"pipelin|synchroni[sz]", own_words(reply.text), re.IGNORECASE))
    )


def answers_an_envelope(reply: Reply) -> bool:
    """It says "sender OK" or "recipient OK", and so cannot be the reply to a final dot."""
    return reply.code < 300 and _status(reply) in ("1.0", "1.5")


def queue_id(reply: Reply) -> str:
    found = _QUEUE_ID.search(reply.text)
    return found[found.lastindex or 0] if found else ""


def _status(reply: Reply) -> str:
    return found[1] if (found := _STATUS.search(reply.text)) else ""


def _blames_sender(reply: Reply, sender: str, recipients: Collection[str]) -> bool:
    """Servers keep their objections to the sender until RCPT, and in any language name it first."""

    def names(*addresses: str) -> set[str]:
        return {name.lower() for a in addresses for name in (a, a.rpartition("@")[2])}

    if _status(reply) in _BAD_SENDER or _THE_SENDER.search(own_words(reply.text)):
        return True
    theirs = names(*recipients)
    known = theirs | names(sender)
    named = [word for word in re.findall(r"\w[\w.@+=-]*\w", reply.text.lower()) if word in known]
    return bool(named) and named[0] not in theirs


def _not_now(reply: Reply, phase: str, blames_sender: bool) -> Verdict:
    if phase == "mail":  # it names no recipient, so "not now" is about the account or the sender
        return Verdict.UNEXPLAINED if blames_sender else Verdict.FAULT
    if phase != "rcpt":
        return Verdict.UNEXPLAINED
    words = own_words(reply.text)
    if _GREYLISTING.search(words) or _status(reply) in _BAD_MAILBOX:
        return Verdict.TEMPORARY
    # Postfix's default answer to a client that has not logged in is "454 Relay access denied".
    is_about_us = (
        blames_sender or reply.code == 454 or _A_LIMIT.search(words) or blames_account(words)
    )
    return Verdict.UNEXPLAINED if is_about_us else Verdict.TEMPORARY


def _is_too_large(reply: Reply) -> bool:
    status = _status(reply)
    has_code = _BAD_MESSAGE.fullmatch(status) if status else reply.code == 552
    return bool(has_code and _TOO_LARGE.search(own_words(reply.text)))


def _is_bad_message(reply: Reply) -> bool:
    return bool(_BAD_MESSAGE.fullmatch(_status(reply)) and not _A_BAN.search(own_words(reply.text)))


def _is_bad_recipient(reply: Reply, phase: str) -> bool:
    status = _status(reply)
    if phase != "rcpt":
        return phase != "mail" and status in _BAD_DESTINATION
    if status:
        return status in _BAD_DESTINATION | _BAD_MAILBOX
    return bool(_NO_SUCH_USER.search(own_words(reply.text)))


def _lost_its_next_hop(reply: Reply) -> bool:
    """A proxy passed the mail on and got no answer, so its refusal proves nothing."""
    words = own_words(reply.text)
    no_answer, cut_off = _NO_ANSWER.search(words), _CUT_OFF.search(words)
    if _NEXT_HOP_LOST.search(words):
        return True
    if words.startswith("5.7."):  # a decision, as in "dropped: the remote host is listed"
        return False
    if _NEXT_HOP.search(words) and (no_answer or cut_off):
        return True
    if _ANOTHER_CAUSE.search(words) or blames_account(words):
        return False
    if _NETWORK_STATUS.search(words):
        return True
    # A proxy may just quote its socket's error. A 421 speaks of our own connection.
    return reply.code != 421 and bool(no_answer or (cut_off and _A_CONNECTION.search(words)))
