"""Amazon SES under any backend: botocore builds and signs the request, and our layer sends it."""

import os
from functools import partial
from io import BytesIO
from typing import Any

import requests
from botocore import exceptions
from botocore.awsrequest import AWSResponse
from botocore.config import Config
from urllib3 import HTTPResponse

from ..text import describe
from .http import Exchange
from .types import Outcome, Verdict

_SENDS = ("SendEmail", "SendBulkEmail", "SendRawEmail")
_BEFORE_ANY_REQUEST = (
    exceptions.ConnectTimeoutError,
    exceptions.CredentialRetrievalError,
    exceptions.EndpointConnectionError,
    exceptions.NoCredentialsError,
    exceptions.PartialCredentialsError,
    exceptions.SSOError,
    exceptions.TokenRetrievalError,
)


def without_retries(config: Any) -> Any:
    """By default, botocore answers a lost answer with the same mail again."""
    return (config or Config()).merge(Config(retries={"total_max_attempts": 1}))


def send_through(session: requests.Session, client: Any, verify: Any = None) -> None:
    verify = os.environ.get("AWS_CA_BUNDLE") if verify is None else verify
    post = partial(_post, session, client.meta.config, verify)
    for operation in _SENDS:
        client.meta.events.register(f"before-send.*.{operation}", post)


def read_error(exchange: Exchange, error: Exception) -> Outcome | None:
    for cause in filter(None, [error, error.__cause__]):
        if isinstance(cause, exceptions.ParamValidationError):
            return exchange.outcome(Verdict.PERMANENT, describe(cause))
        # Another operation is one that fetches credentials, or the account's sending rate.
        operation = getattr(cause, "operation_name", None)
        if isinstance(cause, _BEFORE_ANY_REQUEST) or operation not in (None, *_SENDS):
            return exchange.outcome(Verdict.FAULT, describe(cause))
    return None


def _post(session: requests.Session, config: Any, verify: Any, request: Any, **kwargs: Any) -> Any:
    response = session.request(
        request.method,
        request.url,
        data=request.body,
        headers=dict(request.headers),
        proxies=dict(config.proxies or {}),
        cert=config.client_cert,
        verify=verify,
    )
    body = HTTPResponse(BytesIO(response.content), preload_content=False)
    return AWSResponse(request.url, response.status_code, dict(response.headers), body)
