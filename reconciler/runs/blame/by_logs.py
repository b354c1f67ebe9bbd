"""Weighs an incident's evidence: first the cluster's word, and then the logs."""

from collections import Counter

from msgspec.structs import replace

from reconciler.logs.compare import TIE, is_about_peers
from reconciler.logs.diagnosis import diagnose
from reconciler.logs.marking import as_log_text
from reconciler.logs.model import Diagnosis, Ending, Role
from reconciler.model.causes import USER
from reconciler.model.rows import Basis, Culprit
from reconciler.pods.problems import PodProblem, quote
from reconciler.runs.adapter import Run
from reconciler.runs.blame.by_status import CRASH
from reconciler.runs.blame.model import ONE, UNKNOWN, Blame
from reconciler.runs.blame.peers import Peer, PeerEvidence
from reconciler.runs.blame.store import blame_pod
from reconciler.util.text import storable


def weigh(collected: PeerEvidence, first: Culprit, run: Run) -> Blame | None:
    """`first` is the root cause by the pods' status alone."""
    if first.reason != CRASH or collected.first.cause:
        return None
    endings = _endings(collected)
    absent = collected.lost or _awaited(collected, run)
    if absent and not _failed_by_itself(endings):
        return _of_absence(collected, absent, first)
    ranks = max(run.ranks_beside(first.replicated_job or ""), len(collected.peers))
    found = diagnose(endings, complete=len(endings) >= ranks)
    if found and _is_bystander(collected, found.culprit, run):
        why = f"Only {found.culprit} made no complaint, but it may not be one of the ranks."
        quoted = next(each for each in endings if each.victim)
        found = Diagnosis(UNKNOWN, None, quoted.cause, None, quoted.summary, quoted.excerpt, why)
    if found and found.scope == UNKNOWN and not collected.logs:
        found = _of_own_message(collected, first, found)
    if found and _printed_for_another(collected, found, run):
        why = "The launcher prints for all ranks, and nothing says on which node this one ran."
        found = replace(found, scope=UNKNOWN, culprit=None, why=why)
    return _of_logs(collected, first, found) if found else None


def _awaited(collected: PeerEvidence, run: Run) -> dict[str, PodProblem]:
    """Return the pods that had not started, but for those that the run can do without."""
    groups = {name: collected.peers[name].place.rank[0] for name in collected.unstarted}
    missing = Counter(groups.values())
    spare = {group.name for group in run.groups if missing[group.name] <= group.spare}
    return {name: why for name, why in collected.unstarted.items() if groups[name] not in spare}


def _printed_for_another(collected: PeerEvidence, found: Diagnosis, run: Run) -> bool:
    """A launcher prints the errors of all ranks, so one in its log need not be of its own node."""
    peer = collected.peers.get(found.culprit or "")
    group = peer and run.group(peer.place.rank[0])
    if not (peer and group and group.launches and run.ranks > group.pods):
        return False
    ending = (collected.messages | collected.logs).get(peer.name)
    return found.error_kind != USER or bool(ending and (ending.process or ending.relayed))


def _is_bystander(collected: PeerEvidence, name: str | None, run: Run) -> bool:
    """A pod such as a TensorBoard never complains, so its silence is no evidence."""
    endings = collected.messages | collected.logs
    peers = collected.peers
    if name not in endings or endings[name].shows_error or peers[name] in collected.named:
        return False
    complaining = {peers[each].place.rank[0] for each, ending in endings.items() if ending.victim}
    training = {run.rank_zero[0], *complaining, *(each.name for each in run.groups if each.trains)}
    return bool(complaining) and peers[name].place.rank[0] not in training


def _endings(collected: PeerEvidence) -> list[Ending]:
    """A log is read while its pod may still run, so we add how the pod has ended since."""
    endings = []
    for name, ending in (collected.messages | collected.logs).items():
        peer = collected.peers[name]
        exited_at = peer.end.finished_at if peer.end else None
        endings.append(
            replace(ending, exited_at=exited_at, exit_code=peer.exit_code, running=not peer.end)
        )
    return endings


def _failed_by_itself(endings: list[Ending]) -> bool:
    """A bug or a broken GPU is not the doing of a peer that happens to be late."""
    return any(
        each.error_kind and each.cause != "Network" and not is_about_peers(each) for each in endings
    )


def _of_absence(collected: PeerEvidence, absent: dict[str, PodProblem], first: Culprit) -> Blame:
    peers = sorted((collected.peers[name] for name in absent), key=lambda peer: peer.place.rank)
    problem = absent[peers[0].name]
    # Several pods that were lost with one node have one cause between them.
    one_node = bool(collected.lost) and len({peer.pod.spec.node_name for peer in peers}) == 1
    what = "had lost its node" if collected.lost else "had not started"
    if len(peers) == 1 or one_node:
        culprit = blame_pod(peers[0].pod, peers[0].place, problem, first.failed_at)
        why = f"It {what} when its peers failed, so they waited for it in vain."
        return Blame(
            culprit=culprit, scope=ONE, why=why, basis=Basis.CLUSTER, summary=problem.message
        )
    summary = storable(
        f"{len(peers)} pods were missing, such as {peers[0].name}: {problem.message}"
    )
    culprit = replace(
        first,
        cause=problem.cause or problem.reason,
        error_kind=problem.error_kind,
        message=quote(_how_it_ended(first), summary),
    )
    why = "Several pods were missing when the others failed, so no one rank is to blame."
    return Blame(culprit=culprit, scope=UNKNOWN, why=why, basis=Basis.CLUSTER, summary=summary)


def _of_own_message(collected: PeerEvidence, first: Culprit, found: Diagnosis) -> Diagnosis | None:
    """Termination messages are too few to compare, but the first pod's may speak for itself."""
    if (own := collected.messages.get(first.pod or "")) is None:
        return None
    if own.role in (Role.FAULT, Role.SUSPECT) and _exited_alone(collected, first):
        why = "It was the first to exit, with an error of its own."
        return Diagnosis(ONE, own.name, own.cause, own.error_kind, own.summary, own.excerpt, why)
    return found


def _of_logs(collected: PeerEvidence, first: Culprit, found: Diagnosis) -> Blame:
    peer = collected.peers.get(found.culprit or "")
    culprit = _blame(peer, first) if peer and peer.name != first.pod else first
    ended = _how_it_ended(culprit)
    if found.scope == UNKNOWN and found.cause == "PeerLost":
        ended += " after losing a peer, so the fault lies elsewhere"
    elif found.scope == UNKNOWN and (other := _other_pod_quoted(collected, first, found)):
        ended += f", and pod {other} failed too"
    is_plain_exit = found.cause == "Unknown"
    as_shown = as_log_text if collected.quotes_a_log else str
    culprit = replace(
        culprit,
        message=quote(ended, as_shown(_after_a_colon(found.summary))),
        cause=None if is_plain_exit else found.cause,
        error_kind=culprit.error_kind if is_plain_exit else found.error_kind,
    )
    return Blame(
        culprit=culprit,
        scope=found.scope,
        why=storable(found.why),
        basis=Basis.LOGS if collected.logs else Basis.TERMINATION_MESSAGES,
        summary=as_shown(found.summary),
        excerpt=storable(found.excerpt),
    )


def _other_pod_quoted(collected: PeerEvidence, first: Culprit, found: Diagnosis) -> str | None:
    endings = collected.messages | collected.logs
    quoted = [name for name, each in endings.items() if each.summary == found.summary]
    return min(quoted) if found.summary and quoted and first.pod not in quoted else None


def _exited_alone(collected: PeerEvidence, first: Culprit) -> bool:
    ends = (peer.end for peer in collected.peers.values() if peer.name != first.pod)
    return not any(e and e.finished_at and e.finished_at <= first.failed_at + TIE for e in ends)


def _blame(peer: Peer, first: Culprit) -> Culprit:
    """The attempt failed with its first exit, whenever the culprit came to an end."""
    problem = PodProblem(
        reason=CRASH, message="", container=peer.container, exit_code=peer.exit_code
    )
    return blame_pod(peer.pod, peer.place, problem, first.failed_at)


def _how_it_ended(culprit: Culprit) -> str:
    if culprit.exit_code is None:
        return f"container {culprit.container} outlived its peers"
    return f"container {culprit.container} exited with code {culprit.exit_code}"


def _after_a_colon(summary: str) -> str:
    return f"it{summary[2:]}" if summary.startswith("It ") else summary
