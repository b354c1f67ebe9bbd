"""A standby whose streams lag takes over at each point of each recording."""

import json
from datetime import datetime, timedelta

import pytest

from reconciler.engine.core import Engine
from reconciler.kinds.notebook.tracker import NotebookTracker
from reconciler.model.objects import Change
from reconciler.runs.tracker import JobSetTracker
from reconciler.sandbox.replay import load_recording
from reconciler.settings import Settings
from reconciler.util.decoding import Decoder
from tests.support.objects import T0, crashed, jobset, worker

LAG = timedelta(seconds=2)


class Replica(Engine):
    """Its streams have caught up when they have delivered the version in question."""

    def __init__(self, tracker):
        super().__init__(
            tracker,
            lambda slot, _, needed, __: needed is not None and self.positions[slot] >= needed,
        )
        self.positions = [0] * len(tracker.resources)

    def observe(self, change, item, now):
        shapes = [resource.shape for resource in self.tracker.resources]
        self.positions[shapes.index(type(item))] = item.metadata.version
        return super().observe(change, item, now)


def events_of(name, tracker):
    shapes = {resource.kind: Decoder(resource.shape) for resource in tracker.resources}
    for line in load_recording(name):
        change = Change.DELETED if line["type"] == "DELETED" else Change.SEEN
        kind, data = line["object"]["kind"], json.dumps(line["object"]).encode()
        yield datetime.fromisoformat(line["time"]), kind, change, shapes[kind].decode(data)


def play(engine, events, history=None):
    """Only a leader has a history to write to."""
    for time, _, change, item in events:
        if uid := engine.observe(change, item, time):
            engine.judge(uid, time)
        if history is not None:
            commit(engine, history)


def commit(engine, history):
    for write in engine.buffer.batch(10):
        engine.buffer.committed(write)
        history += [step.row.state for step in write.transitions]


@pytest.mark.parametrize(
    "name",
    [
        *(
            f"notebook/{n}"
            for n in ("oom-then-recovers", "start-stop-start", "crash-loop", "evicted")
        ),
        *(f"jobset/v0.12/{n}" for n in ("restart-then-success", "suspended-then-resumed")),
    ],
)
def test_no_transition_is_doubled(name):
    def engine():
        return Replica((NotebookTracker if "notebook" in name else JobSetTracker)(Settings()))

    events = list(events_of(name, engine().tracker))
    play(engine(), events, undisturbed := [])
    for slow in {kind for _, kind, _, _ in events}:
        late = sorted(
            ((t + LAG * (kind == slow), kind, *rest) for t, kind, *rest in events),
            key=lambda e: e[0],
        )
        play(engine(), late, as_the_standby_sees_it := [])
        for cut, (time, *_) in enumerate(events, 1):
            leader, standby = engine(), engine()
            play(leader, events[:cut], history := [])
            play(standby, [event for event in late if event[0] <= time])
            for uid, entry in leader.buffer.entries.items():
                standby.recall(entry.stored, time)
                if uid in standby.versions:
                    standby.judge(uid, time)
            commit(standby, history)
            play(standby, [event for event in late if event[0] > time], history)
            for uid in list(standby.versions):  # as its timers would
                standby.judge(uid, late[-1][0])
            commit(standby, history)
            assert history[-1] == undisturbed[-1], (slow, cut)
            for state in history:
                most = max(undisturbed.count(state), as_the_standby_sees_it.count(state))
                assert history.count(state) <= most, (slow, cut, history)


def event(item, version, change=Change.SEEN):
    item["metadata"]["resourceVersion"] = str(version)
    shapes = {resource.kind: resource.shape for resource in JobSetTracker(Settings()).resources}
    decoded = Decoder(shapes[item["kind"]]).decode(json.dumps(item).encode())
    return T0 + timedelta(seconds=version), item["kind"], change, decoded


def run(version, restarts=0, change=Change.SEEN):
    return event(jobset({"restarts": restarts}, 9), version, change)


GONE = Change.VANISHED
# What the leader saw; what the standby saw before the takeover, and after; what it then adds.
GAPS = {
    "it missed the last attempts and the end": (
        [run(1), run(2, 5)],
        [run(1), run(9, 0, GONE)],
        [],
        [("Aborted", "Vanished", 5, True)],
    ),
    "the leader saw the end": (
        [run(1), run(2, 5), run(3, 5, Change.DELETED)],
        [run(1)],
        [run(9, 0, GONE)],
        [],
    ),
    "it is deaf to a row that has vanished": ([run(1), run(9, 0, GONE)], [run(1)], [run(2, 1)], []),
    "it has not heard of the run yet": ([run(1), run(2, 1)], [], [run(1), run(2, 1)], []),
    "the leader saw the pod first": (
        [event(worker(0), 3), run(1)],
        [(T0 + timedelta(seconds=5), *run(1)[1:]), event(worker(0), 3)],
        [],
        [],
    ),
    "it has heard of no pod": ([run(1), event(worker(0), 2)], [run(1), run(3)], [], []),
    "a relist hid a doom from it": (
        [run(1), event(worker(0, crashed()), 3)],
        [run(1), event(worker(0), 2), event(worker(0), 9, GONE), event(worker(1), 10)],
        [],
        [],
    ),
}


@pytest.mark.parametrize(("led", "before", "after", "added"), GAPS.values(), ids=GAPS)
def test_a_standby_that_missed_something_undoes_nothing(led, before, after, added):
    leader, standby = (Replica(JobSetTracker(Settings())) for _ in range(2))
    play(leader, led, [])
    play(standby, before)
    [(uid, entry)] = leader.buffer.entries.items()
    standby.recall(entry.stored, T0)
    standby.judge(uid, T0 + timedelta(seconds=20))
    commit(standby, history := [])
    play(standby, after, history)
    assert history == added


def relabelled(version):
    item = jobset({"restarts": 0}, 9)
    item["metadata"]["labels"] = {"team": "new"}
    return event(item, version)


@pytest.mark.parametrize("first", [False, True], ids=["a standby", "a newcomer"])
@pytest.mark.parametrize(
    "missed", [run(2, 5), run(9, 0, GONE), relabelled(2)], ids=["restarts", "its end", "a label"]
)
def test_a_cache_that_is_older_than_the_row_writes_nothing(first, missed):
    leader, stale = (Replica(JobSetTracker(Settings())) for _ in range(2))
    play(leader, [run(1), missed], [])
    play(stale, [run(1)])
    [(uid, entry)] = leader.buffer.entries.items()
    stale.recall(entry.stored, T0, first=first)
    assert stale.judge(uid, T0 + timedelta(seconds=20)), "it will look again"
    assert stale.buffer.batch(10) == []
