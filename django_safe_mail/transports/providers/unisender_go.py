from ..types import Verdict
from .base import Provider


class UnisenderGo(Provider):
    name = "Unisender Go"
    statuses = {**Provider.statuses, "failed": Verdict.PERMANENT}
    metadata_fields = 9  # of ten, and Anymail adds one
