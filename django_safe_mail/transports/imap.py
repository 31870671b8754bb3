"""A look-up for plain SMTP, in a folder that gets a copy of what the server took."""

import re
import ssl
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from importlib.util import find_spec
from typing import Any

from django.core.exceptions import ImproperlyConfigured

from .. import values
from ..conf import TransportConf
from ..text import describe
from .lookup import LookupClient, LookupFailed
from .oauth2 import access_token
from .providers import Provider
from .smtp_headers import TRY_HEADER, try_id
from .types import Evidence, Handoff, Lookup

_TIMEOUT = 15
_STARTTLS_PORT, _IMPLICIT_TLS_PORT = 143, 993
_CLOCK_SKEW = timedelta(days=1)  # SINCE compares dates, in the server's time zone
_READERS: dict[str, Callable[[Any], object]] = {
    "HOST": values.text,
    "PORT": values.count,
    "USERNAME": values.text,
    "PASSWORD": str,
    "FOLDER": values.text,
    "USE_SSL": values.flag,
    "USE_TLS": values.flag,
}


@dataclass(frozen=True)
class _Account:
    host: str
    port: int
    use_ssl: bool
    use_tls: bool
    username: str
    password: str = field(repr=False)
    folder: str = ""


class Mailbox(Provider):
    """Stands in front of the relay's own provider, whose headers and look-up it keeps."""

    def __init__(self, conf: TransportConf, smtp_backend: Any, relay: Provider) -> None:
        if not find_spec("imapclient"):
            raise ImproperlyConfigured("IMAP needs imapclient, which the `imap` extra installs.")
        self._conf, self._relay = conf, relay
        self._account = _read_account(conf, smtp_backend)
        self._client: Any = None
        self.lookup_interval = relay.lookup_interval
        super().__init__({**relay.options, "imap_password": self._account.password})

    @property
    def can_look_up(self) -> bool:
        return True

    def smtp_headers(self, handoff: Handoff) -> dict[str, Any]:
        return self._relay.smtp_headers(handoff)

    def look_up(self, client: LookupClient, lookup: Lookup) -> Iterator[Evidence]:
        # After a crash, nothing on record says which of several recipients the server took.
        if (lookup.was_reported or len(lookup.recipients) == 1) and self._has_copy(lookup):
            yield from (Evidence(address) for address in lookup.recipients)
        elif self._relay.can_look_up:
            yield from self._relay.look_up(client, lookup)

    def open(self) -> str:
        """Log in if need be, and open the folder read-only. Returns its name."""
        try:
            self._client = self._client or self._log_in()
            folder: str = self._account.folder or self._client.find_special_folder(rb"\Sent")
            if not folder:
                raise LookupError("The mailbox has no Sent folder. Name one as FOLDER.")
            self._client.select_folder(folder, readonly=True)
        except Exception as error:
            raise self._failure(error) from None
        return folder

    def close(self) -> None:
        client, self._client = self._client, None
        if client:
            with suppress(Exception):
                client.logout()
            with suppress(Exception):
                client.shutdown()

    def _has_copy(self, lookup: Lookup) -> bool:
        if lookup.token is None:
            return False
        wanted = try_id(lookup.token, lookup.recipients)
        self.open()
        try:
            # Some servers index only the usual headers, and some relays replace the Message-ID.
            by_id = ["HEADER", "Message-ID", lookup.message.fields.message_id.strip().encode()]
            since = ["SINCE", (lookup.since - _CLOCK_SKEW).date()]
            found = self._client.search([*since, "OR", "HEADER", TRY_HEADER, wanted, *by_id])
            copies = self._client.fetch(found, [f"BODY.PEEK[HEADER.FIELDS ({TRY_HEADER})]"])
        except Exception as error:
            raise self._failure(error) from None
        header = re.compile(rf"^{TRY_HEADER}:\s*{wanted}\s*$".encode(), re.I | re.M)
        parts = (part for copy in copies.values() for part in copy.values())
        return any(isinstance(part, bytes) and header.search(part) for part in parts)

    def _log_in(self) -> Any:
        from imapclient import IMAPClient

        account, context = self._account, ssl.create_default_context()
        seconds = min(self._conf.timeout.total_seconds(), _TIMEOUT)
        self._client = client = IMAPClient(
            account.host, account.port, ssl=account.use_ssl, ssl_context=context, timeout=seconds
        )
        if account.use_tls:
            client.starttls(context)
        if self._conf.oauth2_token and not account.password:
            client.oauth2_login(account.username, access_token(self._conf.oauth2_token))
        elif (account.username + account.password).isascii():
            client.login(account.username, account.password)
        else:  # LOGIN takes only ASCII
            client.plain_login(account.username, account.password)
        return client

    def _failure(self, error: Exception) -> LookupFailed:
        self.close()
        return LookupFailed(f"IMAP: {describe(error)}")


def _read_account(conf: TransportConf, smtp_backend: Any) -> _Account:
    given: dict[str, Any] = {}
    for key, value in conf.imap.items():
        if (name := str(key).strip().upper()) not in _READERS:
            hint = values.suggest(key, _READERS)
            raise ImproperlyConfigured(f"IMAP[{key!r}] is not a setting. {hint}")
        try:
            if value not in (None, ""):
                given[name] = _READERS[name](value)
        except ValueError as error:
            raise ImproperlyConfigured(f"IMAP[{key!r}] {error}.") from None
    if "USERNAME" not in given:
        given["USERNAME"] = smtp_backend.username
        if not conf.oauth2_token:
            given.setdefault("PASSWORD", smtp_backend.password)
    if not given.get("HOST"):
        raise ImproperlyConfigured("IMAP needs a HOST.")
    if not (given["USERNAME"] and (given.get("PASSWORD") or conf.oauth2_token)):
        raise ImproperlyConfigured("IMAP needs a USERNAME, and a PASSWORD or OAUTH2_TOKEN.")
    # Unencrypted only if USE_SSL is turned off in so many words.
    on_starttls_port = given.get("PORT") == _STARTTLS_PORT and "USE_SSL" not in given
    use_tls = given.get("USE_TLS", on_starttls_port)
    use_ssl = given.get("USE_SSL", not use_tls)
    if use_tls and use_ssl:
        raise ImproperlyConfigured("IMAP takes USE_SSL or USE_TLS, and not both.")
    port = given.get("PORT", _IMPLICIT_TLS_PORT if use_ssl else _STARTTLS_PORT)
    login = given["USERNAME"], given.get("PASSWORD", "")
    return _Account(given["HOST"], port, use_ssl, use_tls, *login, given.get("FOLDER", ""))
