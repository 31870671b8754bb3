"""For the staging guard: a stored message without the recipients that it names off the envelope."""

import email.policy
import re
from collections.abc import Callable
from email.utils import getaddresses
from typing import Any

from ..text import addresses_in
from .addresses import canonical
from .extras import personalizations, personalized_addresses
from .frozen import Fields, FrozenMessage
from .part_offsets import PartOffsets

HEADER = "X-Original-Recipients"

_MOST_NAMED = 100
# Relays take recipients from X- headers, such as SendGrid's X-SMTPAPI. `sendmail -t` and APIs
# that take raw MIME read the others.
_MAY_NAME_RECIPIENTS = re.compile(r"(resent-)?(to|cc|bcc)|x-.*", re.IGNORECASE)
_HEADER_LINES = re.compile(rb".+\n(?:[ \t].*\n)*")
_BY_RECIPIENT = ("merge_data", "merge_metadata", "merge_headers")
_ONLY_DATA = {
    *(*_BY_RECIPIENT, "envelope_sender", "merge_global_data", "metadata", "tags"),
    *("custom_args", "dynamic_template_data", "reply_to_list", "substitutions"),  # SendGrid's
}

Allows = Callable[[str], bool]


def readdress(message: FrozenMessage, allows: Allows, stand_in: str) -> FrozenMessage:
    """`stand_in` takes the place of those who are not allowed. The body stays byte for byte.

    To, Cc, Bcc and personalizations keep their addresses: transports narrow these to the envelope.
    """
    fields = message.fields
    end_of_head = message.raw.find(b"\r\n\r\n") + 2
    listed = {canonical(address) for address in fields.to + fields.cc}
    head = b"".join(
        lines
        for lines in _HEADER_LINES.findall(message.raw[:end_of_head])
        if not _hides_recipients(lines, listed, allows)
    )
    headers, to = _safe_headers(fields.headers, allows), fields.to
    replaced = [address for address in fields.recipients if not allows(address)]
    if stand_in and replaced:
        names = replaced[:_MOST_NAMED]
        if more := len(replaced) - len(names):
            names.append(f"and {more} more")
        headers[HEADER] = ", ".join(names)
        head = f"{HEADER}: ".encode() + ",\r\n ".join(names).encode() + b"\r\n" + head
        if canonical(stand_in) not in map(canonical, fields.recipients):
            to = [*to, stand_in]
    extras = _safe_extras(fields.extras, allows, stand_in if replaced else "")
    fields = _shifted(
        fields._replace(to=to, headers=headers, extras=extras), len(head) - end_of_head
    )
    return FrozenMessage(head + message.raw[end_of_head:], fields)


def allowed_only(attributes: dict[str, Any], allows: Allows) -> dict[str, Any]:
    """New values for whichever of a message's attributes can name recipients."""
    narrow: dict[str, Callable[[Any, Allows], Any]] = {
        **dict.fromkeys(("to", "cc", "bcc"), _safe_addresses),
        "extra_headers": _safe_headers,
        "esp_extra": _pruned,
    }
    return {
        name: narrow[name](value, allows)
        for name, value in attributes.items()
        if name in narrow and isinstance(value, list | tuple | dict)
    }


def _safe_addresses(given: list[Any], allows: Allows) -> list[Any]:
    """Anymail takes several addresses in one string."""
    return [item for item in given if all(allows(a) for _, a in getaddresses([str(item)]))]


def _hides_recipients(lines: bytes, listed: set[str], allows: Allows) -> bool:
    name, _, value = lines.decode(errors="replace").partition(":")
    if not _MAY_NAME_RECIPIENTS.fullmatch(name):
        return False
    text = str(email.policy.default.header_fetch_parse("X-Any", value))  # undoes encoded words
    shown = listed if name.lower() in ("to", "cc") else ()
    return not all(allows(found) or canonical(found) in shown for found in addresses_in(text))


def _names_others(value: object, allows: Allows) -> bool:
    return not all(map(allows, addresses_in(value)))


def _safe_headers(headers: dict[str, Any], allows: Allows) -> dict[str, Any]:
    return {
        name: value
        for name, value in headers.items()
        if name == HEADER
        or not (_MAY_NAME_RECIPIENTS.fullmatch(name) and _names_others(value, allows))
    }


def _safe_extras(extras: dict[str, Any], allows: Allows, stand_in: str) -> dict[str, Any]:
    safe = _pruned({n: v for n, v in extras.items() if n not in _ONLY_DATA}, allows)
    safe |= {name: value for name, value in extras.items() if name in _ONLY_DATA}
    for name in _BY_RECIPIENT:
        if isinstance(given := extras.get(name), dict):
            safe[name] = {address: own for address, own in given.items() if allows(address)}
            others = [own for address, own in given.items() if not allows(address)]
            if stand_in and others:  # or a template would come out blank
                safe[name].setdefault(stand_in, others[0])
    if per_recipient := safe.get("merge_headers"):
        safe["merge_headers"] = {a: _safe_headers(own, allows) for a, own in per_recipient.items()}
    if given := personalizations(extras):
        safe["personalizations"] = given + _personalization_for(stand_in, given, allows)
    return safe


def _personalization_for(stand_in: str, given: list[dict[str, Any]], allows: Allows) -> list[Any]:
    """SendGrid would ignore a stand-in that is only in `to`."""
    if not stand_in or canonical(stand_in) in map(canonical, personalized_addresses(given)):
        return []
    others = [item for item in given if not all(map(allows, personalized_addresses([item])))]
    return [(others or given)[0] | {"to": [{"email": stand_in}], "cc": [], "bcc": []}]


def _pruned(options: dict[str, Any], allows: Allows) -> dict[str, Any]:
    """Each provider has its own words for recipients, so whatever holds such an address goes."""
    kept = {}
    for name, value in options.items():
        if name == "recipients" or _names_others(name, allows):
            continue  # SparkPost's may be the id of a stored list
        if isinstance(value, dict) and value:
            if rest := _pruned(value, allows):
                kept[name] = rest
        elif not _names_others(value, allows):
            kept[name] = value
    return kept


def _shifted(fields: Fields, by: int) -> Fields:
    """The parts are found by their offsets, which move with the length of the headers."""

    def moved(piece: PartOffsets) -> PartOffsets:
        return piece | {"span": [at + by for at in piece["span"]]} if "span" in piece else piece

    return fields._replace(
        body=moved(fields.body),
        alternatives=[item | {"content": moved(item["content"])} for item in fields.alternatives],
        attachments=[item | {"content": moved(item["content"])} for item in fields.attachments],
    )
