"""Finds a run that keeps failing soon after each start, though no single pod shows a loop."""

from datetime import datetime, timedelta
from itertools import pairwise

from reconciler.model import causes
from reconciler.pods.crash_loops import HEALTHY_RUN, patience_after
from reconciler.runs.details import RunCause
from reconciler.runs.state.facts import RunFacts
from reconciler.runs.state.members import RUNNING
from reconciler.runs.waiting import stuck_after
from reconciler.runs.wording import tell_failure, tell_gpus
from reconciler.util.times import LONG_AGO, format_time

# One restart is what a budget is for, and two may be bad luck.
_FEWEST_FAILURES = 3
# We look this far back for the start of a loop, which then stays in the row.
_MOST_FAILURES = 200
# A Job waits for up to six minutes before it replaces a failed pod.
_LONGEST_BACKOFF = timedelta(minutes=6)


def find_restart_loop(facts: RunFacts) -> tuple[RunCause, datetime] | None:
    """Return the loop, and the time at which it will be over if nothing fails again."""
    is_known = facts.previous is not None and facts.previous.cause == causes.CRASH_LOOPING
    if facts.run.budget.is_spent and not is_known:
        return None  # its next failure is its last
    times = _quick_failures(facts, 2 * _FEWEST_FAILURES if is_known else _MOST_FAILURES)
    last = facts.blame or (facts.failures[-1] if facts.failures else None)
    if len(times) < _FEWEST_FAILURES or last is None:
        return None
    until = _over_at(facts, times)
    if facts.now >= until:
        return None
    since = times[0]
    if facts.previous and is_known:
        since = min(since, facts.previous.details.cause_since or since)
    gpus = facts.evidence.gpus_held
    held = f", and holds {tell_gpus(gpus)}" if gpus else ""
    what = f"it has kept failing soon after each start since {format_time(since)}{held}"
    cause = RunCause(
        word=causes.CRASH_LOOPING,
        message=f"{what}; last time, {tell_failure(last)}",
        since=since,
        stuck_after=stuck_after(causes.CRASH_LOOPING, facts),
    )
    return cause, until


def _quick_failures(facts: RunFacts, most: int) -> list[datetime]:
    """Return the times of the latest failures that each came soon after the one before."""
    evidence = facts.evidence
    ended = (each for each in facts.failures[-most:] if each.attempt < evidence.number)
    times = [each.failed_at for each in ended if each.reason not in causes.DISRUPTIONS]
    failed_pods = evidence.causes.of(evidence.number)
    # Where other pods succeed, the failures are those of single tasks.
    if failed_pods and facts.blame and facts.blame.replicated_job not in evidence.attempt.succeeded:
        times += failed_pods.crash_times
    times = [time for time in times if time >= (evidence.turned_at or LONG_AGO)]
    longest_gap = HEALTHY_RUN + (_LONGEST_BACKOFF if facts.run.retries_pods else timedelta())
    gaps = enumerate(pairwise(times), 1)
    starts = (index for index, (before, after) in gaps if after - before >= longest_gap)
    return times[max(starts, default=0) :]


def _over_at(facts: RunFacts, times: list[datetime]) -> datetime:
    started_at = facts.evidence.members.last_start
    if started_at and started_at >= times[-1] and facts.count(RUNNING):
        return started_at + patience_after(times[-1] - times[-2])
    return times[-1] + HEALTHY_RUN
