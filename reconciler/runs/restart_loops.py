"""Finds a run that keeps failing soon after each start, though no single pod shows a loop."""

from datetime import datetime, timedelta
from itertools import pairwise

from reconciler.pods.crash_loops import HEALTHY_RUN, patience_after
from reconciler.pods.diagnosis import DISRUPTIONS
from reconciler.pods.troubles import CRASH_LOOP
from reconciler.runs.case import Case
from reconciler.runs.details import Cause
from reconciler.runs.members import RUNNING
from reconciler.runs.sentences import tell_failure, tell_gpus
from reconciler.util.times import LONG_AGO, format_time

# One restart is what a budget is for, and two may be bad luck.
_FEWEST_FAILURES = 3
# We look this far back for the start of a loop, which then stays in the row.
_MOST_FAILURES = 200
# A Job waits for up to six minutes before it replaces a failed pod.
_LONGEST_BACKOFF = timedelta(minutes=6)


def find_restart_loop(case: Case) -> tuple[Cause, datetime] | None:
    """Return the loop, and the time at which it will be over if nothing fails again."""
    is_known = case.previous is not None and case.previous.cause == CRASH_LOOP
    if case.run.budget.is_spent and not is_known:
        return None  # its next failure is its last
    times = _quick_failures(case, 2 * _FEWEST_FAILURES if is_known else _MOST_FAILURES)
    last = case.blame or (case.failures[-1] if case.failures else None)
    if len(times) < _FEWEST_FAILURES or last is None:
        return None
    until = _over_at(case, times)
    if case.now >= until:
        return None
    since = times[0]
    if case.previous and is_known:
        since = min(since, case.previous.details.cause_since or since)
    gpus = case.evidence.gpus_held
    held = f", and holds {tell_gpus(gpus)}" if gpus else ""
    what = f"it has kept failing soon after each start since {format_time(since)}{held}"
    cause = Cause(
        word=CRASH_LOOP,
        message=f"{what}; last time, {tell_failure(last)}",
        since=since,
        stuck_after=case.evidence.shared.settings.stuck_after,
    )
    return cause, until


def _quick_failures(case: Case, most: int) -> list[datetime]:
    """Return the times of the latest failures that each came soon after the one before."""
    evidence = case.evidence
    ended = (each for each in case.failures[-most:] if each.attempt < evidence.number)
    times = [each.failed_at for each in ended if each.reason not in DISRUPTIONS]
    suspects = evidence.causes.of(evidence.number)
    # Where other pods succeed, the failures are those of single tasks.
    if suspects and case.blame and case.blame.replicated_job not in evidence.attempt.succeeded:
        times += suspects.crash_times
    times = [time for time in times if time >= (evidence.turned_at or LONG_AGO)]
    longest_gap = HEALTHY_RUN + (_LONGEST_BACKOFF if case.run.retries_pods else timedelta())
    gaps = enumerate(pairwise(times), 1)
    starts = (index for index, (before, after) in gaps if after - before >= longest_gap)
    return times[max(starts, default=0) :]


def _over_at(case: Case, times: list[datetime]) -> datetime:
    started_at = case.evidence.members.last_start
    if started_at and started_at >= times[-1] and case.count(RUNNING):
        return started_at + patience_after(times[-1] - times[-2])
    return times[-1] + HEALTHY_RUN
