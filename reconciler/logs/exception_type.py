"""What a reader who may not read a log is told of its last error."""

import re

# A class's name ends as Python's convention has it. Any other word before a colon could be data.
_ENDINGS = "Error|Exception|Interrupt|Exit|Timeout|Warning|Iteration|Failure|Expired"
_TYPE = re.compile(
    r"(?:\[rank\d{1,6}\]: ?)?"
    rf"((?:[A-Za-z_]\w{{0,40}}\.){{0,8}}(?:[A-Z_]\w{{0,60}})?(?:{_ENDINGS}))(?::|$)",
    re.ASCII,
)


def exception_type(summary: str) -> str | None:
    """Return the class, such as `KeyError`, that the line begins with, and never its message."""
    found = _TYPE.match(summary)
    return found[1] if found else None
