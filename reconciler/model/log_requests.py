"""How the rules, which do no I/O, ask for logs. `run`, `why` and `explain` each answer them."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Protocol, runtime_checkable

from reconciler.model.rows import Value

# A rank's last error is within this much of its end, after the reports of eight processes.
TAIL_LINES = 1000
TAIL_BYTES = 128 * 1024
# A pod that is torn down has 30 s to end by default, and may write until then.
FOLLOW_FOR = timedelta(seconds=45)


class LogRequest(Value, frozen=True):
    namespace: str
    pod: str
    container: str
    # It asks for the container's last run, since the container has been restarted in place.
    previous: bool = False
    # It asks for what the container goes on to write, too.
    follow: bool = False
    lines: int = TAIL_LINES
    # Only the times of the lines are wanted, to tell whether a run is silent.
    for_times: bool = False


class Excerpt(Value, frozen=True):
    """The lines that show why an attempt failed. They are kept apart from its failure."""

    attempt: int
    pod: str
    text: str


class LogPlan(Protocol):
    """Reads logs to one end, and chooses the next from what the last have said."""

    def next_requests(self, now: datetime) -> Iterable[LogRequest]:
        """Return the requests that are due. Each is returned once."""

    def note_log(self, request: LogRequest, text: str | None, now: datetime) -> None:
        """Take in a log's tail, or None if it can't be read. A followed log may come twice."""


@runtime_checkable
class ReadsLogs(Protocol):
    """The tracker of a kind whose verdicts logs can improve."""

    def log_plans(self, uid: str) -> Iterable[LogPlan]: ...

    def note_logs_read(self, uid: str, now: datetime) -> None:
        """Weigh what the object's plans have been given."""

    def excerpts(self, uid: str) -> Iterable[Excerpt]:
        """Return the excerpts that are new since the last call."""


def due_requests(reader: ReadsLogs, uid: str, now: datetime) -> list[tuple[LogPlan, LogRequest]]:
    return [(plan, each) for plan in reader.log_plans(uid) for each in plan.next_requests(now)]
