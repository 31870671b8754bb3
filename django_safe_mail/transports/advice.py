"""What to change when a test mail fails."""

import re

from ..text import reply_code
from .base import Transport
from .smtp import SmtpTransport
from .types import Verdict

_TLS_BY_PORT = "Port 587 takes use_tls (EMAIL_USE_TLS), and port 465 use_ssl (EMAIL_USE_SSL)."
_BY_ERROR = {
    "gaierror|NameResolution": "The host's name is unknown. Check its spelling.",
    "ConnectionRefused": "Nothing listens there. Check the host and the port.",
    "CERTIFICATE_VERIFY_FAILED": (
        "Use the host name that is in the server's certificate. For a private authority, name "
        "its certificate in SSL_CERT_FILE, or for an API in REQUESTS_CA_BUNDLE."
    ),
    "^HTTP (3..|404|405)": "That is not the API's address. Check the URL.",
    "NoToken": "Mend the function that OAUTH2_TOKEN names. Call it in a shell to see its error.",
}
_BY_VERDICT = {
    Verdict.UNKNOWN: "No clear answer came. Check the inbox, TIMEOUT, and any proxy in between.",
    Verdict.PERMANENT: "The address or the message was refused. Try another address.",
    Verdict.TEMPORARY: "The server asks for a later try, as with greylisting. The outbox retries.",
    Verdict.BUSY: "The account has too many connections open. Lower CONNECTIONS, or try again.",
}
_THE_ACCOUNT = (
    "Check that the credentials are right, that the account is active and within its limits, "
    "and that it may send from this address (DEFAULT_FROM_EMAIL, or --from)."
)


def advice(transport: Transport, verdict: Verdict, step: str, words: str) -> str:
    for pattern, hint in _BY_ERROR.items():
        if re.search(pattern, words):
            return hint
    if verdict in _BY_VERDICT:
        return _BY_VERDICT[verdict]
    if isinstance(transport, SmtpTransport):
        return _for_smtp(transport, step, words)
    return "Check the URL, and any firewall or proxy." if step == "connect" else _THE_ACCOUNT


def _for_smtp(transport: SmtpTransport, step: str, words: str) -> str:
    backend = transport.backend
    is_encrypted = backend.use_tls or backend.use_ssl
    if step in ("connect", "ehlo", "starttls"):
        if reply_code(words):
            return "The server turns this machine away. Ask whoever runs it, or try again later."
        return f"Check the host and the port, and that no firewall blocks it. {_TLS_BY_PORT}"
    if not is_encrypted and ("NotSupported" in words or "STARTTLS" in words.upper()):
        return f"The server wants an encrypted connection. {_TLS_BY_PORT}"
    if step == "login" and transport.conf.oauth2_token:
        return "Check that the token is fresh, is for this username, and has the scope to send."
    if step == "login":
        return (
            "Check the username and the password (EMAIL_HOST_USER, EMAIL_HOST_PASSWORD). Gmail "
            "wants an app password, and Microsoft 365 wants OAUTH2_TOKEN."
        )
    if not (backend.username and (backend.password or transport.conf.oauth2_token)):
        return (
            "No login is set, and the server may want one: give a username and a password "
            f"(EMAIL_HOST_USER, EMAIL_HOST_PASSWORD). {_THE_ACCOUNT}"
        )
    return _THE_ACCOUNT
