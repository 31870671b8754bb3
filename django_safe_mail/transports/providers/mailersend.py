from ..types import Verdict
from .base import Provider


class MailerSend(Provider):
    name = "MailerSend"
    refusals = {422: Verdict.PERMANENT, 403: Verdict.FAULT}
    # Anymail says "unknown" for a bulk send, which MailerSend has taken and will work through.
    statuses = {**Provider.statuses, "unknown": Verdict.ACCEPTED}
