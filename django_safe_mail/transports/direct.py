"""Mail that must not depend on the database: error reports and our own alerts."""

import time
from uuid import uuid4

from django.core.mail import EmailMessage

from ..conf import TransportConf, get_conf
from ..message.freeze import freeze
from .factory import make_transport
from .types import Handoff, Outcome

_LONGEST_WAIT = 15  # a request may be waiting


def send_directly(message: EmailMessage, conf: TransportConf) -> Outcome:
    """One try, with no record of it."""
    handoff, transport = handoff_for(message, conf), make_transport(conf)
    try:
        return transport.send(handoff)
    finally:
        transport.close()


def handoff_for(message: EmailMessage, conf: TransportConf) -> Handoff:
    frozen = freeze(message, message_id := uuid4(), get_conf().max_size)
    deadline = time.monotonic() + min(conf.timeout.total_seconds(), _LONGEST_WAIT)
    return Handoff(message_id, uuid4(), frozen, tuple(frozen.fields.recipients), deadline)
