"""The overview, and its buttons to pause and resume a transport."""

from datetime import date
from typing import Any, NamedTuple

from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.translation import gettext as _

from ..actions import set_paused
from ..conf import get_conf
from ..models import State, TransportState
from ..models.attempt import SETTLED_STATES
from ..models.breaker import ALL_SENDERS
from ..recovery.health import Health, get_health
from ..recovery.status import get_status
from ..storage.databases import home
from .page import PAUSE, VIEW, Page, admin_url

_TALLEST_BAR = 84  # leaves room for its total
_THINNEST_BLOCK = 1.5  # one refusal among thousands must still show


class _Block(NamedTuple):
    state: State
    mails: int
    top: str
    height: str


def trouble(health: Health) -> dict[str, Any]:
    """The context of warnings.html."""
    states = TransportState.objects.using(home()).in_bulk()
    transports = []
    for status in health.transports:
        state = states.get(status.name) or TransportState()
        # The status names only a held sender's domain, and leaves out holds that are long past.
        current = {sender.since for sender in status.held_senders}
        senders = {s: b for s, b in state.holds.items() if s != ALL_SENDERS and b.since in current}
        transports.append((status, state.paused_by, senders.items()))
    return {"health": health, "transports": transports}


class OverviewPage(Page):
    def get(self, request: HttpRequest) -> HttpResponse:
        status = get_status()
        clocks = {
            "queue": _("From created to hand-off"),
            "handoff": _("From hand-off to accepted"),
            "delivery": _("From accepted to delivered"),
        }
        return self.render(
            "overview",
            _("Email overview"),
            **trouble(status),
            unsettled=[(State(state), count) for state, count in status.unsettled.items()],
            days=_bars(status.outcomes),
            settled_states=SETTLED_STATES,
            clocks=[(clocks[name], figures) for name, figures in status.seconds.items()],
            may_pause=request.user.has_perm(PAUSE),
        )


class PausePage(Page):
    permissions = (VIEW, PAUSE)

    def get(self, request: HttpRequest) -> HttpResponse:
        """After signing in again, if the session had expired by the time of the click."""
        messages.warning(request, _("Nothing was changed. Please press the button again."))
        return redirect(admin_url(self.site, "overview"))

    def post(self, request: HttpRequest) -> HttpResponse:
        name, paused = request.POST.get("transport", ""), "pause" in request.POST
        if name not in get_conf().transports:
            raise Http404
        set_paused(name, paused, by=request.user.get_username())
        (status,) = (transport for transport in get_health().transports if transport.name == name)
        text = _("“%(name)s” is paused.") if paused else _("“%(name)s” is no longer paused.")
        if status.failing_since:
            text += " " + _("It still fails: %(reply)s")
        level = messages.WARNING if status.failing_since else messages.SUCCESS
        messages.add_message(request, level, text % {"name": name, "reply": status.last_error})
        return redirect(admin_url(self.site, "overview"))


def _bars(outcomes: dict[str, dict[str, int]]) -> list[dict[str, Any]]:
    """For each day, a stack with one block for each state. Heights are in percent."""
    tallest = max(sum(counts.values()) for counts in outcomes.values()) or 1
    days = []
    for day, counts in outcomes.items():
        top, blocks = 100.0, []
        for state, count in counts.items():
            height = count and max(_THINNEST_BLOCK, _TALLEST_BAR * count / tallest)
            top -= height
            blocks.append(_Block(State(state), count, f"{top:.1f}%", f"{height:.1f}%"))
        total = sum(counts.values())
        days.append(
            {
                "date": date.fromisoformat(day),
                "total": total,
                "top": f"{top:.1f}%",
                "blocks": blocks,
            }
        )
    return days
