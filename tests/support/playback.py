"""Drives `explain`'s playback event by event, with restarts and takeovers in between."""

import itertools
import pickle
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import cache

import msgspec

from reconciler.engine.core import Engine
from reconciler.explain import raw_objects
from reconciler.explain.files import judge
from reconciler.explain.playback import History, Playback
from reconciler.explain.raw_objects import RawObject
from reconciler.model.objects import Change
from reconciler.model.rows import Stored
from reconciler.settings import Settings
from reconciler.util.decoding import convert
from reconciler.util.documents import Document
from tests.support.objects import T0, at


@cache
def converted(pickled, shape):
    return convert(pickle.loads(pickled), shape)


@contextmanager
def _decoding_once():
    """A test plays one recording dozens of times, and would spend a third of its time decoding."""
    raw_objects.convert = lambda value, shape: converted(pickle.dumps(value), shape)
    try:
        yield
    finally:
        raw_objects.convert = convert


@_decoding_once()
def explain(lines, when=None, **settings):
    documents = [Document(line, "recording", number) for number, line in enumerate(lines, 1)]
    return judge.explain(documents, Settings(**settings), T0, when)[0]


def events_of(lines):
    return [raw for line in lines for raw in judge.raw_objects_in(Document(line, "", 1))]


def delayed(lines, seconds_by_kind):
    def arrival(line):
        late = timedelta(seconds=seconds_by_kind.get(line["object"]["kind"], 0))
        return datetime.fromisoformat(line["time"]) + late

    return [line | {"time": arrival(line).isoformat()} for line in sorted(lines, key=arrival)]


def skewed(lines, kinds):
    """Yield the lines with each kind's stream late by 0, 1 or 2 s, in every combination."""
    for delays in itertools.product((0, 1, 2), repeat=len(kinds)):
        if min(delays) == 0:
            yield delayed(lines, dict(zip(kinds, delays, strict=True)))


def through_json(stored, kind):
    return msgspec.json.decode(msgspec.json.encode(stored), type=Stored[kind.details])


class Player(Playback):
    def __init__(self, kind, read_log=None, **settings):
        self.kind = kind
        super().__init__([kind], Settings(logs=bool(read_log), **settings), read_log=read_log)
        self.now = T0
        self.cluster = {}
        self.writes = 0

    @property
    def engine(self):
        return self.engines[self.kind.name]

    @property
    def rows(self):
        return {uid: h.stored.record.row for uid, h in self.histories.items() if h.stored}

    @property
    def row(self):
        return list(self.rows.values())[-1]

    @property
    def verdict(self):
        return self.row.phase, self.row.reason

    @property
    def recheck_at(self):
        return self.rechecks.get(self.row.uid)

    @property
    def transitions(self):
        return [step for history in self.histories.values() for step in history.transitions]

    @property
    def phases(self):
        return [phase for phase, _ in itertools.groupby(t.row.phase for t in self.transitions)]

    @_decoding_once()
    def observe(self, events, now):
        super().observe(events, now)

    def commit(self, engine, now):
        self.writes += len(engine.buffer.dirty)
        super().commit(engine, now)

    def see(self, *items, seconds=None, change=Change.SEEN, judge=True):
        """Take in some objects, then judge once, as when the queue collapses their events."""
        time = self.now if seconds is None else at(seconds)
        for item in items:
            self.take(RawObject("test", item["kind"], item, change, time), judge=False)
        return self.judge(seconds) if judge else self

    def delete(self, *items, **options):
        return self.see(*items, change=Change.DELETED, **options)

    def take(self, event, judge=True):
        self.now, uid = event.time, event.value["metadata"]["uid"]
        self.cluster[uid] = event
        if event.change is not Change.SEEN:
            self.cluster.pop(uid)
        (self.step if judge else self.observe)([event], self.now)
        return self

    def judge(self, seconds=None):
        self.now = self.now if seconds is None else at(seconds)
        self.pending |= dict.fromkeys([*self.engine.buffer.entries, *self.engine.versions])
        self.judge_pending(self.now)
        return self

    def restart(self, seconds=None, without=()):
        """Lose all memory but the stored rows, and list what the cluster still holds."""
        self.now = self.now if seconds is None else at(seconds)
        self.engines[self.kind.name] = self.new_engine(self.kind)
        for item in without:
            del self.cluster[item["metadata"]["uid"]]
        self.observe(self.cluster.values(), self.now)
        for history in self.histories.values():
            if history.stored and history.stored.record.row.deleted_at is None:
                self.engine.recall(through_json(history.stored, self.kind), self.now, first=True)
        return self.judge()


class Replica(Player):
    """Its streams have caught up once they have delivered the version in question."""

    def __init__(self, kind, leads):
        self.leads, self.positions = leads, {}
        super().__init__(kind)

    def new_engine(self, kind):
        def has_caught_up(watch, namespace, needed, since):
            return needed is not None and self.positions.get(watched[watch], 0) >= needed

        watched = {watch.name: watch.resource.kind for watch in kind.watches}
        return Engine(kind, self.settings, has_caught_up=has_caught_up)

    def commit(self, engine, now):
        if self.leads:
            super().commit(engine, now)

    def follow(self, events):
        for event in events:
            self.advance(event.time)
            self.positions[event.kind] = int(event.value["metadata"]["resourceVersion"])
            self.take(event)
        return self

    def take_over(self, stored_by_uid, now, first=False):
        """Read the last leader's rows. From here on, its histories hold only its own writes."""
        self.leads, self.now = True, now
        for uid, stored in stored_by_uid.items():
            self.histories[uid] = History(self.kind, stored)
            self.engine.recall(through_json(stored, self.kind), now, first=first)
        return self.judge()

    @property
    def stored(self):
        return {uid: history.stored for uid, history in self.histories.items()}
