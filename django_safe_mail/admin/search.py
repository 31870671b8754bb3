"""The list's search box."""

import re
import unicodedata
from datetime import datetime
from typing import NamedTuple
from urllib.parse import unquote
from uuid import UUID

from django.db.models import Q, QuerySet

from ..message.addresses import canonical
from ..models import EmailAttempt, SearchTerm
from ..text import one_line
from .privacy import has_visible_subject

LATEST = 50_000
"""No index finds part of a text, so that search reads only this many mails unless asked."""

_OUR_ID = re.compile(r"<?([0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12})(?:@\S+)?", re.IGNORECASE)
_WHOLE_ADDRESS = re.compile(r"[^@\s]+@[^@\s]+\.[\w-]{2,}")
_PUNCTUATION = ".,;:!?\"'“”„\u2018’«»<>()[]"
_MOST_IDS = 900
_MOST_WORDS = 12

Mails = QuerySet[EmailAttempt]


class Found(NamedTuple):
    mails: Mails
    since: datetime | None = None
    """Mail from before this was not searched."""


def search(mails: Mails, text: str, *, in_all: bool) -> Found:
    """By our id, key, address, Message-ID or provider id; failing those, by each of its words."""
    text = one_line(text, 300)
    if exact := _exactly(mails.db, text) or _exactly(mails.db, _bare(text)):
        return Found(mails.filter(exact))
    words = [_bare(word) or word for word in unicodedata.normalize("NFC", text).split()]
    addresses = [word for word in words if _WHOLE_ADDRESS.fullmatch(word)]
    matches = mails.filter(*(_has_word(w) for w in words[:_MOST_WORDS] if w not in addresses))
    if addresses:
        terms = SearchTerm.objects.using(mails.db).filter(text__in=map(canonical, addresses))
        return Found(matches.filter(pk__in=terms.values("attempt_id")))
    newest_first = mails.order_by("-created_at").values_list("created_at", flat=True)
    edge = [] if in_all else list(newest_first[LATEST - 1 : LATEST + 1])
    if since := edge[0] if len(edge) == 2 else None:
        matches = matches.filter(created_at__gte=since)
    # Few matches mean a long scan, which the list would make twice: to count and to show.
    ids = list(matches.order_by("-created_at").values_list("pk", flat=True)[:_MOST_IDS])
    return Found(mails.filter(pk__in=ids) if len(ids) < _MOST_IDS else matches, since)


def _bare(text: str) -> str:
    """Without what comes along when it is copied from a sentence or a link."""
    text = text.strip(_PUNCTUATION)
    if text.lower().startswith("mailto:"):
        return one_line(unquote(text[7:].partition("?")[0]))
    return text


def _exactly(database: str, text: str) -> Q | None:
    spellings = {SearchTerm.spell(text), canonical(text)}
    terms = SearchTerm.objects.using(database).filter(text__in=spellings)
    with_term = terms.values_list("attempt_id", flat=True)
    with_key = EmailAttempt.objects.using(database).filter(key=text).values_list("pk", flat=True)
    # Two indexed queries, since with an OR between them a database reads the whole table.
    ids = []
    for query in (with_term, with_key):
        if len(found := list(query[:_MOST_IDS])) == _MOST_IDS:
            return Q(pk__in=query)
        ids += found
    if ours := _OUR_ID.fullmatch(text):
        ids.append(UUID(ours[1]))
    return Q(pk__in=ids) if ids else None


def _has_word(word: str) -> Q:
    in_subject = _contains("subject", word) & has_visible_subject()
    # The pattern keeps a word such as "status" from matching the names in the stored JSON.
    # On MariaDB, `iregex` would heed the letter case of a JSON column.
    in_a_value = rf'(?i)"(address|provider_id)": ?"[^"]*{re.escape(word)}'
    in_recipients = Q(recipients__icontains=word) & Q(recipients__regex=in_a_value)
    return in_subject | _contains("key", word) | in_recipients


def _contains(field: str, word: str) -> Q:
    if word.isascii():
        return Q(**{f"{field}__icontains": word})
    # SQLite, and PostgreSQL in the C locale, know the letter case of ASCII only.
    cases = ({c, c.lower(), c.upper()} for c in word)
    pattern = "".join(f"({'|'.join(map(re.escape, sorted(spellings)))})" for spellings in cases)
    return Q(**{f"{field}__regex": pattern})
