"""The demo's URLs: the site's own, and a page that shows and steers the fake mail servers.

That page shows reset links to anyone, so it is no part of the site.
"""

from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import include, path

from django_safe_mail.testing import FakeProvider, FlakySmtpServer

smtp, api = FlakySmtpServer(), FakeProvider()

_DOWN = "down"
_SWITCHES = {
    "accept": "work",
    "accept_then_time_out": "take mail, and time out: it is uncertain, and has arrived",
    "drop": "lose mail, and hang up: it is uncertain, and has not arrived",
    "refuse": "know no such user: mail is refused",
    "refuse_account": "suspend the account: mail is held until they work again",
    _DOWN: "are down: mail waits until they work again",
}
_current = "accept"


def inbox(request: HttpRequest) -> HttpResponse:
    if (wanted := request.POST.get("switch")) in _SWITCHES:
        _switch(wanted)
        messages.success(request, f"The servers now {_SWITCHES[wanted]}.")
        return redirect("inbox")
    context = {"switches": _SWITCHES, "current": _current}
    inboxes = {"SMTP": smtp.inbox, "the API": api.inbox}
    return render(request, "bookings/inbox.html", {**context, "inboxes": inboxes})


def _switch(wanted: Any) -> None:
    global _current
    before, _current = _current, wanted
    for server in (smtp, api):
        if wanted == _DOWN:
            server.stop()
        else:
            server.always(wanted)
            if before == _DOWN:
                server.start()


urlpatterns = [path("inbox/", inbox, name="inbox"), path("", include("example_project.urls"))]
