"""Joins a process's standard output and standard error, where each has a file of its own."""

from datetime import datetime, timedelta

from reconciler.logs.digest import read_ending
from reconciler.logs.model import TIE, RankLog
from reconciler.logs.parse.lines import TAIL_CHARACTERS, last_lines, printed_at

# Copying files changes their times by less than this, and so does a buffer that is flushed at exit.
_CLEARLY_NEWER = timedelta(minutes=10)


def join_streams(out: str, err: str, out_is_newer_by: timedelta) -> str:
    """Errors come last, unless the output shows progress after them."""
    is_outlasted = _outlasts(out, err, out_is_newer_by)
    return f"{err}\n{out}" if is_outlasted else f"{out}\n{err}"


def _outlasts(out: str, err: str, out_is_newer_by: timedelta) -> bool:
    error = read_ending(RankLog("", err))
    if not error.shows_error or error.is_fatal or error.relayed:
        return False
    progress_at = read_ending(RankLog("", out)).progress_at
    failed_at = error.failed_at or error.printed_at or _last_logged_error_at(err)
    # A time that a program printed has a made-up year, so it can't be compared with a stamp.
    if progress_at and failed_at and progress_at.year == failed_at.year:
        return progress_at > failed_at + TIE
    return out_is_newer_by > _CLEARLY_NEWER


def _last_logged_error_at(text: str) -> datetime | None:
    """A logger puts its time on the line before a traceback."""
    lines, _ = last_lines(text[-TAIL_CHARACTERS:])
    starts = [number for number, line in enumerate(lines) if line.text.startswith("Traceback ")]
    before = lines[max(0, starts[-1] - 1) : starts[-1]] if starts else []
    return printed_at([line for line in before if line.form.level == "E"])
