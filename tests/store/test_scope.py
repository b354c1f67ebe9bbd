import asyncio
from contextlib import AsyncExitStack
from datetime import timedelta

import pytest
from msgspec.structs import asdict, replace

from reconciler import __version__
from reconciler.engine.buffer import RowBuffer
from reconciler.model.rows import Culprit, Failure, Row
from reconciler.store import culprits, retention, schema
from reconciler.store.connection import Connection, SetupError
from reconciler.store.scope import FencedError, ScopeStore
from reconciler.store.url import parse_url
from reconciler.util.times import utcnow
from tests.support.waiting import soon


@pytest.fixture
async def connect(db):
    async with AsyncExitStack() as stack:
        yield lambda: stack.enter_async_context(Connection(parse_url(db.url)))


@pytest.fixture
def leader(connect):
    async def leader(cluster="default"):
        connection = await connect()
        await schema.migrate(connection)
        writer = ScopeStore(connection, cluster, "jobset", "JobSet", dict, watches=())
        assert await writer.claim(lambda: True)
        return writer

    return leader


def batch(uid, *phases, days_ago=0, reason="R", **more):
    buffer, at = RowBuffer(lambda _: None), utcnow() - timedelta(days=days_ago)
    facts = dict(uid=uid, namespace="ns", name=uid, labels={}, gpus=0, created_at=at, details={})
    for phase in phases:
        buffer.put(Row(phase=phase, reason=reason, message="", **facts, **more), at)
    return buffer.batch(1)


def phases(db):
    return db.value("SELECT array_agg(uid || phase ORDER BY id) FROM reconciler.transitions")


async def test_repeating_a_commit_is_harmless_and_what_is_read_is_what_was_written(leader, db):
    writer, writes = await leader(), batch("a", "1", "2")
    assert (await writer.write(writes), await writer.write(writes)) == ([], ["a"])
    assert phases(db) == ["a1", "a2"]
    assert [stored.record async for stored in writer.load_live()] == [writes[0].record]


async def test_a_deposed_writer_commits_nothing(leader, db):
    deposed, elsewhere, successor = await leader(), await leader("other"), await leader()
    for attempt in (deposed.write(batch("a", "1")), deposed.heartbeat()):
        with pytest.raises(FencedError):
            await attempt
    await successor.write(batch("b", "1"))
    await elsewhere.write(batch("c", "1"))
    assert phases(db) == ["b1", "c1"]


async def test_a_write_to_a_table_that_was_emptied_is_fenced(leader, db):
    writer = await leader()
    db.execute("TRUNCATE reconciler.objects")
    with pytest.raises(FencedError):
        await writer.write(batch("a", "1"))
    assert not await writer.is_tended(timedelta(days=1))


async def test_a_write_that_meets_a_takeover_under_way_waits_and_is_fenced(leader, connect, db):
    deposed, taking_over = await leader(), await connect()
    await taking_over.script("BEGIN; UPDATE reconciler.scopes SET write_token = gen_random_uuid()")
    write = asyncio.create_task(deposed.write(batch("a", "1")))
    waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'"
    await soon(lambda: db.value(waiting))
    await taking_over.script("COMMIT")
    with pytest.raises(FencedError):
        await write
    assert phases(db) is None


async def test_a_leader_that_freezes_while_claiming_cannot_depose_its_successor(leader, db):
    frozen = await leader()

    def entitled_and_then_frozen():
        db.execute("UPDATE reconciler.scopes SET write_token = gen_random_uuid()")
        return True

    assert not await frozen.claim(entitled_and_then_frozen)
    assert not await frozen.claim(lambda: False)


async def test_retention_keeps_live_rows_their_newest_transition_and_other_clusters(leader, db):
    writer, elsewhere = await leader(), await leader("other")
    long_ago = utcnow() - timedelta(days=9)
    cause = (Failure(attempt=0, reason="R", error_kind="USER", failed_at=long_ago),)
    await writer.write(batch("live", *map(str, range(1500)), days_ago=9, failures=cause))
    await writer.write(batch("gone", "1", "2", days_ago=9, deleted_at=long_ago, failures=cause))
    await writer.write(batch("recent", "1", "2", deleted_at=utcnow()))
    await elsewhere.write(batch("theirs", "1", "2", days_ago=9, deleted_at=long_ago))
    sizes = [n async for n in retention.sweep(writer.connection, writer.token, timedelta(days=7))]
    assert (sum(sizes), max(sizes) <= retention.BATCH_SIZE) == (1501, True)
    assert phases(db) == ["live1499", "recent1", "recent2", "theirs1", "theirs2"]
    assert db.tuples("SELECT uid FROM reconciler.jobset_failures") == [("live",)]


async def test_retention_reads_a_long_backlog_about_once(leader, db):
    writer, long_ago, count = await leader(), utcnow() - timedelta(days=9), 12_000
    await writer.write(batch("gone", "1", "2", days_ago=9, deleted_at=long_ago))
    await writer.write(batch("live", "1", "2", days_ago=9))
    for table, time in (("objects", "deleted_at"), ("history", "at")):
        db.execute(f"""
            INSERT INTO reconciler.{table} OVERRIDING SYSTEM VALUE
            SELECT copy.* FROM reconciler.{table} AS t, generate_series(1, {count}) AS n,
                jsonb_populate_record(t, jsonb_build_object(
                    'uid', uid || n, '{time}', {time} - n * interval '1 s')) AS copy;
            ANALYZE reconciler.{table}""")
    await writer.connection.script("BEGIN")  # a transaction counts the rows that it reads
    async for _ in retention.sweep(writer.connection, writer.token, timedelta(days=7)):
        pass
    read = await writer.connection.value(
        "SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_xact_user_tables"
    )
    await writer.connection.script("COMMIT")
    left = "SELECT count(*), min(uid), min(seq) FROM reconciler.history"
    assert db.tuples(left) == [(count + 1, "live", 2)]
    assert read < 4 * (6 * count)


async def test_characters_that_postgresql_refuses_are_dropped_from_every_field(leader, db):
    culprit = Culprit(pod="p\0", reason="R\0", error_kind="USER", failed_at=utcnow())
    failure = Failure(**asdict(culprit), attempt=0, others=(culprit,))
    [write] = batch("a", "1", created_by="me\0\ud800", failures=(failure,))
    dirty = replace(write.record.row, labels={"k\0": "v\0"}, details={"deep": ["x\0", "\\u0000"]})
    writer, buffer = await leader(), RowBuffer(lambda _: None)
    buffer.put(dirty, utcnow())
    await writer.write(writes := buffer.batch(1))
    buffer.committed(*writes)
    [stored] = [stored async for stored in writer.load_live()]
    row = stored.record.row
    assert (row.created_by, row.labels, row.failures[0].others[0].pod) == ("me", {"k": "v"}, "p")
    assert row.details == {"deep": ["x", "\\u0000"]}
    buffer.put(dirty, utcnow())
    assert not buffer.rebase(stored) and not buffer.dirty


async def test_replicas_that_migrate_at_once(connect):
    counts = await asyncio.gather(*[schema.migrate(await connect()) for _ in range(4)])
    assert sum(counts) == len(schema.known_migrations())


async def test_an_older_program_beside_a_newer_schema(leader, db):
    await leader()
    db.execute("""ALTER TABLE reconciler.objects ADD COLUMN novelty text;
                  INSERT INTO reconciler.migrations VALUES (98, 1, '9.0.0')""")
    await (await leader()).write(batch("a", "1"))
    assert phases(db) == ["a1"]
    breaking = schema.Migration(99, "-- oldest program: 99\nSELECT;")
    db.execute(schema._script(breaking).replace(__version__, "9.1.0"))
    with pytest.raises(SetupError, match=r"too new .* upgrade to 9\.1\.0"):
        await leader()


async def test_a_standby_names_only_the_pods_that_the_leader_has_passed_by(leader, db):
    def failures(*pods):
        facts = dict(reason="R", error_kind="USER", failed_at=utcnow())
        return tuple(Failure(attempt=number, pod=pod, **facts) for number, pod in enumerate(pods))

    writer = await leader()
    await writer.write(batch("a", "1", attempt=3, failures=failures("known", None)))
    offer = {"a": failures("other", "seen-1", "seen-2", "early"), "no-row": failures("seen")}
    awaited = await culprits.add_missing(writer.connection, "default", offer)
    assert awaited == {("a", 3), ("no-row", 0)}
    [again] = batch("a", "1", attempt=3, failures=failures("known", None))
    assert await writer.write([replace(again, revision=1)]) == []
    named = db.value("SELECT array_agg(pod ORDER BY attempt) FROM reconciler.jobset_failures")
    assert named == ["known", "seen-1", "seen-2"]


@pytest.mark.parametrize(("reason", "named"), [("Vanished", ["seen"]), ("Deleted", None)])
async def test_a_standby_names_the_last_pod_of_a_run_only_if_its_end_went_unseen(
    leader, db, reason, named
):
    writer = await leader()
    await writer.write(batch("a", "Aborted", reason=reason, attempt=0, final=True))
    seen = Failure(attempt=0, pod="seen", reason="R", error_kind="USER", failed_at=utcnow())
    await culprits.add_missing(writer.connection, "default", {"a": [seen]})
    assert db.value("SELECT array_agg(pod) FROM reconciler.jobset_failures") == named


async def test_a_version_is_kept_by_its_watches_names(leader):
    connection = (await leader()).connection

    def store(*watches):
        return ScopeStore(connection, "default", "jobset", "JobSet", dict, watches=watches)

    writer = store("jobsets", "jobs", "pods")
    await writer.claim(lambda: True)
    [write] = batch("a", "1")
    await writer.write([replace(write, record=replace(write.record, version=(7, 8, 9)))])
    reordered = store("jobsets", "pods", "nodes", "jobs")
    assert [stored.record.version async for stored in reordered.load(["a"])] == [(7, 9, 0, 8)]
