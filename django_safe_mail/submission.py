"""The caller's side: from a message or a builder to a row in the caller's transaction."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any, Unpack

from django.core.exceptions import SynchronousOnlyOperation
from django.core.mail import EmailMessage
from django.db import router, transaction

from .conf import DEFAULT_TRANSPORT, get_conf
from .exceptions import MessageTooLarge
from .lifecycle import creation, keys
from .lifecycle.creation import Draft
from .lifecycle.preparation import claiming_purpose, prepare
from .logs import logger
from .message.builder_call import BuilderCall
from .message.credentials import holds_credential, is_sent_by_login_flow
from .message.freeze import content_digest, envelope
from .message.frozen import FORMAT_VERSION
from .models import EmailAttempt, State
from .models.attempt import about_columns, new_id
from .options import Block, OptionArguments, Options, current_block, mail_options
from .runners import wake
from .storage import clock, databases

_CHUNK_MAILS = 250
_CHUNK_BYTES = 4 * 2**20


@contextmanager
def _explaining_async() -> Iterator[None]:
    try:
        yield
    except SynchronousOnlyOperation as error:
        # Moving to a thread by ourselves would take the mail out of the caller's transaction.
        raise SynchronousOnlyOperation(
            "Sending mail writes to the database, so async code must call it through "
            "sync_to_async, as in `await sync_to_async(send_mail)(...)`."
        ) from error


@_explaining_async()
def send_later(
    builder: Callable[..., EmailMessage | None] | str,
    *args: Any,
    **options: Unpack[OptionArguments],
) -> EmailAttempt:
    """Have a worker call `builder(*args)` after the commit, and send the message it returns.

    Takes the options of `mail_options()`. Returns the new mail, or the earlier one with its key.
    """
    call = BuilderCall.capture(builder, args)
    with mail_options(**options) as block:
        columns = _columns(block.options, block.options.purpose or "", DEFAULT_TRANSPORT)
        columns["sensitive"] |= is_sent_by_login_flow() or holds_credential(json.dumps(args))
        attempt = creation.new_attempt({"state": State.RENDERING, **columns})
        key = None
        if attempt.key:
            # This spares a double click its second build. The recipients get their own turn later.
            scope = ["", call.builder, json.dumps(call.arguments, sort_keys=True)]
            key = keys.Key(keys.digest(attempt.key, scope), attempt.pk, "")
        _submit([[Draft(attempt, call.pack(), key)]], block, savepoint=False)
    return (block.suppressed or [attempt])[0]


@_explaining_async()
def queue_messages(messages: Sequence[EmailMessage], transport: str, *, silently: bool) -> int:
    """Write all of them, or none if one raises ValueError. Returns how many were taken."""
    block, from_login_flow = current_block(), is_sent_by_login_flow()
    dropped: set[int] = set()

    def drafts(numbered: Iterable[tuple[int, EmailMessage]]) -> Iterator[Draft]:
        for number, message in numbered:
            try:
                yield _draft(message, block.options, transport, from_login_flow)
            except MessageTooLarge as error:
                # As with Django's SMTP backend, fail_silently hides a refusal but no bad message.
                if not silently:
                    raise
                if number not in dropped:
                    logger.warning("A mail sent with fail_silently was dropped. %s", error)
                dropped.add(number)

    chunks = _chunks(drafts(enumerate(messages)))
    first = next(chunks, [])
    has_more = len(first) + len(dropped) < len(messages)
    if has_more and (key := block.options.key):
        # Two batches that took the same keys in different orders would deadlock.
        by_key = sorted(enumerate(messages), key=lambda pair: _key_digest(key, pair[1]))
        chunks = _chunks(drafts(by_key))
        first = next(chunks, [])
    # If a later chunk has a bad message, the savepoint takes the earlier ones back.
    _submit(chain([first], chunks), block, savepoint=silently or has_more)
    return len(messages) - len(dropped)


def _key_digest(key: str, message: EmailMessage) -> str:
    return keys.digest_for(key, envelope(message.recipients()))


def _chunks(drafts: Iterable[Draft]) -> Iterator[list[Draft]]:
    """So that a large batch is never in memory all at once."""
    chunk, size = [], 0
    for draft in drafts:
        chunk.append(draft)
        size += len(draft.packed)
        if len(chunk) == _CHUNK_MAILS or size >= _CHUNK_BYTES:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def _draft(message: EmailMessage, options: Options, transport: str, sensitive: bool) -> Draft:
    columns = _columns(options, options.purpose or claiming_purpose(message), transport)
    columns["sensitive"] |= sensitive
    frozen, described = prepare(message, columns)
    attempt = creation.new_attempt({"state": State.QUEUED, **columns, **described})
    if not attempt.key:
        return Draft(attempt, frozen.pack())
    digest = keys.digest_for(attempt.key, attempt.addresses())
    return Draft(attempt, frozen.pack(), keys.Key(digest, attempt.pk, content_digest(frozen)))


def _submit(chunks: Iterable[list[Draft]], block: Block, *, savepoint: bool) -> None:
    """With `savepoint`, an error leaves the caller's transaction usable."""
    database = block.options.using or databases.home()
    content_by_key: dict[str, str] = {}
    checked: Iterable[list[Draft]] = (
        _check_one_message_per_key(chunk, block, database, content_by_key) for chunk in chunks
    )
    # A bad message must raise before the caller's transaction is touched, or before it commits.
    if (awaited := databases.awaited_by(database)) or not savepoint:
        checked = list(checked)

    def write() -> None:
        if database != databases.home():
            databases.register(database)
        written = Block()
        with transaction.atomic(database, savepoint=savepoint):
            for number, chunk in enumerate(checked):
                queued, suppressed = creation.admit(database, chunk, keep_in_memory=number == 0)
                wake.for_mail(queued)
                if block.is_visible:
                    written.report(queued, suppressed)
        block.report(written.queued, written.suppressed)

    databases.after_commits(awaited, write)
    block.content_by_key.update(content_by_key)


def _check_one_message_per_key(
    drafts: list[Draft], block: Block, database: str, seen: dict[str, str]
) -> list[Draft]:
    for key in filter(None, (draft.key for draft in drafts)):
        earlier = block.content_by_key.get(key.digest, key.content_digest)
        is_new = earlier != key.content_digest and not databases.awaited_by(database)
        if is_new and not keys.holders(database, [key]):
            earlier = key.content_digest  # that mail has since been cancelled or rolled back
        if seen.setdefault(key.digest, earlier) != key.content_digest:
            raise ValueError(
                f"Two different messages to the same recipients share the key "
                f"{block.options.key!r}, so one would be suppressed. Give each a key of its own."
            )
    return drafts


def _columns(options: Options, purpose_name: str, default_transport: str) -> dict[str, Any]:
    """What the options and the purpose say of a new mail."""
    purpose, now = get_conf().purpose(purpose_name), clock.now()
    due_at = max(options.send_at or now, now)
    columns = {
        "id": new_id(),
        "format_version": FORMAT_VERSION,
        "transport": options.transport or purpose.transport or default_transport,
        "purpose": purpose_name,
        "priority": purpose.priority if options.priority is None else options.priority,
        "marketing": purpose.marketing,
        "sensitive": purpose.sensitive,
        "key": options.key,
        "created_at": now,
        "due_at": due_at,
        "expires_at": creation.expiry(due_at, purpose_name, options.expires_after),
    }
    if (about := options.about) is not None:
        columns |= about_columns(about)
        columns["about_database"] = router.db_for_write(about._meta.model, instance=about)
    return columns
