import json
import threading
from email.utils import parseaddr
from typing import Any

from .http import HttpServer, Request, response
from .script import Act, Arrival


class FakeProvider(HttpServer):
    """An email API that speaks the gateway protocol. With both options off, doubt stays."""

    def __init__(self, *, replays: bool = True, lookups: bool = True) -> None:
        super().__init__()
        self._replays, self._lookups = replays, lookups
        self._ids_by_key: dict[str, str] = {}
        self._lock = threading.Lock()

    def transport(self) -> dict[str, Any]:
        options = {
            "url": f"{self.url}send",
            "idempotency_window": 86400 if self._replays else None,
            "lookup_url": f"{self.url}events" if self._lookups else "",
        }
        return {"BACKEND": "django_safe_mail.backends.GatewayBackend", "OPTIONS": options}

    def handle(self, request: Request) -> None:
        if request.method == "GET":
            request.reply(200, {"events": self._events(request.query["id"])})
            return
        payload, key = json.loads(request.body), request.headers["Idempotency-Key"]
        recipients = [parseaddr(a)[1] for a in payload["to"] + payload["cc"] + payload["bcc"]]
        with self._lock:
            act: Act = self.next_act(*recipients)
            if act.startswith("accept") and not (self._replays and key in self._ids_by_key):
                self.inbox.append(Arrival(parseaddr(payload["from"])[1], recipients, payload))
                self._ids_by_key[key] = f"fake-{len(self.inbox)}"
        if act == "refuse":
            request.reply(422, {"error": "The recipient is not valid."})
        elif act == "refuse_account":
            request.reply(403, {"error": "This account is suspended."})
        elif act == "defer":
            request.reply(429, {"error": "Too many requests."})
        else:
            request.reply_as(act, response(202, {"id": self._ids_by_key.get(key)}))

    def _events(self, wanted: str) -> list[dict[str, str]]:
        return [
            {"id": wanted, "recipient": address, "status": "accepted", "message_id": f"fake-{n}"}
            for n, arrival in enumerate(self.inbox, 1)
            if arrival.content["id"] == wanted
            for address in arrival.recipients
        ]
