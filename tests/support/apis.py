"""Fakes of the providers' APIs, built from their published request and reply formats."""

import json
from typing import Any, NamedTuple

from django_safe_mail.testing import Arrival
from django_safe_mail.testing.http import HttpServer, response

from . import PAT

KEY = "key-that-must-stay-secret"
SES_V1 = "<Response>{}<ResponseMetadata><RequestId>1</RequestId></ResponseMetadata></Response>"


class Api(NamedTuple):
    options: dict
    success: tuple
    rejection: tuple
    rejection_is_proof: bool = True


APIS = {
    "gateway": Api({"token": KEY}, (202, {"id": "id-1"}), (422, {})),
    "amazon_ses": Api(
        {}, (200, {"MessageId": "id-1"}), (400, {}, {"X-Amzn-ErrorType": "BadRequestException"})
    ),
    "django_ses": Api(
        {},
        (
            200,
            SES_V1.format(
                "<SendRawEmailResult><MessageId>id-1</MessageId></SendRawEmailResult>"
            ).encode(),
        ),
        (400, SES_V1.format("<Error><Code>InvalidParameterValue</Code></Error>").encode()),
    ),
    "brevo": Api(
        {"api_key": KEY}, (201, {"messageId": "id-1"}), (400, {"code": "invalid_parameter"})
    ),
    "mailersend": Api(
        {"api_token": KEY},
        (202, b"", {"X-Message-Id": "id-1", "Content-Type": "text/html"}),
        (422, {"message": "The to.0.email must be a valid email address. #MS42208"}),
    ),
    "mailgun": Api(
        {"api_key": KEY},
        (200, {"id": "id-1", "message": "Queued. Thank you."}),
        (400, {"message": "to parameter is not a valid address"}),
    ),
    "mailjet": Api(
        {"api_key": KEY, "secret_key": KEY},
        (200, {"Messages": [{"Status": "success", "To": [{"Email": PAT, "MessageID": "id-1"}]}]}),
        (400, {"Messages": [{"Status": "error", "Errors": [{"ErrorCode": "mj-0013"}]}]}),
    ),
    "mailtrap": Api(
        {"api_token": KEY},
        (200, {"success": True, "message_ids": ["id-1"]}),
        (400, {"success": False, "errors": ["'to' is invalid"]}),
    ),
    "mandrill": Api(
        {"api_key": KEY},
        (200, [{"email": PAT, "status": "sent", "_id": "id-1"}]),
        (200, [{"email": PAT, "status": "rejected", "_id": "id-1"}]),
    ),
    "postal": Api(
        {"api_key": KEY},
        (200, {"status": "success", "data": {"messages": {PAT: {"id": "id-1", "token": "t"}}}}),
        (200, {"status": "error", "data": {"code": "NoContent"}}),
    ),
    "postmark": Api(
        {"server_token": KEY},
        (200, {"ErrorCode": 0, "Message": "OK", "To": PAT, "MessageID": "id-1"}),
        (422, {"ErrorCode": 406, "Message": "Worded in a way that Anymail does not know."}),
    ),
    "resend": Api({"api_key": KEY}, (200, {"id": "id-1"}), (422, {"name": "validation_error"})),
    "scaleway": Api(
        {"secret_key": KEY, "project_id": "p"},
        (200, {"emails": [{"id": "id-1", "mail_rcpt": PAT, "status": "new"}]}),
        (400, {"type": "invalid_arguments", "details": [{"argument_name": "to"}]}),
    ),
    "sendgrid": Api(
        {"api_key": KEY},
        (202, b""),
        (400, {"errors": [{"field": "personalizations.0.to.0.email"}]}),
    ),
    "sparkpost": Api(
        {"api_key": KEY},
        (
            200,
            {
                "results": {
                    "id": "id-1",
                    "total_accepted_recipients": 1,
                    "total_rejected_recipients": 0,
                }
            },
        ),
        (400, {"errors": [{"code": "5002"}]}),
    ),
    "unisender_go": Api(
        {"api_key": KEY},
        (200, {"status": "success", "job_id": "id-1", "emails": [PAT]}),
        (400, {"status": "error", "code": 204}),
        rejection_is_proof=False,
    ),
}


class FakeApi(HttpServer):
    """`on_send` and `on_lookup` may be replaced. Each gets the request."""

    def __init__(self, name, **options):
        super().__init__()
        self.name, self.api, self.options = name, APIS[name], options
        self.sends, self.lookups = [], []
        self._keys = set()

    def transport(self):
        options: dict[str, Any] = self.api.options | self.options
        if self.name == "gateway":
            backend = "django_safe_mail.backends.GatewayBackend"
            return {"BACKEND": backend, "OPTIONS": {"url": self.url} | options}
        if self.name == "django_ses":
            keys = {"aws_access_key": "fake", "aws_secret_key": KEY, "aws_auto_throttle": "0"}
            where = {"aws_region_name": "eu-west-1", "aws_region_endpoint": self.url}
            return {"BACKEND": "django_ses.SESBackend", "OPTIONS": keys | where | options}
        if self.name == "amazon_ses":
            keys = {"aws_access_key_id": "fake", "aws_secret_access_key": KEY}
            options["client_params"] = keys | {"endpoint_url": self.url, "region_name": "eu-west-1"}
        else:
            options["api_url"] = self.url
        return {"BACKEND": f"anymail.backends.{self.name}.EmailBackend", "OPTIONS": options}

    def handle(self, request):
        if request.method == "GET" or request.path.startswith(("/logs", "/messages/search")):
            self.lookups.append(request)
            self.on_lookup(request)
        else:
            self.sends.append(request)
            self.on_send(request)

    def on_lookup(self, request):
        request.reply(200, {})

    def on_send(self, request):
        act = self.next_act("")
        if act == "refuse":
            request.reply(*self.api.rejection)
        elif act == "defer":
            request.reply(429, {}, {"Retry-After": "30"})
        elif act != "drop":
            request.reply_as(act, self.accept(request))

    def accept(self, request):
        """Take the mail, unless its idempotency key is known. Returns the reply."""
        key = request.headers["Idempotency-Key"] if self.name == "resend" else None
        if self.name == "brevo":
            key = json.loads(request.body)["headers"]["idempotencyKey"]
        if key and key in self._keys:
            duplicate = (400, {"code": "duplicate_parameter"})
            return response(*(duplicate if self.name == "brevo" else self.api.success))
        self._keys.add(key)
        self.inbox.append(Arrival("", [PAT], request.body))
        return response(*self.api.success)
