from ..types import Verdict
from .base import Provider


class UnisenderGo(Provider):
    name = "Unisender Go"
    refusals = {403: Verdict.UNEXPLAINED}
    statuses = {**Provider.statuses, "failed": Verdict.TEMPORARY}  # an address that is unavailable
    hard_bounce = ("status", ["hard_bounced"])
    metadata_fields = 9  # of ten, and Anymail adds one
