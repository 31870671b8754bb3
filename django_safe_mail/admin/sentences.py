"""A mail's situation in plain words: what is known, what is not, and what happens next."""

from django.utils.translation import gettext as _

from ..conf import get_conf
from ..lifecycle.history import History
from ..models import EmailAttempt, State, Status
from ..models.attempt import UNSENT_STATES
from ..storage import clock, origin
from ..templatetags.safe_mail import moment
from .choices import earlier_may_have_gone, is_last_try
from .routes import Routes, provider_can_be_asked


def sentence(mail: EmailAttempt, history: History, routes: Routes) -> str:
    parts = {"known": _known(mail, history), "next": _next(mail, history, routes)}
    return " ".join([_("%(known)s; %(next)s.") % parts, _of_earlier(mail, history)]).strip()


def _known(mail: EmailAttempt, history: History) -> str:
    taken = {"taken": len(mail.addresses(Status.ACCEPTED)), "all": len(mail.recipients)}
    if taken["taken"] and mail.addresses(Status.UNKNOWN):
        return _("It went to %(taken)d of %(all)d recipients, and may have gone to more") % taken
    if mail.state == State.SENT:
        return _known_of_sent(mail) % (taken | {"actor": mail.marked_sent_by or _("someone")})
    if taken["taken"]:
        return _("It has gone to %(taken)d of %(all)d recipients so far") % taken
    if origin.is_held(mail) and mail.state != State.UNCERTAIN:
        return _("It was queued in another database, which may have sent it since")
    if history.all_were_left_out(mail):
        return _("Every recipient was left out, for the reasons below")
    if mail.is_resend and mail.state in UNSENT_STATES:
        return _("This resend did not go out")
    return {
        State.RENDERING: _("It has not been built yet, so nobody has it"),
        State.QUEUED: _("It has not been sent yet"),
        State.CLAIMED: _("It is being handed to the mail server right now"),
        State.UNCERTAIN: _("No clear answer came back, so it may or may not have gone out"),
        State.REFUSED: _("It was refused, and certainly reached nobody"),
        State.EXPIRED: _("It waited too long, and certainly reached nobody"),
        State.CANCELLED: _("It was cancelled, and certainly reached nobody"),
        State.DISMISSED: _("It was closed without knowing whether it went out"),
    }[State(mail.state)]


def _known_of_sent(mail: EmailAttempt) -> str:
    recipients = mail.recipients
    if recipients and all(recipient.bounced for recipient in recipients):
        return _("The mail server took it, but it bounced and did not arrive")
    if recipients and all(r.delivered_at and not r.bounced for r in recipients):
        return _("It was delivered to the recipient’s mail service")
    if mail.marked_sent_by is not None:
        return _("It was marked as sent by %(actor)s, with no clear answer from the mail server")
    if any(recipient.status != Status.ACCEPTED for recipient in recipients):
        return _("The mail server took it for only %(taken)d of %(all)d recipients")
    if any(recipient.bounced for recipient in recipients):
        return _("The mail server took it, but it bounced for some recipients")
    return _("It was sent, though there is no word of whether it reached the inbox")


def _of_earlier(mail: EmailAttempt, history: History) -> str:
    if earlier_may_have_gone(mail, history):
        return _("It repeats an earlier email, which may have arrived.")
    return _("It repeats an earlier email.") if mail.is_resend else ""


def _next(mail: EmailAttempt, history: History, routes: Routes) -> str:
    if history.was_resent(mail):
        return _("it has been resent as a new email")
    if mail.settled_at:
        return _("nothing more will be sent")
    if origin.is_held(mail):
        return _("it is held until a developer says whether this database was moved or restored")
    if mail.state == State.UNCERTAIN:
        return _next_in_doubt(mail)
    if mail.state == State.CLAIMED:
        return _("the result should be in by %(time)s") % {"time": moment(mail.claim_expires_at)}
    return _next_while_waiting(mail, routes)


def _next_in_doubt(mail: EmailAttempt) -> str:
    if mail.check_at and provider_can_be_asked(mail):
        when = moment(max(mail.check_at, clock.now()))
        return _("the provider will be asked at about %(time)s") % {"time": when}
    if (purpose := get_conf().purpose(mail.purpose)).on_uncertain == "dismiss":
        when = moment(mail.doubted_at + purpose.dismiss_after)
        return _("unless someone decides, it will be dismissed at %(time)s") % {"time": when}
    return _("it waits for someone to decide")


def _next_while_waiting(mail: EmailAttempt, routes: Routes) -> str:
    if mail.transport not in get_conf().transports:
        return _("it cannot go, since its transport is no longer in the settings")
    now, way = clock.now(), routes.way_out(mail)
    facts = {"time": moment(mail.due_at), "expiry": moment(mail.expires_at), "name": way.transport}
    if mail.expires_at <= max(mail.due_at, now):
        text = _("it expires at %(expiry)s, before its next try")
    elif way.is_paused:
        text = _("it will go once its transport is resumed, unless it expires at %(expiry)s")
    elif not way.transport and (mail.tries or mail.due_at <= now):
        text = _(
            "it is on hold, and will go by itself once the mail server works again, "
            "unless it expires at %(expiry)s"
        )
    elif mail.due_at > now and is_last_try(mail):
        text = _("it will be tried for the last time at %(time)s")
    elif mail.due_at > now:
        text = _("it will be tried at %(time)s")
    elif way.hold:
        text = _("its own transport is on hold, so it will go by “%(name)s”")
    else:
        text = _("it will go as soon as a worker is free")
    return text % facts
