"""A restore of the cluster, in each order in which streams, workers and commits can meet it."""

from itertools import product

import pytest

from reconciler.engine.core import Engine
from reconciler.kinds.jobset import JOBSET
from reconciler.model.objects import Change
from reconciler.settings import Settings
from reconciler.util.decoding import convert
from tests.support.objects import at, crashed, jobset, worker

RUN = jobset(max_restarts=9)
UID = RUN["metadata"]["uid"]


def stamped(item, version, **more):
    return item | {"metadata": item["metadata"] | {"resourceVersion": str(version)}} | more


def run(version, restarts):
    return stamped(RUN, version, status={"restarts": restarts})


def pod(version, attempt, *status):
    return stamped(worker(0, *status, attempt=attempt, of=RUN, name=f"pod-{attempt}"), version)


class Replica:
    """It has an engine and caches. `failures` stands for the table, which only writes change."""

    def __init__(self, failures):
        self.engine, self.failures = Engine(JOBSET, Settings()), failures
        self.caches, self.under_way = {}, []

    def hear(self, *items, change=Change.SEEN):
        for item in items:
            watch = next(w for w in self.engine.watches if w.resource.kind == item["kind"])
            found = convert(item, watch.resource.shape)
            self.caches[found.metadata.uid] = watch.name, change, found
            self.engine.observe(watch.name, change, found, at(0))
            self.judge()

    def notice_restore(self, item):
        watch = next(w for w in self.engine.watches if w.resource.kind == item["kind"])
        found = convert(item, watch.resource.shape)
        self.caches[found.metadata.uid] = watch.name, Change.SEEN, found
        undone = [UID] * self.engine.rests_on_more(UID, watch.name, 2)
        self.engine.start_over(self.caches.values(), undone, at(100))

    def judge(self):
        self.engine.judge(UID, at(50))

    def send(self):
        self.answer()
        self.under_way = self.engine.buffer.batch(10)
        for write in self.under_way:
            for attempt in self.engine.buffer.undone_attempts(write.record.row):
                del self.failures[attempt]
            self.failures |= {failure.attempt: failure.exit_code for failure in write.failures}

    def answer(self):
        while self.under_way:
            self.engine.buffer.committed(self.under_way.pop())

    def settle(self):
        for step in (self.judge, self.send, self.send, self.answer):
            step()
        assert not self.engine.buffer.dirty and not self.engine.buffer.undone


def leader_after_two_failures():
    leader = Replica({})
    leader.hear(run(1, 0), pod(2, 0, crashed(3)), run(3, 1), pod(4, 1))
    leader.hear(pod(5, 1, crashed(4)), run(6, 2))
    leader.settle()
    assert leader.failures == {0: 3, 1: 4}
    return leader


@pytest.mark.parametrize("order", [1, -1], ids=["the run first", "its pod first"])
def test_an_undone_failure_is_removed_whatever_comes_between_two_notices(order):
    first, second = [run(3, 1), pod(4, 1)][::order]
    for steps in product(("judge", "send", "answer"), repeat=4):
        leader = leader_after_two_failures()
        leader.notice_restore(first)
        for step in steps[:2]:
            getattr(leader, step)()
        leader.notice_restore(second)
        for step in steps[2:]:
            getattr(leader, step)()
        leader.settle()
        assert leader.failures == {0: 3}, steps


def test_a_new_leader_keeps_an_earlier_failure_that_only_the_last_one_saw():
    leader = leader_after_two_failures()
    standby = Replica(leader.failures)
    standby.hear(run(6, 2))
    standby.notice_restore(run(3, 1))
    standby.judge()
    standby.hear(pod(7, 1), pod(8, 1, crashed(5)), run(9, 1))
    standby.engine.recall(leader.engine.buffer.entries[UID].stored, at(101))
    standby.settle()
    assert standby.failures == {0: 3, 1: 5}
