"""Whether a message means the same to another transport than the one that it was written for."""

from .frozen import Fields

_PORTABLE_EXTRAS = {"metadata", "tags", "track_clicks", "track_opens"}


def is_for_one_provider(fields: Fields) -> bool:
    """It uses something that another provider would not know, such as a stored template."""
    return any(value for name, value in fields.extras.items() if name not in _PORTABLE_EXTRAS)
