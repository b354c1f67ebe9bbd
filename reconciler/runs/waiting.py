"""What holds up a run that has not ended: its queue, its pods, or the lack of them."""

from datetime import datetime, timedelta

from reconciler.model import causes
from reconciler.runs import members
from reconciler.runs.adapter import Group
from reconciler.runs.details import RunCause
from reconciler.runs.members import FAILED, PENDING, RUNNING, SUCCEEDED, TroubledPod
from reconciler.runs.state.facts import RunFacts
from reconciler.runs.wording import tell_gpus
from reconciler.schedulers.protocol import Hold
from reconciler.util.text import plural
from reconciler.util.times import LONG_AGO, soonest


def of_pods(facts: RunFacts) -> tuple[RunCause | None, datetime | None]:
    """Return the trouble that matters most, and when another may appear although no event has."""
    present = facts.evidence.members
    usual = facts.evidence.shared.settings.stuck_after
    look_again = None
    for word in causes.OF_LIVE_PODS if present.is_troubled else ():
        if word == causes.FAILED_CREATE and (cause := _refused(facts)):
            return cause, look_again
        if not (found := present.worst(word, facts.now)) or not _holds_it_up(word, facts):
            continue
        troubled, count = found
        if cause := _of_held_pod(facts, troubled):
            return cause, look_again
        trouble = troubled.trouble
        if members.is_due(trouble, usual, facts.now):
            return _of_pod(facts, troubled, count), soonest(facts.now, look_again, trouble.until)
        look_again = soonest(facts.now, look_again, trouble.counts_from(usual))
    cause = _no_pod(facts)
    if cause is None and (since := _short_of_pods_since(facts)):
        if facts.now < since + usual:
            return None, soonest(facts.now, look_again, since + usual)
        cause = _job_without_pod(facts, since)
    if cause and not cause.is_stuck(facts.now):  # until then, its pods are only on their way
        return None, soonest(facts.now, look_again, cause.stuck_at)
    return cause, look_again


def of_queue(facts: RunFacts) -> RunCause | None:
    hold = facts.scheduler.hold_on_suspended(facts.waiter)
    return _cause_of(hold, hold.message) if hold else None


def _of_held_pod(facts: RunFacts, troubled: TroubledPod) -> RunCause | None:
    """A scheduler may know better than a pod why that has no node, and whether waiting helps."""
    if troubled.trouble.cause not in causes.UNPLACED:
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
        is_passing=hold.is_passing,
        pod=pod,
        setback=hold.setback,
    )


def stuck_after(word: str, facts: RunFacts) -> timedelta | None:
    return causes.stuck_after(word, usual=facts.evidence.shared.settings.stuck_after)


def _holds_it_up(word: str, facts: RunFacts) -> bool:
    """A suspended run only waits for its pods to end. Others don't if all their ranks are up."""
    if facts.run.suspended:
        return word == causes.STUCK_TERMINATING
    return word != causes.STUCK_TERMINATING or facts.count(RUNNING, SUCCEEDED) < facts.run.pods


def _of_pod(facts: RunFacts, troubled: TroubledPod, count: int) -> RunCause:
    pod = troubled.pod
    trouble = troubled.trouble
    previous = facts.previous
    verb_for_one, verb_for_many = causes.entry(trouble.cause).verbs
    verb = verb_for_many if count > 1 else verb_for_one
    words = trouble.message
    if trouble.cause in causes.CANNOT_START:
        words = facts.evidence.attempt.why_blocked(pod.metadata.name, troubled.rank) or words
    elif trouble.cause in causes.UNPLACED:  # the verb has said the rest
        words = trouble.quoted or words
    counted_as_running = not pod.deleting and members.state_of(pod) == RUNNING
    if not counted_as_running:
        lead = _what_runs(facts)
    else:
        lead = _what_runs(facts, joint=", but") if facts.count(RUNNING) > count else ""
    if not lead and trouble.cause != causes.STUCK_TERMINATING:
        lead = f"{count} of {plural(max(count, facts.run.ranks), 'rank')}"
    else:
        lead += str(count)
    who = f"{'such as' if count > 1 else 'namely'} {troubled.who}"
    since = trouble.since
    if trouble.cause in causes.UNPLACED:
        since = max(since, facts.scheduler.released_at(facts.waiter, pod) or since)
    if previous and (previous.cause, previous.attempt) == (trouble.cause, facts.evidence.number):
        same_pod = previous.details.troubled_pod == pod.metadata.name
        since = (same_pod and previous.details.cause_since) or since
    return RunCause(
        word=trouble.cause,
        message=f"{lead} {verb}, {who}: {words}",
        since=since,
        stuck_after=stuck_after(trouble.cause, facts),
        pod=pod.metadata.name,
        node=pod.spec.node_name or None,
        report=trouble.report,
        quoted=trouble.quoted,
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
        stuck_after=stuck_after(report.topic, facts),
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
        word=causes.NO_POD,
        message=f"no pod has been created, and {_who_owes(facts)}",
        since=max(facts.turned_at, present.newest, present.last_removal, failed_at or LONG_AGO),
        stuck_after=stuck_after(causes.NO_POD, facts),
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
    pods = members.placed(present.pods.values(), facts.evidence.number)
    with_pods = {place.job for _, place in pods}
    names = [
        job.metadata.name
        for job in present.jobs.values()
        if job.reports_no_pod and not job.metadata.deletion_timestamp
        if (place := job.metadata.place).attempt == facts.evidence.number
        if place.job not in with_pods and (group := facts.run.group(place.job[0])) and group.pods
    ]
    if not names:
        return None
    which = f"Job {names[0]} has"
    if len(names) > 1:
        which = f"{len(names)} Jobs, such as {min(names)}, have"
    return RunCause(
        word=causes.NO_POD,
        message=f"{_what_runs(facts)}{which} no pod, and {_who_owes(facts)}",
        since=since,
        stuck_after=stuck_after(causes.NO_POD, facts),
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
    runs = "runs" if running == 1 else "run"
    holds = "holds" if running == 1 else "hold"
    told = f"{running} of {plural(max(running, facts.run.ranks), 'rank')} {runs}"
    if held := facts.evidence.gpus_held:
        told += f" and {holds}" if held == facts.gpus_running else ", and its pods hold"
        told += f" {tell_gpus(held)}"
    return f"{told}{joint} "


def _without_pod_name(refusal: str) -> str:
    """A Job tries a new random name each time, which would change the message and cause a write."""
    _, found, why = refusal.partition('" is forbidden: ')
    return why if found and refusal.startswith("Error creating: pods") else refusal
