"""Joins a process's standard output and standard error, where each has a file of its own.

The files' own times say nothing of their order, since a process may flush its output long after it
has failed.
"""

from datetime import datetime
from itertools import dropwhile

from reconciler.logs.digest import read_ending
from reconciler.logs.model import TIE, RankLog
from reconciler.logs.one_process.survival import LASTING_CAUSES
from reconciler.logs.parse.lines import TAIL_CHARACTERS, last_lines, printed_at


def join_streams(out: str, err: str) -> str:
    """Errors come last, unless the times in the logs show progress after all of them."""
    return f"{err}\n{out}" if _outlasts(out, err) else f"{out}\n{err}"


def _outlasts(out: str, err: str) -> bool:
    if (ended_at := _last_entry_at(err)) is None:
        return False
    error = read_ending(RankLog("", err))
    if not error.shows_error or error.is_fatal or error.relayed or error.cause in LASTING_CAUSES:
        return False
    progress_at = read_ending(RankLog("", out)).progress_at
    # A time that a program printed has a made-up year, so it can't be compared with a stamp.
    return bool(progress_at and progress_at.year == ended_at.year and progress_at > ended_at + TIE)


def _last_entry_at(text: str) -> datetime | None:
    """A logger puts its time on the line before a traceback."""
    lines, _ = last_lines(text[-TAIL_CHARACTERS:])
    backwards = [line for line in reversed(lines) if line.text]
    before_frames = list(dropwhile(lambda line: line.text.startswith(" "), backwards[1:]))
    if before_frames and before_frames[0].text.startswith("Traceback "):
        return printed_at([line for line in before_frames[1:2] if line.form.level == "E"])
    return printed_at(backwards[:1])
