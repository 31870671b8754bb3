"""A mail's situation in plain words: what is known, what is not, and what happens next."""

from django.utils.translation import gettext as _

from ..conf import get_conf
from ..models import EmailAttempt, State, Status
from ..storage import clock
from ..templatetags.safe_mail import moment
from ..worker import transport_state
from .choices import provider_can_be_asked


def sentence(attempt: EmailAttempt, *, resent: bool) -> str:
    if resent:
        following = _("it has been resent as a new email")
    elif attempt.state == State.UNCERTAIN:
        following = _next_in_doubt(attempt)
    elif attempt.state == State.CLAIMED:
        following = _("the result should be in by %(time)s") % {
            "time": moment(attempt.claim_expires_at)
        }
    elif attempt.settled_at:
        following = _("nothing more will be sent")
    else:
        following = _next_while_waiting(attempt)
    return _("%(known)s; %(next)s.") % {"known": _known(attempt), "next": following}


def _known(attempt: EmailAttempt) -> str:
    taken = {"taken": len(attempt.addresses(Status.ACCEPTED)), "all": len(attempt.recipients)}
    if taken["taken"] and attempt.addresses(Status.UNKNOWN):
        return _("It went to %(taken)d of %(all)d recipients, and may have gone to more") % taken
    if attempt.state == State.SENT:
        return _known_of_sent(attempt) % taken
    if taken["taken"]:
        return _("It has gone to %(taken)d of %(all)d recipients so far") % taken
    return {
        State.RENDERING: _("It has not been built yet, so nobody has it"),
        State.QUEUED: _("It has not been sent yet"),
        State.CLAIMED: _("It is being handed to the mail server right now"),
        State.UNCERTAIN: _("No clear answer came back, so it may or may not have gone out"),
        State.REFUSED: _("It was refused, and certainly reached nobody"),
        State.EXPIRED: _("It waited too long, and certainly reached nobody"),
        State.CANCELLED: _("It was cancelled, and certainly reached nobody"),
        State.DISMISSED: _("It was closed without knowing whether it went out"),
    }[State(attempt.state)]


def _known_of_sent(attempt: EmailAttempt) -> str:
    recipients = attempt.recipients
    if recipients and all(recipient.bounced for recipient in recipients):
        return _("The mail server took it, but it bounced and did not arrive")
    if any(recipient.status != Status.ACCEPTED for recipient in recipients):
        return _("The mail server took it for only %(taken)d of %(all)d recipients")
    if any(recipient.bounced for recipient in recipients):
        return _("The mail server took it, but it bounced for some recipients")
    if recipients and all(recipient.delivered_at for recipient in recipients):
        return _("It was delivered to the recipient’s mail service")
    return _("It was sent, though there is no word of whether it reached the inbox")


def _next_in_doubt(attempt: EmailAttempt) -> str:
    if attempt.check_at and provider_can_be_asked(attempt):
        when = moment(max(attempt.check_at, clock.now()))
        return _("the provider will be asked at about %(time)s") % {"time": when}
    if (purpose := get_conf().purpose(attempt.purpose)).on_uncertain == "dismiss":
        when = moment(attempt.doubted_at + purpose.dismiss_after)
        return _("unless someone decides, it will be dismissed at %(time)s") % {"time": when}
    return _("it waits for someone to decide")


def _next_while_waiting(attempt: EmailAttempt) -> str:
    if attempt.transport not in get_conf().transports:
        return _("it cannot go, since its transport is no longer in the settings")
    transport = transport_state.read(attempt.transport)
    if transport.paused:
        return _("it will go once its transport is resumed")
    if attempt.due_at > clock.now():
        return _("it will be tried at %(time)s") % {"time": moment(attempt.due_at)}
    if transport.hold_on(attempt.sender):
        return _("it will go once the mail server works again")
    return _("it will go as soon as a worker is free")
