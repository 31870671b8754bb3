"""Words that show a refusal to be about the account, under a code that blames the mail.

Outlook.com answers a locked account with 5.3.4, the code for a message that is too big. These
words only ever keep mail queued, so a wrong match loses nothing.
"""

import re

from ..text import without_addresses

_THE_ACCOUNT = re.compile(
    r"""
    \byour\ (\w+\ )?account | \b(sign|log).?in\b | password | authenticat | credential | api.?key
    | relay(ing)?\ (access\ )?(denied|not) | not\ verified | unverified
    | outgoing | outbound | submission.?quota | from\ sending | sending\ (is|has|limit|quota)
    | daily | hourly | per\ (hour|day) | configuration\ set | ip.?pool | subaccount
    """,
    re.IGNORECASE | re.VERBOSE,
)
_LINK_OR_HOST = re.compile(r"https?://[^\s\"]+|(?<![\w.-])[a-z0-9.-]+\.[a-z]{2,}\b")


def own_words(reply: str) -> str:
    """Without addresses, links and host names, in which any word may turn up."""
    return _LINK_OR_HOST.sub("", without_addresses(reply))


def blames_account(reply: str) -> bool:
    return bool(_THE_ACCOUNT.search(own_words(reply)))
