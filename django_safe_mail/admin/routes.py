"""What the transports can do for a mail right now."""

from functools import cache
from typing import NamedTuple

from ..conf import get_conf
from ..logs import log_failure
from ..models import EmailAttempt
from ..models.breaker import Breaker
from ..recovery.provider_checks import can_ask_about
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
        self._state = cache(transport_state.read)
        self.is_smtp = cache(_is_smtp)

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


def _is_smtp(name: str) -> bool:
    try:
        return make_transport(get_conf().transports[name]).has_envelope
    except Exception as error:  # one broken backend must not keep mail from moving to another
        log_failure(f"Setting up the transport {name!r}", error)
        return False


def provider_can_be_asked(mail: EmailAttempt) -> bool:
    try:
        return mail.is_rendered and can_ask_about(mail, mail.handoff_transport or mail.transport)
    except Exception as error:  # a broken backend must not keep a reviewer from the mail
        log_failure(f"Setting up the transport of {mail.pk}", error)
        return False
