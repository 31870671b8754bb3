import re

# NUL breaks PostgreSQL, lone surrogates break every driver, and the rest can drive a terminal.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]+")
_ADDRESS = re.compile(r"""(?<![\w.'+%=-])(?:[\w.'+%=-]+|"[^"@]{1,64}")@[\w-]+(?:\.[\w-]+)*""")


def one_line(text: object, limit: int = 1000) -> str:
    """Text from outside, made safe to store and to show."""
    line = _UNSAFE.sub(" ", str(text)).strip()
    return line if len(line) <= limit else line[: limit - 1] + "…"


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def reply_code(reply: str) -> int | None:
    """The one part of a server's reply that can name nobody."""
    match = re.match(r"(?:HTTP )?([2-5]\d\d)\b", reply)
    return int(match[1]) if match else None


def only_codes(reply: str) -> str:
    """For sensitive mail: a reply or an error may quote the link or the code that it carries."""
    codes = (
        r"(?:HTTP )?[2-5]\d\d\b(?: [245]\.\d{1,3}\.\d{1,3}\b)?"
        r"|[A-Za-z]*(?:Error|Exception|DoesNotExist)\b"
    )
    kept = match[0] if (match := re.match(codes, reply)) else ""
    return reply if reply == kept else f"{kept} (the words are not kept for sensitive mail)".strip()


def without_addresses(text: str) -> str:
    return re.sub(r"(?<![^\s<>\"'])[^\s<>\"'@]*@[^\s<>\"']+", "[address]", text)


def addresses_in(value: object) -> list[str]:
    """Whatever looks like an address in free text, or anywhere in parsed JSON."""
    if isinstance(value, dict | list):
        items = [*value, *value.values()] if isinstance(value, dict) else value
        return [*addresses_in(item) for item in items]
    return [found.lstrip("'") for found in _ADDRESS.findall(str(value))]
