from ..types import Verdict
from .base import Provider


class Scaleway(Provider):
    name = "Scaleway"
    refusals = {
        "invalid_arguments": Verdict.PERMANENT,
        "permissions_denied": Verdict.FAULT,
        "quotas_exceeded": Verdict.FAULT,
    }
    error_code_field = "type"
