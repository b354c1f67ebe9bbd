"""Makes text from the cluster safe to store and to print."""

import re

from reconciler.util.secrets import mask

NAME_LIMIT = 512
MESSAGE_LIMIT = 8192

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
# Control characters, and those that reorder what a terminal shows.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# A terminal's escape sequence, also as Go, Python and JSON write it within a quoted string.
_ESCAPE = re.compile(
    r"\x1b\[[0-?]{0,40}+[ -/]{0,4}+[@-~]|\x1b\][^\x07\x1b\n]{0,2000}+(?:\x07|\x1b\\)"
    r"|\x1b[()][0-B]|(?:\x9b|\\(?:x1b|u001b|033)\[)[0-9;]{0,40}+m"
)
# These show nothing, or reorder what is shown. Tabs and line feeds are not among them.
_INVISIBLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\xad\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff"
    "\ud800-\udfff]+"
)
# This much is read beyond a limit, so that a secret which crosses the limit is still recognised.
_READ_AHEAD = 1024


def sanitize(text: str, limit: int = MESSAGE_LIMIT) -> str:
    """Clean and mask text that someone else wrote, and cut it to `limit` bytes of UTF-8."""
    read = text[: limit + _READ_AHEAD]
    lines = without_escapes(read).replace("\r\n", "\n").replace("\r", "\n")
    masked = mask(without_invisibles(lines))
    if len(read) < len(text):
        # The word that the cut falls in could be the start of a secret.
        masked = masked[: max(masked.rfind(" "), masked.rfind("\n"), len(masked) - _READ_AHEAD, 0)]
    return storable(masked, limit)


def without_escapes(text: str) -> str:
    may_have_one = "\x1b" in text or "\x9b" in text or "\\" in text
    return _ESCAPE.sub("", text) if may_have_one else text


def without_invisibles(text: str) -> str:
    return _INVISIBLE.sub("", text)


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
