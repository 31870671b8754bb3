"""SMTP by phase, on the connection that Django's own backend opens."""

import re
import socket
import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from typing import Any
from weakref import WeakKeyDictionary

from ..conf import TransportConf
from ..text import describe, without_addresses
from .base import Transport
from .deadline import Stopwatch, time_left
from .providers import Provider
from .smtp_headers import stamp
from .smtp_wire import Garbled, Reply, Wire, wire_class
from .types import Answer, Handoff, Outcome, Verdict

_CONNECT_TIMEOUT = 30
_QUIT_TIMEOUT = 1
_PIPELINE_DEPTH = 100  # deeper, and both sides could block on writing
_ONE_WRITE = 64 * 1024
_QUEUE_ID = re.compile(r"(?:queued as|\bid=|^ok:?(?= \S{16,}$)) ?<?([\w.@=+-]+)", re.IGNORECASE)
_NEEDS_LOGIN = re.compile(
    r"\brelay(ing)? (access )?(is )?(denied|not (permitted|allowed)|prohibited)"
    r"|\b(unable|not permitted|not allowed) to relay|credentials for relay"
    r"|must authenticate|authentication (is )?required",
    re.IGNORECASE,
)
_OVER_QUOTA = re.compile(
    r"\b[45]\.4\.5\b|throttl|\b(daily|hourly|sending)\b.{0,30}\b(quota|limit|rate)\b", re.IGNORECASE
)

_tls_contexts: WeakKeyDictionary[TransportConf, ssl.SSLContext] = WeakKeyDictionary()
_tls_lock = threading.Lock()


class SmtpTransport(Transport):
    has_envelope = True

    def __init__(self, conf: TransportConf, backend: Any, provider: Provider) -> None:
        super().__init__(conf, backend, provider)
        self._wire_class = wire_class(backend.connection_class)
        self._patience = min(float(backend.timeout or _CONNECT_TIMEOUT), _CONNECT_TIMEOUT)
        self._wire: Wire | None = None
        self._connect_time = 0.0
        backend.__class__ = _with_settable_connection_class(backend.__class__)

    @property
    def replay_window(self) -> float | None:
        return self.provider.replay_window if self.provider.replays_over_smtp else None

    def _connect(self, deadline: float) -> None:
        if self._wire:
            return
        began = time.monotonic()
        if self.backend.use_tls or self.backend.use_ssl:
            with _tls_lock:  # loading the certificate store costs more than a mail does
                context = _tls_contexts.get(self.conf) or self.backend.ssl_context
                vars(self.backend)["ssl_context"] = _tls_contexts[self.conf] = context
        self.backend.timeout = min(self._patience, time_left(deadline))
        self.backend.connection_class = partial(self._dial, deadline)
        self.backend.open()
        wire = self.backend.connection
        wire.ehlo_or_helo_if_needed()
        wire.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._connect_time = round(time.monotonic() - began, 4)

    def _dial(self, deadline: float, *args: Any, **kwargs: Any) -> Wire:
        self._wire = self._wire_class(*args, deadline=deadline, **kwargs)
        return self._wire

    def close(self) -> None:
        wire, self._wire = self._wire, None
        if wire:
            wire.deadline = time.monotonic() + _QUIT_TIMEOUT
        super().close()
        if wire:
            wire.close()

    def _send(self, handoff: Handoff) -> Outcome:
        raw = stamp(handoff.message.raw, self.provider.smtp_headers(handoff))
        was_open = self._wire is not None
        outcome = self._converse(handoff, raw)
        # A connection that sat idle, or has had its share of mails, is no fault of the server.
        dropped = outcome.verdict is Verdict.FAULT and outcome.phase != "reply"
        if was_open and dropped and time.monotonic() < handoff.deadline:
            self.close()
            outcome = self._converse(handoff, raw)
        return outcome

    def _converse(self, handoff: Handoff, raw: bytes) -> Outcome:
        if fault := self.connect(handoff.deadline):
            return fault
        assert self._wire is not None
        conversation = _Conversation(self._wire, handoff, raw)
        outcome = conversation.run()
        outcome.timings["connect"], self._connect_time = self._connect_time, 0.0
        if not conversation.can_go_on:
            self._wire.close()  # without QUIT, which the server might read as part of the message
            self.close()
        return outcome


@cache
def _with_settable_connection_class(backend_class: type) -> type:
    members = {"connection_class": None, "__module__": backend_class.__module__}
    return type(backend_class.__name__, (backend_class,), members)


class _Conversation:
    """One mail transaction, from MAIL to the reply that follows the final dot."""

    def __init__(self, wire: Wire, handoff: Handoff, raw: bytes) -> None:
        self.wire, self.handoff, self.raw = wire, handoff, raw
        self.phase = "mail"
        self.dot_written = False
        self.can_go_on = False
        self.refusals: dict[str, Answer] = {}
        self.watch = Stopwatch()
        wire.deadline = handoff.deadline

    def run(self) -> Outcome:
        tls = isinstance(self.wire.sock, ssl.SSLSocket)
        try:
            answer = self._offer() or self._upload() or self._await_reply()
        except OSError as error:
            answer = Answer(Verdict.UNKNOWN if self.dot_written else Verdict.FAULT, describe(error))
        self.watch.lap("reply" if self.dot_written else "upload")
        return Outcome(
            *(answer.verdict, self.phase, answer.reply, answer.provider_id),
            answers=self.refusals,
            timings=self.watch.timings,
            tls=tls,
        )

    def _offer(self) -> Answer | None:
        """MAIL, RCPT and DATA. Returns the refusal, unless the server now awaits the content."""
        recipients = self.handoff.recipients
        size = f" SIZE={len(self.raw)}" if self.wire.has_extn("size") else ""
        commands = [f"MAIL FROM:<{self.handoff.message.fields.sender}>{size}"]
        commands += [*(f"RCPT TO:<{address}>" for address in recipients), "DATA"]
        replies = self._ask(commands)

        if (reply := next(replies)).code != 250:
            return _refusal(reply, self.phase)
        self.phase = "rcpt"
        for address in recipients:
            if (reply := next(replies)).code == 421:
                return _refusal(reply, self.phase)
            if reply.code not in (250, 251):
                self.refusals[address] = _refusal(reply, self.phase)
        if len(self.refusals) == len(recipients):
            if not self.wire.has_extn("pipelining") or _is_refused(replies):
                self._reset()
            return self._refusal_of_all()
        self.phase = "data"
        if (reply := next(replies)).code != 354:
            return _refusal(reply, self.phase)
        if self.wire.unread:
            raise Garbled("the server sent more replies than it was asked for")
        return None

    def _ask(self, commands: list[str]) -> Iterator[Reply]:
        depth = _PIPELINE_DEPTH if self.wire.has_extn("pipelining") else 1
        for start in range(0, len(commands), depth):
            group = commands[start : start + depth]
            self.wire.write(("\r\n".join(group) + "\r\n").encode())
            for _ in group:
                yield self.wire.read_reply()

    def _refusal_of_all(self) -> Answer:
        first = next(iter(self.refusals.values()))
        if all(_NEEDS_LOGIN.search(answer.reply) for answer in self.refusals.values()):
            self.refusals = {}
            return Answer(Verdict.FAULT, first.reply)  # as with a missing password
        return first

    def _reset(self) -> None:
        with suppress(OSError):
            self.wire.write(b"RSET\r\n")
            self.can_go_on = self.wire.read_reply().code == 250

    def _upload(self) -> Answer | None:
        self.phase = "upload"
        content = self.raw.replace(b"\n.", b"\n..")
        last = b".\r\n" if content.endswith(b"\r\n") else b"\r\n.\r\n"
        if len(content) <= _ONE_WRITE:
            last = content + last
        else:
            try:
                self.wire.write(content)
            except (ConnectionError, ssl.SSLError):
                return _refusal(self.wire.read_reply(), self.phase)  # it may have said why
        time_left(self.handoff.deadline)  # a worker that was frozen must send nothing
        self.dot_written = True
        self.phase = "reply"
        self.wire.write(last)
        self.watch.lap("upload")
        return None

    def _await_reply(self) -> Answer:
        reply = self.wire.read_reply()
        if reply.code in (250, 251):
            queue_id = _QUEUE_ID.search(reply.text)
            answer = Answer(Verdict.ACCEPTED, str(reply), queue_id[1] if queue_id else "")
        else:
            answer = _refusal(reply, self.phase)
        self.can_go_on = answer.verdict is not Verdict.FAULT and not self.wire.unread
        return answer


def _is_refused(replies: Iterator[Reply]) -> bool:
    with suppress(OSError):
        return next(replies).code >= 400
    return False


def _refusal(reply: Reply, phase: str) -> Answer:
    if reply.code < 400:
        raise Garbled(f"unexpected reply: {reply}")
    temporary = reply.code < 500
    # MAIL names only us, so "not now" there is about our account and not about this message.
    if reply.code in (421, 530, 535) or (phase == "mail" and temporary):
        return Answer(Verdict.FAULT, str(reply))
    if _OVER_QUOTA.search(without_addresses(reply.text)):
        return Answer(Verdict.FAULT, str(reply))
    if reply.code == 552 and re.search(r"5\.5\.3|too many recipients", reply.text, re.IGNORECASE):
        temporary = True  # RFC 5321, 4.5.3.1.10
    return Answer(Verdict.TEMPORARY if temporary else Verdict.PERMANENT, str(reply))
