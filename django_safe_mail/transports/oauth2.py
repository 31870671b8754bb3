"""The access token for an XOAUTH2 login, over SMTP or IMAP."""

import re
from collections.abc import Callable


class NoToken(Exception):
    pass


def access_token(ask: Callable[[], object]) -> str:
    try:
        token = ask()
    except Exception as error:
        # Its text may quote the client secret, and ours is stored.
        raise NoToken(f"OAUTH2_TOKEN raised {type(error).__name__}.") from error
    if not isinstance(token, str) or not re.fullmatch(r"[!-~]+", token.strip()):
        raise NoToken("OAUTH2_TOKEN must return the access token alone, as a string.")
    return token.strip()
