"""Makes text from the cluster safe to store and to print."""

import re

NAME_LIMIT = 512
MESSAGE_LIMIT = 8192

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
# Control characters, and those that reorder what a terminal shows.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def storable(text: str, limit: int = MESSAGE_LIMIT) -> str:
    """Drop what PostgreSQL refuses, and cut to `limit` bytes of UTF-8."""
    if text.isascii() and "\x00" not in text:
        return text[:limit]
    return _UNSTORABLE.sub("", text).encode()[:limit].decode(errors="ignore")


def printable(text: str) -> str:
    """Return one line in which nothing is an instruction to a terminal."""
    flat = re.sub(r"[\t\r\n]+", " ", text)
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], flat)


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def number(value: float) -> str:
    """Write a count, or an amount of GPUs, which MIG slices can make a fraction."""
    return f"{value:,.2f}".rstrip("0").removesuffix(".")
