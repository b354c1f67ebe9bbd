"""What holds up a run that has not ended: its queue, its pods, or the lack of them."""

from datetime import datetime

from reconciler.pods import events, starting, troubles
from reconciler.runs.adapter import Group
from reconciler.runs.details import RunCause
from reconciler.runs.state import members
from reconciler.runs.state.facts import RunFacts
from reconciler.runs.state.members import FAILED, PENDING, RUNNING, SUCCEEDED, TroubledPod
from reconciler.runs.wording import tell_gpus
from reconciler.schedulers.protocol import Hold
from reconciler.util.text import plural
from reconciler.util.times import LONG_AGO, soonest

# What one rank does, and what several do, when they have each cause.
_VERBS = {
    troubles.NODE_DOWN: ("has lost its node", "have lost their node"),
    troubles.TERMINATING: ("old pod is stuck terminating", "old pods are stuck terminating"),
    starting.UNSCHEDULABLE: ("can't be scheduled",) * 2,
    starting.GATED: ("waits on a scheduling gate", "wait on a scheduling gate"),
    events.PROBE_FAILED: ("keeps failing a probe", "keep failing a probe"),
    troubles.CRASH_LOOP: ("keeps crashing", "keep crashing"),
    troubles.NOT_READY: ("isn't ready", "aren't ready"),
}
_CANNOT_START = ("can't start",) * 2
_UNPLACED = (starting.UNSCHEDULABLE, starting.GATED)


def of_pods(facts: RunFacts) -> tuple[RunCause | None, datetime | None]:
    """Return the trouble that matters most, and when another may appear although no event has."""
    present = facts.evidence.members
    stuck_after = facts.evidence.shared.settings.stuck_after
    look_again = None
    for word in members.CAUSES_IN_ORDER if present.is_troubled else ():
        if word == events.REFUSED and (cause := _refused(facts)):
            return cause, look_again
        if not (found := present.worst(word, facts.now)) or not _holds_it_up(word, facts):
            continue
        if cause := _of_held_pod(facts, found[0]):
            return cause, look_again
        trouble = found[0].trouble
        if members.is_due(trouble, stuck_after, facts.now):
            return _of_pod(facts, *found), soonest(facts.now, look_again, trouble.until)
        look_again = soonest(facts.now, look_again, trouble.counts_from(stuck_after))
    cause = _no_pod(facts)
    if cause is None and (since := _short_of_pods_since(facts)):
        if facts.now < since + stuck_after:
            return None, soonest(facts.now, look_again, since + stuck_after)
        cause = _job_without_pod(facts, since)
    if cause and not cause.is_stuck(facts.now):  # until then, its pods are only on their way
        return None, soonest(facts.now, look_again, cause.stuck_at)
    return cause, look_again


def of_queue(facts: RunFacts) -> RunCause | None:
    hold = facts.scheduler.hold_on_suspended(facts.waiter)
    return _cause_of(hold, hold.message) if hold else None


def _of_held_pod(facts: RunFacts, troubled: TroubledPod) -> RunCause | None:
    """A scheduler may know better than a pod why that has no node, and whether waiting helps."""
    if troubled.trouble.cause not in _UNPLACED:
        return None
    hold = facts.scheduler.hold_on_pod(facts.waiter, troubled.pod)
    if hold is None:
        return None
    message = _what_runs(facts) + hold.message
    return _cause_of(hold, message, pod=troubled.pod.metadata.name)


def _cause_of(hold: Hold, message: str, pod: str | None = None) -> RunCause:
    return RunCause(
        word=hold.cause,
        message=message,
        since=hold.since,
        stuck_after=hold.stuck_after,
        pod=pod,
        setback=hold.setback,
    )


def _holds_it_up(word: str, facts: RunFacts) -> bool:
    """A suspended run only waits for its pods to end. Others don't if all their ranks are up."""
    if facts.run.suspended:
        return word == troubles.TERMINATING
    return word != troubles.TERMINATING or facts.count(RUNNING, SUCCEEDED) < facts.run.pods


def _of_pod(facts: RunFacts, troubled: TroubledPod, count: int) -> RunCause:
    pod = troubled.pod
    trouble = troubled.trouble
    previous = facts.previous
    verb = _VERBS.get(trouble.cause, _CANNOT_START)[count > 1]
    words = facts.evidence.attempt.why_blocked(pod.metadata.name, troubled.rank)
    words = words if words and trouble.cause in troubles.CANNOT_START else trouble.message
    words = words.removeprefix(f"the pod {_VERBS[starting.UNSCHEDULABLE][0]}: ")
    words = words.removeprefix(f"the pod {_VERBS[starting.GATED][0]}: ")
    counted_as_running = not pod.deleting and members.state_of(pod) == RUNNING
    if not counted_as_running:
        lead = _what_runs(facts)
    else:
        lead = _what_runs(facts, joint=", but") if facts.count(RUNNING) > count else ""
    if not lead and trouble.cause != troubles.TERMINATING:
        lead = f"{count} of {plural(max(count, facts.run.ranks), 'rank')}"
    else:
        lead += str(count)
    who = f"{'such as' if count > 1 else 'namely'} {troubled.who}"
    since = trouble.since
    if trouble.cause in _UNPLACED:
        since = max(since, facts.scheduler.released_at(facts.waiter, pod) or since)
    if previous and (previous.cause, previous.attempt) == (trouble.cause, facts.evidence.number):
        same_pod = previous.details.troubled_pod == pod.metadata.name
        since = (same_pod and previous.details.cause_since) or since
    return RunCause(
        word=trouble.cause,
        message=f"{lead} {verb}, {who}: {words}",
        since=since,
        stuck_after=facts.evidence.shared.settings.stuck_after,
        pod=pod.metadata.name,
        node=pod.spec.node_name or None,
        report=trouble.report,
    )


def _refused(facts: RunFacts) -> RunCause | None:
    turned_at = facts.turned_at or LONG_AGO
    previous = facts.previous
    report = facts.evidence.members.refusal(turned_at)
    missing = _missing_pods(facts)
    if report is None or facts.run.suspended or (facts.run.pods and missing <= 0):
        return None
    # Each refusal is an Event of its own, and the first ones expire.
    since = max(report.first_at, facts.evidence.members.newest, turned_at)
    if previous and previous.cause == report.topic and previous.details.cause_since:
        since = max(min(since, previous.details.cause_since), turned_at)
    what = f"{plural(missing, 'pod')} can't be created" if missing > 0 else "it can't be created"
    return RunCause(
        word=report.topic,
        message=f"{_what_runs(facts)}{what}: {_without_pod_name(report.words)}",
        since=since,
        stuck_after=facts.evidence.shared.settings.stuck_after,
    )


def _no_pod(facts: RunFacts) -> RunCause | None:
    run = facts.run
    present = facts.evidence.members
    if run.suspended or run.runs_elsewhere or run.reported.active or run.reported.ran:
        return None
    if facts.count(PENDING, RUNNING, SUCCEEDED, FAILED) or facts.turned_at is None:
        return None
    if run.retries_pods and present.pods:
        return None  # a pod that is being deleted is replaced only when it has gone
    failed_at = facts.failures[-1].failed_at if facts.failures else None
    if facts.evidence.number and not failed_at:
        return None  # nothing says when the restart began, so it may only just have
    return RunCause(
        word=troubles.NO_POD,
        message=f"no pod has been created, and {_who_owes(facts)}",
        since=max(facts.turned_at, present.newest, present.last_removal, failed_at or LONG_AGO),
        stuck_after=facts.evidence.shared.settings.stuck_after,
    )


def _missing_pods(facts: RunFacts) -> int:
    """Count the pods that should exist by now, and don't."""
    present = facts.evidence.members
    number = facts.evidence.number

    def done(group: Group) -> int:
        """A pod that works alone makes room for the next one when it succeeds."""
        return 0 if group.works_alone else present.count(number, [group], SUCCEEDED)

    return sum(
        max(0, g.pods - g.pods_not_due - present.count(number, [g], PENDING, RUNNING) - done(g))
        for g in facts.run.groups
    )


def _short_of_pods_since(facts: RunFacts) -> datetime | None:
    present = facts.evidence.members
    if facts.run.suspended or not (
        present.jobs and facts.evidence.sees_pods and _missing_pods(facts)
    ):
        return None
    return max(facts.turned_at or LONG_AGO, present.newest, present.last_removal)


def _job_without_pod(facts: RunFacts, since: datetime) -> RunCause | None:
    """Find a Job that has no pod although other Jobs of the run have, or had."""
    present = facts.evidence.members
    locate = facts.evidence.shared.adapter.locate
    pods = members.placed(
        present.pods.values(), facts.evidence.shared.adapter, facts.evidence.number
    )
    with_pods = {place.job for _, place in pods}
    names = [
        job.metadata.name
        for job in present.jobs.values()
        if job.reports_no_pod and not job.metadata.deletion_timestamp
        if (place := locate(job.metadata)) and place.attempt == facts.evidence.number
        if place.job not in with_pods and (group := facts.run.group(place.job[0])) and group.pods
    ]
    if not names:
        return None
    which = f"{len(names)} Jobs, such as {min(names)}, have" if names[1:] else f"Job {names[0]} has"
    return RunCause(
        word=troubles.NO_POD,
        message=f"{_what_runs(facts)}{which} no pod, and {_who_owes(facts)}",
        since=since,
        stuck_after=facts.evidence.shared.settings.stuck_after,
    )


def _who_owes(facts: RunFacts) -> str:
    jobs = facts.evidence.members.jobs
    if any(job.is_suspended for job in jobs.values()):
        return "its Jobs are suspended though it is not; check what manages them, such as Kueue"
    owner = "Job" if jobs else facts.run.kind
    other = facts.run.pods_may_wait_for and f", and check {facts.run.pods_may_wait_for}"
    return f"no Event says why; check that the {owner} controller is running{other}"


def _what_runs(facts: RunFacts, *, joint: str = ";") -> str:
    """These figures are the row's `pods_running` and `gpus_held`, so that they never disagree."""
    running = facts.count(RUNNING)
    if running == 0:
        return ""
    runs, holds = ("runs", "holds") if running == 1 else ("run", "hold")
    told = f"{running} of {plural(max(running, facts.run.ranks), 'rank')} {runs}"
    if held := facts.evidence.gpus_held:
        told += f" and {holds}" if held == facts.gpus_running else ", and its pods hold"
        told += f" {tell_gpus(held)}"
    return f"{told}{joint} "


def _without_pod_name(refusal: str) -> str:
    """A Job tries a new random name each time, which would change the message and cause a write."""
    _, found, why = refusal.partition('" is forbidden: ')
    return why if found and refusal.startswith("Error creating: pods") else refusal
