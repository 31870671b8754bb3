"""The list's search box."""

import re
from uuid import UUID

from django.db.models import Q, QuerySet

from ..message.addresses import canonical
from ..models import EmailAttempt, SearchTerm
from ..text import one_line
from .privacy import subject_contains

_OUR_ID = re.compile(r"<?([0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12})(?:@\S+)?", re.IGNORECASE)
_WHOLE_ADDRESS = re.compile(r"[^@\s]+@[^@\s]+\.\w{2,}")
_MOST_EXACT_MATCHES = 900


def search(mails: QuerySet[EmailAttempt], text: str) -> QuerySet[EmailAttempt]:
    """By our id, key, address, Message-ID or provider id; failing those, by part of a text."""
    text = one_line(text, 300)
    terms = SearchTerm.objects.using(mails.db)
    spellings = {SearchTerm.spell(text), canonical(text)}
    with_term = terms.filter(text__in=spellings).values_list("attempt_id", flat=True)
    with_key = EmailAttempt.objects.using(mails.db).filter(key=text).values_list("pk", flat=True)
    # Two indexed queries, since with an OR between them a database reads the whole table.
    found = [list(query[:_MOST_EXACT_MATCHES]) for query in (with_term, with_key)]
    for ids, query in zip(found, (with_term, with_key), strict=True):
        if len(ids) == _MOST_EXACT_MATCHES:
            return mails.filter(pk__in=query)
    ids = found[0] + found[1]
    if ours := _OUR_ID.fullmatch(text):
        ids.append(UUID(ours[1]))
    if ids or _WHOLE_ADDRESS.fullmatch(canonical(text)):
        return mails.filter(pk__in=ids)
    partly = terms.filter(text__contains=text.lower()).values("attempt_id")
    return mails.filter(subject_contains(text) | Q(key__icontains=text) | Q(pk__in=partly))
