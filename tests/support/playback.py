"""Feeds a journal events at chosen times, with a stand-in for the stored row."""

import itertools
import json
from datetime import datetime, timedelta

import msgspec

from reconciler.engine.core import Engine
from reconciler.explain import files as offline
from reconciler.model.objects import Change
from reconciler.model.rows import Stored
from reconciler.settings import Settings
from reconciler.util.decoding import Decoder
from reconciler.util.documents import Document
from tests.support.objects import T0, at


def explain(lines, when=None):
    documents = [Document(line, "recording", number) for number, line in enumerate(lines, 1)]
    return offline.explain(documents, Settings(), T0, when)[0]


def skewed(lines, kinds):
    """Yield the lines with each kind's stream late by 0, 1 or 2 s, in every combination."""
    for delays in itertools.product((0, 1, 2), repeat=len(kinds)):
        if min(delays) == 0:
            late = dict(zip(kinds, delays, strict=True))
            timed = [
                (
                    datetime.fromisoformat(x["time"])
                    + timedelta(seconds=late[x["object"]["kind"]]),
                    x,
                )
                for x in lines
            ]
            timed.sort(key=lambda pair: pair[0])
            yield [line | {"time": time.isoformat()} for time, line in timed]


class Player:
    def __init__(self, make_tracker):
        self._make_tracker = make_tracker
        self.engine = Engine(make_tracker())
        self.now = T0
        self.cluster = {}
        self.transitions = []
        self.writes = 0
        self.recheck_at = None
        self._stored = {}

    @property
    def row(self):
        return list(self._stored.values())[-1].record.row

    @property
    def verdict(self):
        return self.row.phase, self.row.reason

    @property
    def phases(self):
        return [phase for phase, _ in itertools.groupby(t.row.phase for t in self.transitions)]

    def see(self, *items, seconds=None, change=Change.SEEN, judge=True):
        """Take in some objects, then judge once, as when the queue collapses their events."""
        self.now = self.now if seconds is None else at(seconds)
        for item in items:
            self.cluster[item["metadata"]["uid"]] = item
            if change is not Change.SEEN:
                del self.cluster[item["metadata"]["uid"]]
            shapes = {r.kind: r.shape for r in self.engine.tracker.resources}
            decoded = Decoder(shapes[item["kind"]]).decode(json.dumps(item).encode())
            self.engine.observe(change, decoded, self.now)
        return self.judge() if judge else self

    def delete(self, *items, **options):
        return self.see(*items, change=Change.DELETED, **options)

    def judge(self, seconds=None):
        self.now = self.now if seconds is None else at(seconds)
        for uid in list({**self.engine.buffer.entries, **self.engine.versions}):
            self.recheck_at = self.engine.judge(uid, self.now)
        for write in self.engine.buffer.batch(1000):
            self.engine.buffer.committed(write)
            self.transitions += write.transitions
            self.writes += 1
            uid = write.record.row.uid
            self._stored[uid] = self.engine.buffer.entries[uid].stored
        return self

    def restart(self, seconds=None, without=()):
        """Lose all memory but the stored rows, and list what the cluster still holds."""
        self.engine = Engine(self._make_tracker())
        for item in without:
            del self.cluster[item["metadata"]["uid"]]
        self.see(*self.cluster.values(), seconds=seconds, judge=False)
        shape = Stored[self.engine.tracker.details]
        for stored in self._stored.values():
            if stored.record.row.deleted_at is None:
                copy = msgspec.json.decode(msgspec.json.encode(stored), type=shape)
                self.engine.recall(copy, self.now, first=True)
        return self.judge()


def restarting_after_each(player, lines):
    """Play a recording, and yield each line after which a restart would write something."""
    for number, line in enumerate(lines, 1):
        player.now = datetime.fromisoformat(line["time"])
        (player.delete if line["type"] == "DELETED" else player.see)(line["object"])
        writes, before = player.writes, player.row
        if player.restart().writes != writes:
            yield number, before, player.row
