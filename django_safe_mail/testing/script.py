"""What the fake servers have in common: a script to follow, and an inbox."""

import email
import email.policy
from collections import defaultdict, deque
from email.message import EmailMessage
from typing import Any, Literal, NamedTuple, Self, get_args

from ..values import suggest

Act = Literal[
    "accept",
    "refuse",
    "refuse_account",
    "defer",
    "drop",
    "accept_then_time_out",
    "accept_then_close",
    "accept_then_garble",
]


class Arrival(NamedTuple):
    sender: str
    recipients: list[str]
    content: Any
    """The bytes of an SMTP message, or the JSON of a request."""

    @property
    def message(self) -> EmailMessage:
        """The parsed bytes of an SMTP message."""
        return email.message_from_bytes(self.content, policy=email.policy.default)

    @property
    def subject(self) -> str:
        return str((self.content if isinstance(self.content, dict) else self.message)["subject"])

    @property
    def body(self) -> str:
        """The plain text, if there is any."""
        if isinstance(self.content, dict):
            texts = (b["content"] for b in self.content["bodies"] if b["type"] == "text/plain")
            return next(texts, "")
        part = self.message.get_body(["plain"])
        return str(part.get_content()).replace("\r\n", "\n") if part else ""


class ScriptedServer:
    """Listens on loopback inside a `with` block, and accepts all mail until told otherwise."""

    port = 0

    def __init__(self) -> None:
        self.inbox: list[Arrival] = []
        self._acts: defaultdict[str, deque[Act]] = defaultdict(deque)
        self._usual: Act = "accept"

    def will(self, *acts: Act, to: str = "") -> None:
        """Script the next tries, one act each: those to one address, or to any."""
        self._acts[to.strip().lower()].extend([_checked(act) for act in acts])

    def always(self, act: Act) -> None:
        """What it does with every try that `will()` has not scripted."""
        self._usual = _checked(act)

    def next_act(self, *addresses: str) -> Act:
        for address in (*addresses, ""):
            if script := self._acts.get(address.lower()):
                return script.popleft()
        return self._usual

    def copies(self, address: str) -> int:
        return sum(address.lower() in map(str.lower, mail.recipients) for mail in self.inbox)

    def transport(self) -> dict[str, Any]:
        """An entry for `SAFE_MAIL["TRANSPORTS"]` that leads here."""
        raise NotImplementedError

    def start(self) -> None:
        """After `stop()`, it listens on the same port again."""
        raise NotImplementedError

    def stop(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


def _checked(act: Act) -> Act:
    if act not in get_args(Act):
        raise ValueError(f"{act!r} is not an act. {suggest(act, get_args(Act))}")
    return act
