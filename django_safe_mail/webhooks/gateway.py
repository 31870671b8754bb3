"""The endpoint to which a JSON gateway posts its events."""

import json

from django.http import Http404, HttpRequest, HttpResponse
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST

from ..conf import get_conf
from ..lifecycle import evidence
from ..storage import databases
from ..transports.factory import make_backend
from ..transports.gateway_format import read_event


@csrf_exempt
@require_POST
def gateway_webhook(request: HttpRequest, transport: str) -> HttpResponse:
    conf = get_conf().transports.get(transport.lower())
    secret = getattr(make_backend(conf), "webhook_secret", "") if conf else ""
    if not conf or not secret.removeprefix("whsec_"):
        raise Http404
    from standardwebhooks import Webhook, WebhookVerificationError

    verifier = Webhook(secret)
    try:
        verifier.verify(request.body, dict(request.headers), json_parse=False)
    except WebhookVerificationError, ValueError, OverflowError:
        return HttpResponse("The signature does not match.", "text/plain", status=401)
    try:
        reports = [(event["id"], read_event(event)) for event in json.loads(request.body)["events"]]
    except ValueError, KeyError, TypeError, RecursionError:
        return HttpResponse("The body is not a list of events.", "text/plain", status=400)
    for attempt_id, found in reports:
        attempt = databases.find(attempt_id) if found else None
        if found and attempt and evidence.may_come_from([conf.name], found, attempt):
            evidence.record_webhook(attempt, found)
    return HttpResponse(status=204)


gateway_webhook.login_required = False  # type: ignore[attr-defined]
