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


class OverviewPage(Page):
    def get(self, request: HttpRequest) -> HttpResponse:
        status = get_status()
        clocks = {
            "queue": _("From created to hand-off"),
            "handoff": _("From hand-off to accepted"),
            "delivery": _("From accepted to delivered"),
        }
        pausers = dict(TransportState.objects.using(home()).values_list("name", "paused_by"))
        return self.render(
            "overview",
            _("Email overview"),
            health=status,
            unsettled=[(State(state), count) for state, count in status.unsettled.items()],
            days=_bars(status.outcomes),
            settled_states=SETTLED_STATES,
            clocks=[(clocks[name], figures) for name, figures in status.seconds.items()],
            transports=[(t, pausers.get(t.name)) for t in status.transports],
            may_pause=request.user.has_perm(PAUSE),
        )


class PausePage(Page):
    permissions = (VIEW, PAUSE)

    def post(self, request: HttpRequest) -> HttpResponse:
        name, paused = request.POST.get("transport", ""), "pause" in request.POST
        if name not in get_conf().transports:
            raise Http404
        set_paused(name, paused, by=request.user.get_username())
        text = _("“%(name)s” is paused.") if paused else _("“%(name)s” is sending again.")
        messages.success(request, text % {"name": name})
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
