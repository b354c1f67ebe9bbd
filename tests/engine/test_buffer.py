"""The row buffer against a model of the database that can fail in each way a real one does."""

from itertools import groupby

from hypothesis import given
from hypothesis import strategies as st

from reconciler.engine import buffer as module
from reconciler.engine.buffer import RowBuffer
from reconciler.model.rows import Row, Stored
from tests.support.objects import T0, at


def row(phase, uid="a"):
    facts = dict(labels={}, created_by=None, image=None, gpus=0, created_at=T0, details=None)
    return Row(uid=uid, namespace="ns", name=uid, phase=phase, reason="R", message="", **facts)


def new_buffer():
    return RowBuffer(lambda row: row.phase)


class Table:
    def __init__(self):
        self.stored, self.history = None, []

    def write(self, buffer, answered=True):
        for write in buffer.batch(10):
            if self.stored is None or write.revision == self.stored.revision:
                self.history += [step.row.phase for step in write.transitions]
                self.stored = Stored(write.record, len(self.history), write.revision + 1, True)
                if answered:
                    buffer.committed(write)
                    continue
            buffer.rebase(self.stored)


_FATES = st.sampled_from(["committed", "answer lost", "database away", "other replica leads"])


@given(st.lists(st.tuples(st.sampled_from("xyz"), _FATES), min_size=1, max_size=25))
def test_each_transition_is_written_once_whatever_happens_to_the_commits(steps):
    table, leader, standby = Table(), new_buffer(), new_buffer()

    def settle(second):
        leader.put(row(phase), at(second), version=(version,))
        table.write(leader)

    for version, (phase, fate) in enumerate(steps, 1):
        leader.put(row(phase), at(version), version=(version,))
        standby.put(row(phase), at(version + 0.5), version=(version,))
        if fate == "other replica leads":
            leader, standby = standby, leader
            if table.stored:
                leader.rebase(table.stored)
            settle(version + 0.6)
        elif fate != "database away":
            table.write(leader, answered=fate == "committed")
    settle(99)
    settle(99)
    assert table.history == [phase for phase, _ in groupby(phase for phase, _ in steps)]
    assert (leader.dirty, leader.backlog_size, leader.counts) == ({}, 0, {phase: 1})


def test_a_commit_that_a_failover_dropped_is_written_again():
    table, buffer = Table(), new_buffer()
    buffer.put(row("x"), at(1), version=(1,))
    table.write(buffer)
    replica = table.stored
    buffer.put(row("y"), at(2), version=(2,))
    table.write(buffer)
    table.stored, table.history = replica, ["x"]
    assert buffer.rebase(replica)
    buffer.put(row("y"), at(60), version=(2,))
    table.write(buffer)
    assert (table.history, table.stored.record.since) == (["x", "y"], at(2))


def test_a_change_during_a_commit_is_not_lost():
    buffer = new_buffer()
    buffer.put(row("x"), at(1))
    [first] = buffer.batch(10)
    buffer.put(row("y"), at(2))
    buffer.committed(first)
    [second] = buffer.batch(10)
    assert ([step.row.phase for step in second.transitions], second.seq) == (["y"], 1)


def test_past_the_bound_the_oldest_transitions_go_and_no_current_state(monkeypatch):
    monkeypatch.setattr(module, "BACKLOG_BYTES", 10_000)
    buffer, dropped = new_buffer(), []
    buffer.on_dropped = dropped.append
    buffer.put(row("quiet", "b"), at(0))
    for second in range(100):
        buffer.put(row(str(second)), at(second))
    quiet, busy = buffer.batch(10)
    kept = [int(step.row.phase) for step in busy.transitions]
    assert [step.row.phase for step in quiet.transitions] == ["quiet"]
    assert kept == list(range(sum(dropped), 100)) and 15 <= len(kept) <= 21
