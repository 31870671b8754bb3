"""The decisions that a reviewer is offered: when each fits, and what it risks."""

from collections.abc import Callable
from typing import Any, NamedTuple

from django.utils.translation import gettext_lazy as _

from ..lifecycle import decisions
from ..logs import log_failure
from ..models import EmailAttempt, State, Status
from ..recovery.provider_checks import can_ask


class Choice(NamedTuple):
    decision: decisions.Decision
    label: Any
    risk: Any
    check: Callable[[EmailAttempt], Any] = lambda attempt: None

    def objection(self, attempt: EmailAttempt) -> str | None:
        reason = self.decision.objection(attempt) or self.check(attempt)
        return str(reason) if reason else None


def provider_can_be_asked(attempt: EmailAttempt) -> bool:
    try:
        return can_ask(attempt.transport)
    except Exception as error:  # a broken backend must not keep a reviewer from the mail
        log_failure(f"Setting up the transport {attempt.transport!r}", error)
        return False


def _may_have_gone(attempt: EmailAttempt) -> bool:
    """Even sent mail can hold doubt, if it was dismissed after reaching some recipients."""
    in_doubt = attempt.state in (State.UNCERTAIN, State.DISMISSED)
    return in_doubt or bool(attempt.addresses(Status.UNKNOWN))


def _against_asking(attempt: EmailAttempt) -> Any:
    return None if provider_can_be_asked(attempt) else _("Its provider offers no way to ask.")


def _against_resending(attempt: EmailAttempt) -> Any:
    return None if _may_have_gone(attempt) else _("It is not in doubt. Use “Send again”.")


def _against_sending_again(attempt: EmailAttempt) -> Any:
    return _("It may have gone out. Use “Resend”.") if _may_have_gone(attempt) else None


CHOICES = {
    "ask": Choice(
        decisions.ask_provider,
        _("Ask the provider now"),
        _(
            "This cannot cause a second copy. Where the provider recognises repeats, it is "
            "offered the email again, and sends it only if it never got it."
        ),
        _against_asking,
    ),
    "mark-sent": Choice(
        decisions.mark_sent,
        _("Mark as sent"),
        _("If it did not go out after all, the recipient will never get it."),
    ),
    "resend": Choice(
        decisions.resend,
        _("Resend"),
        _("If the first one did go out, the recipient will get it twice."),
        _against_resending,
    ),
    "dismiss": Choice(
        decisions.dismiss,
        _("Dismiss"),
        _("It is closed without knowing. If it did not go out, the recipient will not get it."),
    ),
    "send-now": Choice(
        decisions.send_now,
        _("Send now"),
        _("It will go before its time, and cannot be called back."),
    ),
    "cancel": Choice(
        decisions.cancel,
        _("Cancel sending"),
        _("Whoever does not have it yet will never get it. This cannot be undone."),
    ),
    "send-again": Choice(
        decisions.resend,
        _("Send again"),
        _(
            "It goes only to those whom this email certainly did not reach. What it says may be "
            "out of date, and it will fail again unless the cause has been mended."
        ),
        _against_sending_again,
    ),
}
