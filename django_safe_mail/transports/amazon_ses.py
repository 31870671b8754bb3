"""Amazon SES: botocore builds and signs the request, and our HTTP layer sends it."""

import os
from io import BytesIO
from typing import Any

import requests
from botocore.awsrequest import AWSResponse
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ParamValidationError
from urllib3 import HTTPResponse

from ..text import describe
from .anymail import AnymailTransport
from .http import guard
from .types import Verdict


class AmazonSesTransport(AnymailTransport):
    def _connect(self, deadline: float) -> None:
        if self.backend.client:
            return
        given = self.backend.client_params
        once = Config(retries={"total_max_attempts": 1})
        self.backend.client_params = given | {"config": given["config"].merge(once)}
        self.backend.open()
        self.backend.client.meta.events.register("before-send", self._post)

    def _post(self, request: Any, **kwargs: Any) -> Any:
        config = self.backend.client.meta.config
        verify = self.backend.client_params.get("verify", os.environ.get("AWS_CA_BUNDLE"))
        with guard(requests.Session()) as session:
            response = session.request(
                request.method,
                request.url,
                data=request.body,
                headers=dict(request.headers),
                auth=lambda signed: signed,  # keeps ~/.netrc from replacing the signature
                proxies=dict(config.proxies or {}),
                cert=config.client_cert,
                verify=verify,
            )
        body = HTTPResponse(BytesIO(response.content), preload_content=False)
        return AWSResponse(request.url, response.status_code, dict(response.headers), body)

    def _without_request(self, error: Exception | None) -> tuple[Verdict, str]:
        cause = error and (error.__cause__ or error)
        if isinstance(cause, ParamValidationError):
            return Verdict.PERMANENT, describe(cause)
        if cause and (isinstance(cause, BotoCoreError) or hasattr(cause, "operation_name")):
            return Verdict.FAULT, describe(cause)  # while it was getting credentials
        return super()._without_request(error)
