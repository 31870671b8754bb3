"""An SMTP server that keeps a transaction's state, and whose every reply a test can replace."""

from dataclasses import dataclass, field

from django_safe_mail.testing import Arrival

from .raw_smtp import RawSmtpServer

HANG_UP, SILENCE = object(), ""
_USUAL = {"ehlo": "250-stateful\r\n250 PIPELINING", "data": "354 go on", "quit": "221 bye"}


@dataclass
class Session:
    step: str = ""
    """The command to answer, or "dot"."""
    address: str = ""
    recipients: list[str] = field(default_factory=list)
    has_sender: bool = False
    mails: int = 0
    """How many dots came before on this connection."""
    has_more: bool = False
    """Whether the client has sent more without waiting for this reply."""


class StatefulSmtpServer(RawSmtpServer):
    """`rule` gets the session, and returns a reply in place of the usual one, or None.

    The server acts on the first digit of its reply. It takes the mail if it says nothing.
    """

    def __init__(self, rule=lambda session: None):
        super().__init__()
        self.rule, self.chained, self.unfinished = rule, 0, []

    def _converse(self, connection, reader):
        connection.sendall(b"220 stateful\r\n")
        session, unread, content = Session(), b"", None
        while received := connection.recv(65536):
            *lines, unread = (unread + received).split(b"\r\n")
            for left, line in zip(range(len(lines) - 1, -1, -1), lines, strict=True):
                if content is not None and line != b".":
                    content += line + b"\r\n"
                    continue
                session.step = line[:4].decode().lower() if content is None else "dot"
                session.address = line.decode().partition("<")[2].partition(">")[0]
                session.has_more = bool(left)
                self.commands.append(session.step)
                if (reply := self.rule(session)) is HANG_UP:
                    return
                reply = _usual(session) if reply is None else reply
                content = self._act(session, reply, content)
                connection.sendall(f"{reply}\r\n".encode() if reply else b"")
                if reply.startswith(("421", "221")):
                    return
        if content is not None:
            self.unfinished.append(content)

    def _act(self, session, reply, content):
        """Returns the content so far, if the server now reads content."""
        agrees = reply[:1] not in ("4", "5")
        if session.step == "rcpt" and agrees:
            session.recipients.append(session.address)
        elif session.step == "dot":
            self.chained += session.has_more
            session.mails += 1
            if agrees:
                self.inbox.append(Arrival("", session.recipients, content))
        if session.step in ("mail", "rset", "dot"):
            session.recipients, session.has_sender = [], session.step == "mail" and agrees
        return b"" if session.step == "data" and reply.startswith("354") else None


def _usual(session):
    if session.step == "rcpt" and not session.has_sender:
        return "503 need MAIL"
    if session.step == "data" and not session.recipients:
        return "554 no valid recipients"
    if session.step == "dot":
        return f"250 queued as {session.recipients[0]}"
    return _USUAL.get(session.step, "250 ok")
