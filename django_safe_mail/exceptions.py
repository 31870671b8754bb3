class DeliveryRefused(Exception):
    """Raised by an email backend that is certain that nothing was sent."""

    def __init__(self, reason: str = "", *, temporary: bool = False) -> None:
        super().__init__(reason)
        self.temporary = temporary


class DeliveryUncertain(Exception):
    """Raised by an email backend when the message may have gone out."""


class DecisionRefused(ValueError):
    """The mail's current state does not allow this decision. Nothing was changed."""


class MessageTooLarge(ValueError):
    """The message is over `SAFE_MAIL["MAX_SIZE"]`."""
