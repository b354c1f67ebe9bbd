"""The database sync on virtual time, against a store in memory that fails on demand."""

import asyncio
from types import SimpleNamespace

import pytest

from reconciler.engine.core import Engine
from reconciler.kinds.notebook import NOTEBOOK
from reconciler.kinds.notebook.model import Notebook
from reconciler.model.objects import Change
from reconciler.model.rows import Stored
from reconciler.model.usage import Watched
from reconciler.recording.listener import Listener
from reconciler.recording.writer.sync import HEARTBEAT_SECONDS, DatabaseSync
from reconciler.runtime.leadership import Leadership
from reconciler.settings import Settings
from reconciler.store.connection import RejectedError, UnavailableError
from reconciler.store.database import Database
from reconciler.store.scope import FencedError
from reconciler.store.url import parse_url
from reconciler.telemetry.metrics import Metrics
from reconciler.util.decoding import convert
from reconciler.util.times import utcnow
from tests.support.objects import READY, copied, exited, notebook
from tests.support.waiting import run_on_virtual_time

FAILED = copied(exited(1))


class MemoryConnection:
    is_open = True

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        return None

    async def close(self):
        return None


class MemoryStore:
    def __init__(self):
        self.connection = MemoryConnection()
        self.rows, self.history, self.batches = {}, [], []
        self.heartbeats = 0
        self.down = self.loses_next_answer = self.rival = self.has_signed_off = False
        self.refused = set()

    def _check(self):
        if self.down:
            raise UnavailableError("it is down")

    async def claim(self, entitled):
        self._check()
        return entitled()

    async def open_accounts(self):
        return []

    async def last_watched(self):
        return Watched(utcnow(), utcnow())

    async def note_gap(self, since, until):
        return None

    async def reported_pods(self):
        return []

    async def heartbeat(self, watching_for):
        self._check()
        self.heartbeats += 1
        self.watching_for = watching_for.total_seconds()
        return True

    async def sign_off(self, connection):
        self.has_signed_off = True

    async def is_tended(self, within):
        return self.rival

    async def sum_live(self):
        return len(self.rows), sum(stored.revision for stored in self.rows.values())

    async def load_abandoned(self):
        return []

    def load_live(self):
        return self.load(list(self.rows))

    async def load(self, uids):
        for uid in uids:
            if uid in self.rows:
                yield self.rows[uid]

    async def write(self, batch):
        self._check()
        if self.rival:
            raise FencedError
        if any(write.record.row.name in self.refused for write in batch):
            raise RejectedError("a constraint")
        self.batches.append(len(batch))
        conflicts = []
        for write in batch:
            row = write.record.row
            if row.uid in self.rows and self.rows[row.uid].revision != write.revision:
                conflicts.append(row.uid)
                continue
            seq = write.seq + len(write.transitions)
            self.rows[row.uid] = Stored(write.record, seq, write.revision + 1, True)
            self.history += [(row.name, step.row.phase) for step in write.transitions]
        if self.loses_next_answer:
            self.loses_next_answer = False
            raise UnavailableError("no answer")
        return conflicts


class SwitchedLeadership(Leadership):
    held = True


class Commits(Listener):
    def __init__(self):
        self.names = []

    def committed(self, row):
        self.names.append(row.name)


def with_sync(test, in_contact=True):
    """Give a test a running sync. Its sleeps pass on virtual time."""

    async def main():
        metrics, engine = Metrics(), Engine(NOTEBOOK, Settings())
        database = Database(parse_url("postgresql://unused/unused"), metrics)
        database.prepared.set()
        scene = SimpleNamespace(
            store=MemoryStore(), leadership=SwitchedLeadership(), commits=Commits()
        )
        scene.in_contact = in_contact

        def judge(uid):
            engine.judge(uid, utcnow())
            sync.wake()

        def see(name, status):
            item = convert(notebook(status, name), Notebook)
            judge(*engine.observe("notebooks", Change.SEEN, item, utcnow()))

        sync = DatabaseSync(
            *(engine, scene.store, database, scene.leadership, metrics),
            listeners=[scene.commits],
            rejudge=lambda uid: asyncio.get_running_loop().call_soon(judge, uid),
            in_contact=lambda: scene.in_contact,
        )
        vars(scene).update(see=see, sync=sync, database=database)
        async with asyncio.TaskGroup() as tasks:
            running = tasks.create_task(sync.run())
            await sync.loaded.wait()
            await test(scene)
            running.cancel()

    def run():
        run_on_virtual_time(main())

    return run


@with_sync
async def test_changes_that_come_close_together_share_a_commit(scene):
    for number in range(10):
        scene.see(f"lab-{number}", READY)
        await asyncio.sleep(0.001)
    await scene.sync.flush()
    assert scene.store.batches == [1, 9]
    assert len(scene.commits.names) == 10


@with_sync
async def test_history_survives_an_outage_and_listeners_hear_only_of_commits(scene):
    scene.store.down = True
    for status in (READY, FAILED, READY):
        scene.see("lab", status)
        await asyncio.sleep(600)
    assert (scene.database.is_up, scene.commits.names) == (False, [])
    scene.store.down = False
    await asyncio.sleep(3)
    assert [phase for _, phase in scene.store.history] == ["running", "failed", "running"]
    assert (scene.database.is_up, scene.commits.names) == (True, ["lab"])


@with_sync
async def test_a_commit_whose_answer_was_lost_is_not_doubled(scene):
    scene.store.loses_next_answer = True
    scene.see("lab", READY)
    await asyncio.sleep(3)
    assert (scene.store.history, scene.store.batches) == ([("lab", "running")], [1])


@with_sync
async def test_a_refused_row_fails_alone_and_is_tried_again(scene):
    scene.store.refused = {"bad"}
    for name in ("a", "bad", "b"):
        scene.see(name, READY)
    await asyncio.sleep(1)
    assert scene.commits.names == ["a", "b"]
    scene.store.refused = set()
    await asyncio.sleep(HEARTBEAT_SECONDS)
    assert scene.commits.names == ["a", "b", "bad"]


@with_sync
async def test_a_row_that_is_put_back_to_an_older_revision_is_written_again(scene):
    scene.see("lab", READY)
    await asyncio.sleep(1)
    dump = dict(scene.store.rows)
    scene.see("lab", FAILED)
    await asyncio.sleep(1)
    scene.store.rows = dump
    await asyncio.sleep(HEARTBEAT_SECONDS)
    assert scene.store.rows["lab-uid"].record.row.phase == "failed"


@with_sync
async def test_there_is_no_heartbeat_while_the_watches_are_out_of_contact(scene):
    await asyncio.sleep(2.5 * HEARTBEAT_SECONDS)
    assert scene.store.heartbeats == 3
    scene.in_contact = False
    await asyncio.sleep(10 * HEARTBEAT_SECONDS)
    assert scene.store.heartbeats == 3


@pytest.mark.parametrize(
    ("listing", "had_crd", "forbidden", "watched"),
    [(10, True, 0, 10), (3600, True, 0, 45), (3600, False, 0, 3600), (10, True, 3600, 0)],
)
def test_a_start_that_kept_failing_is_not_time_that_was_watched(
    listing, had_crd, forbidden, watched
):
    async def start_slowly(scene):
        scene.sync.has_waited_for_crd = not had_crd
        await asyncio.sleep(listing)
        scene.sync.note_listed()
        if forbidden:  # one of several namespaces
            await asyncio.sleep(forbidden)
        scene.in_contact = True
        while not scene.store.heartbeats:
            await asyncio.sleep(0.5)
        assert scene.store.watching_for == pytest.approx(watched, abs=0.1)

    with_sync(start_slowly, in_contact=False)()


@pytest.mark.parametrize("in_contact", [True, False])
def test_a_process_that_stops_says_that_it_watched_until_then_only_if_it_did(in_contact):
    async def stop(scene):
        await asyncio.sleep(1)
        await scene.sync.sign_off()
        assert scene.store.has_signed_off == in_contact

    with_sync(stop, in_contact)()


@with_sync
async def test_a_standby_writes_what_it_saw_once_it_leads(scene):
    scene.leadership.held = False
    scene.see("lab", READY)
    scene.see("lab", FAILED)
    await asyncio.sleep(60)
    assert scene.store.history == []
    scene.leadership.held, scene.leadership.term = True, 2
    for callback in scene.leadership.on_elected:
        callback()
    await asyncio.sleep(1)
    assert scene.store.history == [("lab", "running"), ("lab", "failed")]


@with_sync
async def test_a_fenced_writer_stands_by_until_its_rival_falls_silent(scene):
    scene.store.rival = True
    scene.see("lab", READY)
    await asyncio.sleep(600)
    assert (scene.sync.leads, scene.sync.may_write, scene.store.history) == (False, False, [])
    scene.store.rival = False
    await asyncio.sleep(3)
    assert (scene.sync.leads, scene.store.history) == (True, [("lab", "running")])
