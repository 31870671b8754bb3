"""The next mail's envelope, sent in one group with this mail's final dot (RFC 2920, 3.1).

Four replies then come back: the dot's, and those to MAIL, RCPT and DATA. Only their order tells
them apart, so a server that leaves one out could get a reply credited to the wrong mail.
"""

import smtplib
from itertools import pairwise

from .smtp_replies import answers_an_envelope
from .smtp_wire import Garbled, Reply, Wire

SLOW = 2
"""Seconds. Postfix keeps back one mail's 250 while it checks the next one's recipient."""

_SAME_GROUP = 0.1  # seconds within which replies that were written together have all arrived
_COMMANDS = 3


def check_alignment(wire: Wire, reply: Reply) -> None:
    """Raises Garbled if the replies behind `reply` show that it is not the dot's."""
    later, error = wire.peek(_COMMANDS, _SAME_GROUP)
    if reply.code >= 400 or (len(later) == _COMMANDS - 1 and later[-1].code >= 400):
        # A refusal may be one step early, and to credit MAIL's to the dot would send a mail twice.
        later, error = wire.peek(_COMMANDS, SLOW)
    is_one_short = len(later) == _COMMANDS - 1 and (
        later[-1].code == 354 or (later[-1].code >= 400 and isinstance(error, TimeoutError))
    )
    # DATA never gets a 2xx, so there was a reply too many, and it may be the refusal.
    is_one_over = len(later) == _COMMANDS and later[-1].code < 300 and reply.code >= 400
    if is_one_short or is_one_over or answers_an_envelope(reply):
        raise Garbled(f"the replies are out of step with the commands: {reply}")


def await_envelope(wire: Wire) -> None:
    """Raises unless the envelope that was sent ahead has its replies, and nothing came after."""
    replies, error = wire.peek(_COMMANDS, SLOW)
    if error:
        raise error
    if any(reply.code >= 400 and after.code < 400 for reply, after in pairwise(replies)):
        raise Garbled("the server went on after a refusal")
    if replies[-1].code == 354 and wire.has_incoming():
        raise smtplib.SMTPServerDisconnected("the server stopped waiting for the content")
