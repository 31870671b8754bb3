"""The decisions that a reviewer is offered: when each can work, and what it risks."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

from django.db.models import Q
from django.utils.translation import gettext_lazy as _

from ..conf import get_conf
from ..lifecycle import decisions
from ..lifecycle.history import History
from ..logs import log_failure
from ..message.portability import is_for_one_provider
from ..models import EmailAttempt, EventKind, State, Status
from ..storage import clock, origin
from .routes import Routes, provider_can_be_asked


class Choice(NamedTuple):
    decision: decisions.Decision
    label: Any
    risk: Any
    check: Callable[[EmailAttempt, Routes], Any] = lambda mail, routes: None
    warnings: Callable[[EmailAttempt, History, Routes], Iterable[Any]] = lambda *facts: ()
    likely: Q = Q()
    """Narrows a selection that is too big to the mail that this may apply to."""

    def objection(self, mail: EmailAttempt, history: History, routes: Routes) -> str | None:
        try:
            reason = self.decision.objection(mail, history) or self.check(mail, routes)
        except Exception as error:  # as from `still_valid`; the other mail must still be decided
            log_failure(f"A decision on {mail.pk}", error)
            reason = _("An error occurred, which the log describes.")
        return str(reason) if reason else None


def may_have_gone(mail: EmailAttempt) -> bool:
    """Even sent mail can hold doubt, if it was dismissed after reaching some recipients."""
    return mail.state in (State.UNCERTAIN, State.DISMISSED) or bool(mail.addresses(Status.UNKNOWN))


def earlier_may_have_gone(mail: EmailAttempt, history: History) -> bool:
    """Also if one has been deleted, since nobody can tell any longer."""
    earlier = history.earlier(mail)
    return [mail, *earlier][-1].is_resend or any(map(may_have_gone, earlier))


def is_last_try(mail: EmailAttempt) -> bool:
    return mail.retries > 0 and mail.retries >= len(get_conf().retry_delays_for(mail.purpose))


def _against_any_try(mail: EmailAttempt, routes: Routes) -> Any:
    if origin.is_held(mail):
        return _("It is held, since it was queued in another database.")
    return None


def _against_asking(mail: EmailAttempt, routes: Routes) -> Any:
    if not provider_can_be_asked(mail):
        return _("Its provider offers no way to ask.")
    return _against_any_try(mail, routes)


def _against_resending(mail: EmailAttempt, routes: Routes) -> Any:
    return None if may_have_gone(mail) else _("It is not in doubt. Use “Send again”.")


def _against_sending_again(mail: EmailAttempt, routes: Routes) -> Any:
    return _("It may have gone out. Use “Resend”.") if may_have_gone(mail) else None


def _against_sending_now(mail: EmailAttempt, routes: Routes) -> Any:
    if mail.transport not in get_conf().transports:
        return _("Its transport is no longer in the settings.")
    if mail.expires_at <= clock.now():
        return _("It has waited too long, and is about to expire.")
    if routes.way_out(mail).is_paused:
        return _("Its transport is paused.")
    return _against_any_try(mail, routes)


def _against_moving(mail: EmailAttempt, routes: Routes) -> Any:
    if not get_conf().transports.keys() - {mail.transport}:
        return _("There is no other transport.")
    return _against_any_try(mail, routes)


def _of_repeating(mail: EmailAttempt, history: History, routes: Routes) -> Iterator[Any]:
    if earlier_may_have_gone(mail, history):
        yield _(
            "It is itself a resend, and an earlier email may have arrived. "
            "The recipient may then get one more copy."
        )
    elif mail.is_resend:
        yield _("It is itself a resend.")
    for event in history.decisions(mail):
        if event.kind == EventKind.DISMISSED and event.actor:
            yield _("It has been dismissed by %(actor)s.") % {"actor": event.actor}


def _of_sending_now(mail: EmailAttempt, history: History, routes: Routes) -> Iterator[Any]:
    if not routes.way_out(mail).transport:
        yield _("Its transport is on hold, so it will wait until a try succeeds.")
    elif is_last_try(mail):
        yield _("This is its last try. If it fails, the email is given up.")


def _of_moving(mail: EmailAttempt, history: History, routes: Routes) -> Iterator[Any]:
    for target in sorted(get_conf().transports.keys() - {mail.transport}):
        if reason := _against_target(target, routes, mail, history):
            yield _("%(reason)s It will be skipped if you choose that.") % {"reason": reason}
        elif (fields := history.message_fields(mail)) and is_for_one_provider(fields):
            yield _(
                "It uses a provider’s template or options. It will arrive as written only if "
                "“%(name)s” is the same provider, and has them too."
            ) % {"name": target}


def _against_target(target: str, routes: Routes, mail: EmailAttempt, history: History) -> Any:
    fields = history.message_fields(mail)
    if routes.is_smtp(target):
        if fields and is_for_one_provider(fields):
            return _("“%(name)s” would leave out its provider’s template or options.") % {
                "name": target
            }
    elif mail.accepted_at:
        return _("“%(name)s” cannot send it to only the remaining recipients.") % {"name": target}
    elif fields and fields.sealed:
        return _("“%(name)s” would not keep it signed or encrypted.") % {"name": target}
    return None


def moving_to(target: str, routes: Routes) -> Choice:
    check = partial(_against_target, target, routes)
    return CHOICES["move"]._replace(decision=decisions.move_to(target, check))


_NOT_RESENT = Q(has_content=True, successor__isnull=True)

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
        _of_repeating,
        _NOT_RESENT & (Q(has_doubt=True) | Q(state__in=[State.UNCERTAIN, State.DISMISSED])),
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
        _against_sending_now,
        _of_sending_now,
    ),
    "move": Choice(
        decisions.move_to(""),  # the confirmation asks for the name
        _("Move to transport"),
        _("This cannot cause a second copy. Its retries start afresh."),
        _against_moving,
        _of_moving,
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
            "It goes only to those whom this email did not reach. What it says may be out of "
            "date, and it will fail again unless the cause has been mended."
        ),
        _against_sending_again,
        _of_repeating,
        _NOT_RESENT & (Q(has_failures=True) | Q(state__in=[State.REFUSED, State.EXPIRED])),
    ),
}
