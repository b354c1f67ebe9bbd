r"""Marks the part of a message that a log said, so that each reader gets what they may see.

A marked part is `\x01` its stand-in, `\x02` the log's text, `\x03`. Outside text can't hold these
characters. A message may be cut at its end, so a part that isn't closed runs to the end. The SQL
functions `with_log` and `without_log` read the same form.
"""

import re

_MARKED = re.compile("\x01([^\x02]*)\x02?([^\x03]*)\x03?")


def mark(log_text: str, stand_in: str) -> str:
    return f"\x01{stand_in}\x02{log_text}\x03"


def with_log(message: str) -> str:
    return _MARKED.sub(r"\2", message)


def without_log(message: str) -> str:
    return _MARKED.sub(r"\1", message)
