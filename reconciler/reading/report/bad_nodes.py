"""Decides which nodes break runs more often than chance explains. docs/usage.md states the test."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

import msgspec

from reconciler.model.causes import AgainstNode, entry
from reconciler.util.text import plural

# Where all nodes are sound, this is the most that the chance of accusing any of them can be.
FALSE_ALARMS = 0.05
# Fewer failures than this accuse nobody, however unlikely they are.
_FEWEST = 3


class NodeFailure(msgspec.Struct, frozen=True):
    """A failed attempt that is put down to one pod."""

    node: str
    uid: str
    # The run's creator, or else its namespace.
    owner: str
    reason: str
    cause: str
    error_kind: str | None
    failed_at: datetime
    # All the nodes that the attempt had pods on.
    among: Sequence[str]


class NodeRecord(msgspec.Struct):
    cluster: str
    node: str
    attempts: int
    # The attempts in which it was the culprit, those of them that were SYSTEM, and their runs.
    culprit: int = 0
    system: int = 0
    runs: int = 0
    last_cause: str | None = None
    last_failed_at: datetime | None = None
    suspect: bool = False
    # This sentence says what speaks against a suspect node.
    evidence: str | None = None


def judge_nodes(
    cluster: str, attempts: Mapping[str, int], blames: Iterable[NodeFailure]
) -> list[NodeRecord]:
    """`attempts` says how many attempts each node of one cluster took part in."""
    by_node: dict[str, list[NodeFailure]] = defaultdict(list)
    for blame in sorted(blames, key=lambda blame: blame.failed_at):
        by_node[blame.node].append(blame)
    records = {name: NodeRecord(cluster, name, count) for name, count in attempts.items()}
    for name, own in by_node.items():
        record = records.setdefault(name, NodeRecord(cluster, name, 0))
        record.attempts = max(record.attempts, len(own))
        record.culprit = len(own)
        record.runs = len({blame.uid for blame in own})
        record.system = sum(blame.error_kind == "SYSTEM" for blame in own)
        record.last_cause = own[-1].cause
        record.last_failed_at = own[-1].failed_at
    odds = _Odds(records, [blame for own in by_node.values() for blame in own])
    for name, own in by_node.items():
        evidence = _hardware_evidence(own) or odds.evidence_against(name)
        records[name].suspect = bool(evidence)
        records[name].evidence = evidence
    return list(records.values())


def _hardware_evidence(blames: Sequence[NodeFailure]) -> str | None:
    found = [blame for blame in blames if entry(blame.cause).against_node is AgainstNode.PROOF]
    if not found:
        return None
    runs = plural(len({blame.uid for blame in found}), "run")
    return f"its GPUs reported a hardware fault in {plural(len(found), 'attempt')} of {runs}"


class _Odds:
    """Counts each node's independent failures, and how many of them chance would give it."""

    def __init__(self, records: Mapping[str, NodeRecord], blames: Sequence[NodeFailure]) -> None:
        system: set[tuple[str, object]] = set()
        user: dict[tuple[str, str], NodeFailure] = {}
        self._user_share: dict[str, float] = defaultdict(float)
        for blame in blames:
            against = {entry(blame.reason).against_node, entry(blame.cause).against_node}
            if AgainstNode.NOTHING in against:
                continue
            if AgainstNode.ONCE_A_DAY in against:
                system.add((blame.node, blame.failed_at.date()))
            elif blame.error_kind == "SYSTEM":
                system.add((blame.node, blame.uid))
            elif blame.among[1:]:  # a bug has to land somewhere, so one node alone shows nothing
                user[blame.node, blame.owner] = blame
        for blame in user.values():
            among = {blame.node, *blame.among}  # the culprit's own placement may have been missed
            for node in among:
                self._user_share[node] += 1 / len(among)
        self._system = Counter(node for node, _ in system)
        self._user = Counter(node for node, _ in user)
        self._system_total = len(system)
        self._user_total = len(user)
        self._records = records
        self._attempts = sum(record.attempts for record in records.values())
        # Each node is tested twice, and all the tests share the allowance for false alarms.
        self._limit = FALSE_ALARMS / (2 * max(1, len(records)))

    def evidence_against(self, node: str) -> str | None:
        system_share = self._system_total * self._records[node].attempts / self._attempts
        for count, total, share, what in (
            (self._system[node], self._system_total, system_share, "unrelated SYSTEM failures"),
            (
                self._system[node] + self._user[node],
                self._system_total + self._user_total,
                system_share + self._user_share[node],
                "unrelated failures",
            ),
        ):
            if count >= _FEWEST and _chance_of_at_least(count, total, share / total) < self._limit:
                return f"it was the culprit of {count} {what}, where its share would be {share:.1f}"
        return None


def _chance_of_at_least(count: int, trials: int, chance: float) -> float:
    """Return the upper tail of a binomial distribution, or 1 if `count` isn't above the mean."""
    if chance >= 1 or count <= trials * chance:
        return 1
    term = math.exp(
        math.lgamma(trials + 1)
        - math.lgamma(count + 1)
        - math.lgamma(trials - count + 1)
        + count * math.log(chance)
        + (trials - count) * math.log1p(-chance)
    )
    total = 0.0
    while count <= trials and term > total * 1e-9:
        total += term
        term *= (trials - count) / (count + 1) * chance / (1 - chance)
        count += 1
    return total
