"""The pods and Jobs of one attempt, kept so that no question about them walks them all."""

import heapq
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any, Generic, TypeVar

import msgspec

from reconciler.pods import diagnosis
from reconciler.runs.details import BlockedPod, FailedGroup, JobKey, Member, Rank
from reconciler.runs.model import (
    JobSet,
    JobSetPod,
    number,
    rank_of,
)
from reconciler.util.times import LONG_AGO

V = TypeVar("V")

# Of the pods that one rank has had, the best few are enough to choose from.
_PODS_A_RANK = 3
_TICK = timedelta(microseconds=1)


class MinByKey(Generic[V]):
    """A value for each rank, of which the one that sorts first is found at once."""

    def __init__(self) -> None:
        self._entries: dict[Rank, tuple[Any, V]] = {}
        # Holds every entry's order, and maybe some that no longer apply.
        self._heap: list[tuple[Any, Rank]] = []

    def get(self, rank: Rank) -> V | None:
        entry = self._entries.get(rank)
        return entry[1] if entry else None

    def values(self) -> list[V]:
        return [value for _, value in self._entries.values()]

    def put(self, rank: Rank, order: Any, value: V) -> None:
        known = self._entries.get(rank)
        self._entries[rank] = (order, value)
        if known is None or known[0] != order:
            heapq.heappush(self._heap, (order, rank))

    def discard(self, rank: Rank) -> None:
        if self._entries.pop(rank, None) and len(self._heap) > 2 * len(self._entries):
            self._heap = sorted((order, rank) for rank, (order, _) in self._entries.items())

    def first(self) -> V | None:
        while self._heap:
            order, rank = self._heap[0]
            if (entry := self._entries.get(rank)) and entry[0] == order:
                return entry[1]
            heapq.heappop(self._heap)
        return None


class Attempt:
    def __init__(self, graces: dict[str, timedelta]) -> None:
        self._graces = graces
        self._members: dict[Rank, tuple[Member, ...]] = {}
        # For each replicated job, the lowest rank that has started.
        self._lowest: dict[str, Member] = {}
        # For each Job, the ranks that have been seen Running or Succeeded.
        self._up: dict[JobKey, set[int | str]] = {}
        self.up_count = 0
        # How often each Job has been restarted on its own, and the sum of that.
        self._job_attempts: dict[JobKey, int] = {}
        self.job_restarts = 0
        # Failed Jobs, grouped by all that a failure policy tells apart: replicated job and reason.
        self._dooms: dict[tuple[str, str | None], dict[int, FailedGroup]] = {}
        self._doom_of: dict[JobKey, FailedGroup] = {}
        self.stuck: MinByKey[BlockedPod] = MinByKey()
        self.unschedulable: MinByKey[BlockedPod] = MinByKey()
        # A pod that was past its grace, and when it was deleted.
        self.last_overdue: tuple[BlockedPod, datetime] | None = None

    def deadline(self, stuck: BlockedPod) -> datetime:
        return stuck.since + self._graces.get(stuck.problem.reason, timedelta())

    def note_pod(self, pod: JobSetPod, gone: bool, first_sight: bool, now: datetime) -> bool:
        """Take in one version of a pod, and return whether it is of its Job's current attempt."""
        meta, phase = pod.metadata, pod.status.phase
        rank = rank_of(meta)
        self._note_waiting(pod, rank, gone, first_sight, now)
        current = self.note_job_attempt(rank[:2], number(meta.labels.job_attempt))
        up = phase in ("Running", "Succeeded")
        if current and up and not pod.deleting:
            seen = self._up.setdefault(rank[:2], set())
            self.up_count -= len(seen)
            seen.add(rank[2] if rank[2] >= 0 else meta.uid)
            self.up_count += len(seen)
        containers = pod.spec.containers
        self.note_member(
            Member(
                name=meta.name,
                rank=rank,
                container=meta.annotations.default_container
                or (containers[0].name if containers else ""),
                created_at=meta.creation_timestamp or LONG_AGO,
                started=up or pod.running_since is not None,
                alive=phase in ("Running", "Pending") and not gone,
            )
        )
        return current

    def note_member(self, member: Member) -> None:
        rank = member.rank
        known = self._members.get(rank, ())
        if not member.started and any(m.name == member.name and m.started for m in known):
            member = msgspec.structs.replace(member, started=True)
        pods = [member, *(other for other in known if other.name != member.name)]
        if len(pods) > 1:
            pods.sort(key=lambda pod: (pod.alive, pod.created_at, pod.name), reverse=True)
        self._members[rank] = tuple(pods[:_PODS_A_RANK])
        lowest = self._lowest.get(rank[0])
        if member.started and (lowest is None or rank <= lowest.rank):
            self._lowest[rank[0]] = next((pod for pod in pods if pod.started), member)

    def has_member(self, member: Member) -> bool:
        return any(known.name == member.name for known in self._members.get(member.rank, ()))

    def foremost(self, jobset: JobSet) -> Member | None:
        """Return rank 0 if it has started, else the lowest rank that has."""
        zero = jobset.rank_zero
        pods = self._members.get(zero) or self._members.get((*zero[:2], -1))
        if pods and pods[0].started:
            return pods[0]
        names = (*(job.name for job in jobset.spec.replicated_jobs), "")
        return next((self._lowest[name] for name in names if name in self._lowest), None)

    def note_job_attempt(self, job: JobKey, attempt: int) -> bool:
        """Return whether that is the Job's current attempt. A new one starts with a clean slate."""
        known = self._job_attempts.get(job, 0)
        if attempt > known:
            self._job_attempts[job] = attempt
            self.job_restarts += attempt - known
            self.up_count -= len(self._up.pop(job, ()))
            self._lift_doom(job)
        return attempt >= known

    def note_doom(self, doom: FailedGroup) -> None:
        known = self._doom_of.get(doom.job)
        if not self.note_job_attempt(doom.job, doom.job_attempt):
            return
        if (
            known is None
            or known.job_attempt != doom.job_attempt
            or (doom.reason and not known.reason)
        ):
            self._lift_doom(doom.job)
            self._doom_of[doom.job] = doom
            self._dooms.setdefault((doom.job[0], doom.reason), {})[doom.job[1]] = doom

    def dooms(self, jobset: JobSet) -> Iterable[FailedGroup]:
        """Yield one of each group. A failed pod dooms only a Job that can't absorb it."""
        for (name, reason), group in self._dooms.items():
            template = jobset.replicated_job(name)
            if reason or (template and template.fails_with_first_pod):
                yield next(reversed(group.values()))

    def holds(self, doom: FailedGroup) -> bool:
        return self._doom_of.get(doom.job) == doom

    def restore_stuck(self, stored: BlockedPod) -> None:
        """The stored pod was the first to get stuck, so no other one's trouble began earlier."""
        known = self.stuck.get(stored.rank)
        if not known or (known.pod, known.problem.reason) != (stored.pod, stored.problem.reason):
            return
        for stuck in self.stuck.values():
            if stuck.problem.reason == stored.problem.reason and stuck.since <= stored.since:
                self._put_stuck(msgspec.structs.replace(stuck, since=stored.since + _TICK))
        trouble = stored.problem if known.problem.vague else known.problem
        self._put_stuck(msgspec.structs.replace(stored, problem=trouble))

    def _lift_doom(self, job: JobKey) -> None:
        if doom := self._doom_of.pop(job, None):
            group = self._dooms[job[0], doom.reason]
            del group[job[1]]
            if not group:
                del self._dooms[job[0], doom.reason]

    def _note_waiting(
        self, pod: JobSetPod, rank: Rank, gone: bool, first_sight: bool, now: datetime
    ) -> None:
        name = pod.metadata.name
        # The pods of a Job that isn't indexed share a rank, and each can be stuck on its own.
        slot = rank if rank[2] >= 0 else (f"{rank[0]}/{name}", rank[1], rank[2])
        leaving = gone or pod.deleting
        waits = not leaving and pod.status.phase not in ("Succeeded", "Failed")
        if waits and (unplaced := diagnosis.unschedulable(pod)):
            self.unschedulable.put(slot, 0, BlockedPod(name, slot, unplaced, unplaced.at or now))
        elif (placed := self.unschedulable.get(slot)) and placed.pod == name:
            self.unschedulable.discard(slot)
        known = self.stuck.get(slot)
        if known and known.pod != name:
            known = None
        if waits and (trouble := diagnosis.cannot_start(pod)):
            if known and known.problem.reason == trouble.reason:
                since, trouble = known.since, known.problem if trouble.vague else trouble
            else:
                began = pod.status.changed_at or pod.metadata.creation_timestamp
                since = min(now, began) if first_sight and began else now
            self._put_stuck(BlockedPod(name, slot, trouble, since))
        elif known:
            self.stuck.discard(slot)
            if leaving and now >= self.deadline(known):
                self.last_overdue = (known, now)

    def _put_stuck(self, stuck: BlockedPod) -> None:
        self.stuck.put(stuck.rank, self.deadline(stuck), stuck)
