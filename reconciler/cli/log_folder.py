"""Answers the rules' requests for logs from a folder, as the kubelet would have at that time."""

import re
from bisect import bisect_right
from datetime import datetime
from functools import lru_cache
from pathlib import Path

from reconciler.cli.log_files import NotALogError, read_log
from reconciler.cli.output import warn
from reconciler.logs.parse.lines import STAMP
from reconciler.model.log_requests import FOLLOW_FOR, LogRequest
from reconciler.util.times import LONG_AGO, parse_time

_STAMP = re.compile(STAMP)


class LogFolder:
    def __init__(self, folder: Path) -> None:
        # Names come from the objects, so they are looked up and never joined to the folder's path.
        self._paths = {path.name.removesuffix(".gz"): path for path in folder.iterdir()}
        self._lines_of = lru_cache(maxsize=16)(_lines_of)

    def read(self, request: LogRequest, now: datetime) -> str | None:
        names = f"{request.pod}.{request.container}.log", f"{request.pod}.log"
        path = next(filter(None, map(self._paths.get, names)), None)
        if not (path and (found := self._lines_of(path))):
            return None
        lines, times = found
        # The log of a container that has ended is whole, whatever its node's clock said.
        until = now + FOLLOW_FOR if request.follow else now if request.for_times else None
        end = bisect_right(times, until) if until else len(lines)
        return "\n".join(lines[max(0, end - request.lines) : end])


def _lines_of(path: Path) -> tuple[list[str], list[datetime]] | None:
    """A line with no time of its own has that of the line before."""
    try:
        lines = read_log(path).rstrip("\n").split("\n")
    except NotALogError as error:
        warn(f"{error}; going on without it")
        return None
    times = []
    latest = LONG_AGO
    for line in lines:
        stamp = _STAMP.match(line)
        latest = max(latest, (stamp and parse_time(stamp[0])) or LONG_AGO)
        times.append(latest)
    return lines, times
