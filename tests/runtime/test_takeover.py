"""A standby whose streams lag takes over at each point of each recording."""

import json
from datetime import datetime, timedelta

import pytest

from reconciler.decoding import Decoder
from reconciler.jobsets.tracker import JobSetTracker
from reconciler.kube.objects import Change
from reconciler.notebooks.tracker import NotebookTracker
from reconciler.runtime.journal import Journal
from reconciler.sandbox.replay import load_recording
from reconciler.settings import Settings

LAG = timedelta(seconds=2)


def events_of(name, tracker):
    shapes = {resource.kind: Decoder(resource.shape) for resource in tracker.resources}
    for line in load_recording(name):
        change = Change.DELETED if line["type"] == "DELETED" else Change.SEEN
        kind, data = line["object"]["kind"], json.dumps(line["object"]).encode()
        yield datetime.fromisoformat(line["time"]), kind, change, shapes[kind].decode(data)


def play(journal, events, history=None):
    """Only a leader has a history to write to."""
    for time, _, change, item in events:
        if uid := journal.observe(change, item, time):
            journal.judge(uid, time)
        if history is not None:
            commit(journal, history)


def commit(journal, history):
    for write in journal.ledger.batch(10):
        journal.ledger.committed(write)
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
    def journal():
        return Journal((NotebookTracker if "notebook" in name else JobSetTracker)(Settings()))

    events = list(events_of(name, journal().tracker))
    play(journal(), events, undisturbed := [])
    for slow in {kind for _, kind, _, _ in events}:
        late = sorted(
            ((t + LAG * (kind == slow), kind, *rest) for t, kind, *rest in events),
            key=lambda e: e[0],
        )
        play(journal(), late, as_the_standby_sees_it := [])
        for cut, (time, *_) in enumerate(events, 1):
            leader, standby = journal(), journal()
            play(leader, events[:cut], history := [])
            play(standby, [event for event in late if event[0] <= time])
            for uid, entry in leader.ledger.entries.items():
                standby.recall(entry.stored, time)
                if uid in standby.versions:
                    standby.judge(uid, time)
            commit(standby, history)
            play(standby, [event for event in late if event[0] > time], history)
            assert history[-1] == undisturbed[-1], (slow, cut)
            for state in history:
                most = max(undisturbed.count(state), as_the_standby_sees_it.count(state))
                assert history.count(state) <= most, (slow, cut, history)
