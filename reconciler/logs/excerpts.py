"""Quotes lines of a log, masked and cut to size."""

import re
from collections.abc import Iterable

from reconciler.logs.parse.lines import LineKind, LogLine, clip, unfolded
from reconciler.util.secrets import mask

SUMMARY_CHARACTERS = 600
EXCERPT_LINES = 50
EXCERPT_BYTES = 8192
_EXCERPT_LINE_CHARACTERS = 1000
_LINES_AFTER_SUMMARY = 12

_NO_WORDS = re.compile(r"[ ~^=*-]*$")


def one_line(text: str) -> str:
    return clip(mask(text.strip()), SUMMARY_CHARACTERS)


def excerpt(lines: Iterable[LogLine], key: LogLine | None = None) -> str:
    """Quote these lines. Where they are too many, keep the key line and those before it."""
    ordered = sorted({line.number: line for line in lines}.values())
    texts: list[str] = []
    key_at = 0
    previous = None
    for line in (part for whole in ordered for part in unfolded(whole)):
        # A thousand threads fail the same assertion, in lines that differ only in their numbers.
        repeated = line.form is previous and line.form.kind is not LineKind.PROGRESS
        if line is key or not (repeated or _NO_WORDS.match(line.text)):
            texts.append(line.text)
        key_at = len(texts) if line is key else key_at
        previous = line.form
    end = min(len(texts), key_at + _LINES_AFTER_SUMMARY) if key_at else len(texts)
    masked = mask("\n".join(texts[max(0, end - 2 * EXCERPT_LINES) : end])).split("\n")
    kept = [clip(text, _EXCERPT_LINE_CHARACTERS) for text in masked[-EXCERPT_LINES:]]
    after = end - key_at if key_at else 0
    size = sum(len(text.encode()) + 1 for text in kept)
    while size > EXCERPT_BYTES:
        drop_last = after > 2 or after >= len(kept) - 1
        after -= drop_last
        size -= len(kept.pop(-1 if drop_last else 0).encode()) + 1
    return "\n".join(kept)
