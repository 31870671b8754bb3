from ..types import Verdict
from .base import Provider


class Mandrill(Provider):
    name = "Mandrill"
    refusals = {
        "ValidationError": Verdict.PERMANENT,
        "Unknown_Template": Verdict.PERMANENT,
        "Invalid_Key": Verdict.FAULT,
        "PaymentRequired": Verdict.FAULT,
    }
    error_code_field = "name"
    metadata_fields = 5  # it counts bytes, and allows 250
    smtp_metadata_header = "X-MC-Metadata"
