"""What the transports can do for a mail right now."""

from functools import cache
from typing import NamedTuple

from ..conf import get_conf
from ..lifecycle.provider_checks import replay_envelope
from ..logs import log_failure
from ..models import EmailAttempt
from ..models.breaker import Breaker
from ..transports.base import Transport
from ..transports.factory import make_transport
from ..worker import transport_state


class WayOut(NamedTuple):
    transport: str
    """The one that would send it, or nothing if each is paused or on hold."""
    hold: Breaker | None
    """What keeps its own transport from sending it."""
    is_paused: bool


class Routes:
    """It reads each transport once, so make one for each request."""

    def __init__(self) -> None:
        self._state, self._transport = cache(transport_state.read), cache(_set_up)

    def way_out(self, mail: EmailAttempt) -> WayOut:
        own = self._state(mail.transport)
        routes = get_conf().routes(mail.transport)
        for route in routes[:1] if mail.needs_own_transport else routes:
            state = self._state(route.name)
            if state.paused:
                break
            if not state.hold_on(mail.sender):
                return WayOut(route.name, own.hold_on(mail.sender), False)
        return WayOut("", own.hold_on(mail.sender), own.paused)

    def can_ask_about(self, mail: EmailAttempt) -> bool:
        made = self._transport(mail.handoff_transport or mail.transport)
        if made is None or not (mail.has_content and mail.is_rendered):
            return False
        return bool(
            made.provider.can_look_up or replay_envelope(mail, made.account, made.replay_window)
        )


def _set_up(name: str) -> Transport | None:
    try:
        return make_transport(conf) if (conf := get_conf().transports.get(name)) else None
    except Exception as error:  # a broken backend must not keep a reviewer from the mail
        log_failure(f"Setting up the transport {name!r}", error)
        return None
