"""The row that a transport's workers share."""

from collections.abc import Callable
from typing import Any

from ..models import TransportState
from ..storage.databases import home

Edit = Callable[[TransportState], dict[str, Any]]


def read(name: str) -> TransportState:
    states = TransportState.objects.using(home())
    if not (found := list(states.filter(name=name))):
        states.bulk_create([TransportState(name=name)], ignore_conflicts=True)
        found = list(states.filter(name=name))
    return found[0]


def update(name: str, edit: Edit) -> TransportState:
    """Set the fields that `edit` returns.

    It takes no lock, which a frozen worker would keep. So `edit` may run more than once.
    """
    while True:
        state = read(name)
        changed = {k: value for k, value in edit(state).items() if getattr(state, k) != value}
        same = TransportState.objects.using(home()).filter(name=name, version=state.version)
        if not changed or same.update(**changed, version=state.version + 1):
            for field, value in changed.items():
                setattr(state, field, value)
            return state


def set_fields(name: str, **fields: object) -> TransportState:
    return update(name, lambda state: fields)
