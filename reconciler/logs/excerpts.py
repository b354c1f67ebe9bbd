"""Chooses the words that a person reads: the summary and the excerpt."""

import re
from collections.abc import Iterable
from itertools import pairwise

from reconciler.logs.one_process.errors import LoggedError
from reconciler.logs.parse.lines import LineKind, LogLine, clip, unfolded
from reconciler.util.secrets import mask

SUMMARY_CHARACTERS = 600
EXCERPT_LINES = 50
EXCERPT_BYTES = 8192
_EXCERPT_LINE_CHARACTERS = 1000
_LINES_AFTER_SUMMARY = 12

_LOG_HEADER = re.compile(
    r"^(?:\[[IWEF][^\]]{0,100}\.[ch](?:pp)?:\d{1,6}\] "
    r"|[IWEF]\d{4,8} [\d:.]{8,20} {1,9}\d{1,20} \S{1,200}\] "
    r"|[\d-]{10} [\d:.]{8,20}: [IWEF] \S{1,200}\] "
    r"|\S{1,253}:\d{1,9}:\d{1,9} \[\d{1,3}\] \S{1,100} (?=NCCL WARN)"
    r"|\S{1,300}\.py:\d{1,6}: (?=\w{0,30}Warning)"
    r"|what\(\): {1,2}|\| )(?:\[PG [^\]]{1,80}\] )?"
)
# Libraries add general advice to these messages. The notice of a dump also names a victim.
_ADVICE = re.compile(
    r" ?(?:This is typically caused by|This typically indicates|This is most likely caused by"
    r"|If reserved (?:but unallocated )?memory is|\(Triggered internally at).*"
    r"|^Received a .{0,200}?(?=Last enqueued)|This most likely indicates .{0,300}absl::Status: "
)
_NO_WORDS = re.compile(r"[ ~^=*-]*$")


def summary(error: LoggedError) -> str:
    text = _ADVICE.sub("", _LOG_HEADER.sub("", error.line.text.strip()))
    later = [line for line in error.message if line.number > error.line.number]
    if text.endswith(":") and later:
        # TensorFlow first says where the failed operation was defined, and then what went wrong.
        node = next((i for i, line in enumerate(later[:-1]) if line.text.startswith("Node:")), -1)
        text += " " + later[node + 1].text.strip()
    elif detail := [b for a, b in pairwise(later) if _gives_last_error(a, b)]:
        text = f"{text} {detail[0].text}"
    elif text == "AssertionError":
        source = [line.text.strip() for line in error.lines if " assert " in line.text]
        text = ": ".join([text, *source[-1:]])
    return one_line(text)


def _gives_last_error(heading: LogLine, line: LogLine) -> bool:
    return heading.text == "Last error:" and "CapturedTraceback" not in line.text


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
