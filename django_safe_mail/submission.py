"""The caller's side: from a message or a builder to a row in the caller's transaction."""

import json
from collections.abc import Callable, Sequence
from typing import Any, Unpack

from django.core.mail import EmailMessage
from django.db import router, transaction

from .conf import DEFAULT_TRANSPORT, get_conf
from .lifecycle import creation, keys
from .lifecycle.creation import Draft
from .lifecycle.preparation import claiming_purpose, prepare
from .message.builder_call import BuilderCall
from .message.credentials import holds_credential, is_sent_by_login_flow
from .message.freeze import content_digest
from .message.frozen import FORMAT_VERSION
from .models import EmailAttempt, State
from .models.attempt import about_columns, new_id
from .options import Block, OptionArguments, Options, mail_options
from .runners import wake
from .storage import clock, databases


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
        columns["sensitive"] |= holds_credential(json.dumps(call.arguments))
        attempt = EmailAttempt(state=State.RENDERING, **columns)
        key = None
        if attempt.key:
            # This spares a double click its second build. The recipients get their own turn later.
            scope = ["", call.builder, json.dumps(call.arguments, sort_keys=True)]
            key = keys.Key(keys.digest(attempt.key, scope), attempt.pk, "")
        submit([Draft(attempt, call.pack(), key)], block)
    return (block.suppressed or [attempt])[0]


def draft(message: EmailMessage, block: Block, default_transport: str) -> Draft:
    """Raises ValueError for a message that cannot be sent, before anything is written."""
    purpose = block.options.purpose or claiming_purpose(message)
    columns = _columns(block.options, purpose, default_transport)
    frozen, described = prepare(message, columns)
    attempt = EmailAttempt(state=State.QUEUED, **columns | described)
    if not attempt.key:
        return Draft(attempt, frozen.pack())
    key = keys.Key(
        keys.digest_for(attempt.key, attempt.addresses()), attempt.pk, content_digest(frozen)
    )
    return Draft(attempt, frozen.pack(), key)


def submit(drafts: Sequence[Draft], block: Block, *, savepoint: bool = False) -> None:
    """With `savepoint`, a database error leaves the caller's transaction usable."""
    database = block.options.using or databases.home()
    contents_by_key = _check_one_message_per_key(drafts, block, database)

    def write() -> None:
        if database != databases.home():
            databases.register(database)
        with transaction.atomic(database, savepoint=savepoint):
            queued, suppressed = creation.admit(database, drafts)
            wake.for_mail(queued)
        block.report(queued, suppressed)

    databases.after_commits(databases.awaited_by(database), write)
    block.content_by_key.update(contents_by_key)


def _check_one_message_per_key(
    drafts: Sequence[Draft], block: Block, database: str
) -> dict[str, str]:
    seen: dict[str, str] = {}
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
    return seen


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
        "sensitive": purpose.sensitive or is_sent_by_login_flow(),
        "key": options.key,
        "created_at": now,
        "due_at": due_at,
        "expires_at": creation.expiry(due_at, purpose_name, options.expires_after),
    }
    if (about := options.about) is not None:
        columns |= about_columns(about)
        columns["about_database"] = router.db_for_write(about._meta.model, instance=about)
    return columns
