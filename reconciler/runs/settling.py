"""Whether more evidence on a run's last failure is awaited. Once none is, its blame is settled."""

from datetime import datetime, timedelta

from reconciler.model.rows import Basis, Failure, Value
from reconciler.pods.model import STREAM_SKEW
from reconciler.runs.case import Case
from reconciler.runs.exits import CRASH
from reconciler.runs.findings import UNKNOWN
from reconciler.runs.incidents import Incident
from reconciler.util.times import soonest

# By this time a silent node has been marked NotReady, and logs are no longer followed.
_LONGEST_WAIT = timedelta(seconds=55)
# By this time the watch of pods has brought what happened before the run's own word.
_SHORTEST_WAIT = 2 * STREAM_SKEW


class Awaited(Value, frozen=True):
    since: datetime
    # The attempt whose blame is so uncertain that nobody should be told of it yet.
    open_blame: int | None
    recheck_at: datetime | None


def awaited(case: Case, *, ends_in_failure: bool) -> Awaited | None:
    if case.is_settled or not case.failures:
        return None
    failure = case.failures[-1]
    incident = case.evidence.inquiry.incidents.get(failure.attempt)
    if failure.reason != CRASH or failure.basis is Basis.CLUSTER:
        incident = None  # neither a log nor a lost node outranks what the cluster has said
    since = _awaited_since(case, failure, incident, ends_in_failure)
    if since is None:
        return None
    lacks_pod = not (failure.pod or failure.error_kind) and case.evidence.sees_pods
    may_change = lacks_pod or (incident and (incident.awaits_logs or incident.unended))
    if not (may_change or ends_in_failure):
        return None
    until = since + (_LONGEST_WAIT if may_change else _SHORTEST_WAIT)
    if case.now >= until:
        return None
    is_pod_due = lacks_pod and case.now < since + _SHORTEST_WAIT
    is_open = is_pod_due or (incident is not None and _is_open(failure, incident))
    return Awaited(
        since=since,
        open_blame=failure.attempt if is_open else None,
        recheck_at=soonest(case.now, until, since + _SHORTEST_WAIT if lacks_pod else None),
    )


def _awaited_since(
    case: Case, failure: Failure, incident: Incident | None, ends_in_failure: bool
) -> datetime | None:
    previous = case.previous
    if previous is None:
        if incident and incident.awaits_logs:
            return case.now
        ended_at = case.run.ending and case.run.ending.condition.last_transition_time
        return min(case.now, max(failure.failed_at, ended_at or failure.failed_at))
    known = previous.failures[-1] if previous.failures else None
    if known is None or known.attempt != failure.attempt:
        return case.now
    is_news = known.failed_at != failure.failed_at or (ends_in_failure and not previous.final)
    return previous.details.awaiting_since or (case.now if is_news else None)


def _is_open(failure: Failure, incident: Incident) -> bool:
    shows_own_error = failure.basis is not Basis.EXITS and failure.scope != UNKNOWN
    if shows_own_error and failure.error_kind:
        return False
    if incident.awaits_logs:
        return True
    # The node that has just reported the crash is alive. Any other may have been lost before it.
    alive = incident.first.node if failure.error_kind else None
    return any(node != alive for node in incident.unended)
