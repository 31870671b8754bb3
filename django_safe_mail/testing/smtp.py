import asyncio
import threading
import warnings
from typing import Any
from weakref import WeakSet

from .script import Arrival, ScriptedServer

# aiosmtpd imports `typing.ByteString`, which would stop a project that makes warnings errors.
with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
    from aiosmtpd.smtp import SMTP


class _Session(SMTP):
    line_length_limit = 2**20
    is_spent = False
    """The client is about to hang up, so an envelope that it has sent ahead must use no act."""


class FlakySmtpServer(ScriptedServer):
    """An SMTP server. Other arguments, such as `tls_context`, go to aiosmtpd's `SMTP` class."""

    def __init__(self, *, port: int = 0, pipelining: bool = True, **smtp_options: Any) -> None:
        super().__init__()
        self.port = port
        self._pipelining = pipelining
        self._smtp_options: dict[str, Any] = {
            "hostname": "flaky.test",
            "data_size_limit": None,
            **smtp_options,
        }
        self._sessions: WeakSet[SMTP] = WeakSet()
        self._thread: threading.Thread | None = None

    def transport(self) -> dict[str, Any]:
        options = {"host": "127.0.0.1", "port": self.port, "username": "", "password": ""}
        return {"OPTIONS": options | {"use_tls": False, "use_ssl": False}}

    def start(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        listening = self._loop.create_server(self._new_session, "127.0.0.1", self.port)
        self._server = asyncio.run_coroutine_threadsafe(listening, self._loop).result()
        self.port = self._server.sockets[0].getsockname()[1]

    def stop(self) -> None:
        if self._thread:
            asyncio.run_coroutine_threadsafe(self._shut_down(), self._loop).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()
            self._thread = None

    def _new_session(self) -> SMTP:
        session = _Session(self, loop=self._loop, **self._smtp_options)
        self._sessions.add(session)
        return session

    async def _shut_down(self) -> None:
        # Closed only at the end: asyncio leaks a connection that it accepts as it closes.
        self._loop.remove_reader(self._server.sockets[0])
        while others := asyncio.all_tasks() - {asyncio.current_task()}:
            for session in self._sessions:
                if session.transport:
                    session.transport.abort()  # type: ignore[attr-defined]
            await asyncio.wait(others, timeout=0.01)
        self._server.close()

    # aiosmtpd calls the methods below.

    async def handle_EHLO(
        self, smtp: SMTP, session: Any, envelope: Any, name: str, replies: list[str]
    ) -> list[str]:
        session.host_name = name
        return [*replies[:-1], *["250-PIPELINING"] * self._pipelining, replies[-1]]

    async def handle_RCPT(
        self, smtp: _Session, session: Any, envelope: Any, address: str, options: list[str]
    ) -> str:
        if smtp.is_spent:
            return "421 4.3.0 Closing"
        act = self.next_act(address)
        if act == "refuse":
            return f"550 5.1.1 <{address}>: no such user"
        if act == "defer":
            return "450 4.2.0 Greylisted, try again later"
        if act != "accept":
            envelope.act = act
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, smtp: Any, session: Any, envelope: Any) -> str:
        act = getattr(envelope, "act", "accept")
        smtp.is_spent = act != "accept"
        if act == "refuse_account":
            return "554 Sending is suspended for this account"
        if act != "drop":
            self.inbox.append(Arrival(envelope.mail_from, envelope.rcpt_tos, envelope.content))
        if act in ("drop", "accept_then_close"):
            smtp.transport.abort()
        if act in ("drop", "accept_then_close", "accept_then_time_out"):
            await asyncio.Event().wait()  # aiosmtpd cancels this when the connection ends
        if act == "accept_then_garble":
            return "<html>Bad gateway</html>"
        return f"250 2.0.0 Ok: queued as Q{len(self.inbox)}"
