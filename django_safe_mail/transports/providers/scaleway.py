from ..types import Verdict
from .base import Provider


class Scaleway(Provider):
    name = "Scaleway"
    refusals = {
        "invalid_arguments": Verdict.UNEXPLAINED,
        "permissions_denied": Verdict.UNEXPLAINED,
        "quotas_exceeded": Verdict.FAULT,
    }
    error_code_field = "type"
    bad_message = r'"argument_name"\s*:\s*"(to|cc|bcc|subject|text|html|attachments)\b'
