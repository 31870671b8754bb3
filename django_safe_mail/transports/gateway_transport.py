from typing import Any

import requests

from ..message.addresses import canonical
from .api import ApiTransport
from .http import Exchange, json_body, preparing
from .types import Answer, Handoff, Outcome, Verdict


class GatewayTransport(ApiTransport):
    @property
    def replay_window(self) -> float | None:
        return self.backend.idempotency_window or None

    def _post(self, message: Any, handoff: Handoff, exchange: Exchange) -> Outcome:
        ours = {"Idempotency-Key": str(handoff.token), "X-Correlation-Id": str(handoff.id)}
        exchange.headers = ours
        try:
            payload = preparing(self.backend.payload)(message, handoff.id)
            response = self.session.post(self.backend.url, json=payload, auth=self._authorise)
        except Exception as error:
            return self._unanswered(message, exchange, error)
        outcome = exchange.outcome(self.provider.judge(response, handoff))
        if 200 <= response.status_code < 300:
            self._read_success(json_body(response), handoff, outcome)
        return outcome

    def _authorise(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        # As `auth`, or a login in the URL would replace the token.
        request.headers.update(self.backend.headers())
        return request

    def _read_success(self, body: Any, handoff: Handoff, outcome: Outcome) -> None:
        try:
            outcome.provider_id, rejected = self.backend.read_reply(body)
        except Exception:
            return
        reasons = {canonical(address): str(reason) for address, reason in rejected.items()}
        for address in handoff.recipients:
            if (reason := reasons.get(address.lower())) is not None:
                outcome.answers[address] = Answer(Verdict.PERMANENT, reason)
        nobody = len(outcome.answers) == len(handoff.recipients)
        outcome.verdict = Verdict.PERMANENT if nobody else Verdict.ACCEPTED
