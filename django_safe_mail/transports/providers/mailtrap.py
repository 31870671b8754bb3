from ..types import Verdict
from .base import Provider


class Mailtrap(Provider):
    name = "Mailtrap"
    refusals = {400: Verdict.PERMANENT, 403: Verdict.FAULT}
    statuses = {**Provider.statuses, "failed": Verdict.PERMANENT}
    metadata_fields = 1000
