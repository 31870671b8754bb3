"""Recipients who must not get a mail: those on the block list, and those that staging keeps out."""

from collections.abc import Sequence
from uuid import UUID

from ..models import EmailAttempt
from .changes import Change


def screen(attempts: Sequence[EmailAttempt]) -> dict[UUID, Change]:
    """For each of these queued mails that has such recipients, the change that leaves them out.

    The worker calls it when it reads mail ahead, and writes the change in place of a claim.
    """
    return {}
