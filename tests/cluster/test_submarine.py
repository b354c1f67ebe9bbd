"""What Apache Submarine's agent does, into its own table."""

from datetime import UTC

import pytest

from tests.support.objects import condition, copied, exited, waiting
from tests.support.sql import Sql
from tests.support.upstream import on_both_crds
from tests.support.waiting import eventually

TABLE = """
CREATE TABLE {name} (
    id varchar(64) PRIMARY KEY, notebook_spec text NOT NULL DEFAULT 'spec',
    notebook_status varchar(20), notebook_url varchar(256), reason varchar(512),
    create_time {time}, update_time {time}, deleted_time {time})
"""
SERVER = "11111111-2222-3333-4444-555555555555"


def labelled(key, owner=SERVER):
    reference = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "server", "uid": owner}
    return {
        "labels": {"notebook-id": key, "notebook-owner-id": "user"},
        "ownerReferences": [reference],
    }


@pytest.fixture
def table(db):
    db.execute(TABLE.format(name="notebook", time="timestamp(0)"))
    db.execute("INSERT INTO notebook (id) SELECT unnest('{a,b,c,d,e}'::text[])")

    def table():
        return dict(
            db.tuples("SELECT id, notebook_status FROM notebook WHERE notebook_status <> ''")
        )

    return table


@on_both_crds
def test_the_preset(start, scene, api, db, table):
    start(env={"SUBMARINE_UID": SERVER})
    scene.notebook("no-owner-id", **labelled("b") | {"labels": {"notebook-id": "b"}})
    scene.notebook("no-id", **labelled("c") | {"labels": {"notebook-owner-id": "user"}})
    scene.notebook("foreign", **labelled("d", owner="someone-else"))
    scene.notebook("blank", None, **labelled("e"))
    late = scene.notebook("late", **labelled("late"))
    newest_first = [
        condition("Running", "True", "Started", 9),
        condition("Waiting", "True", "Pulling", 1),
    ]
    item = scene.notebook("ours", copied({}, *newest_first), **labelled("a"))
    eventually(table, {"a": "running"})
    assert (
        db.value("SELECT reason FROM notebook WHERE id = 'a'") == "The notebook instance is running"
    )
    assert sorted(db.tuples("SELECT name FROM reconciler.notebooks")) == [
        ("blank",),
        ("late",),
        ("ours",),
    ]
    assert scene.row(item)["owner_id"] == "user"

    assert db.value("SELECT count(*) FROM notebook") == 5
    db.execute("INSERT INTO notebook (id) VALUES ('late')")
    eventually(table, {"a": "running", "late": "running"})

    api.set_status(item, copied(waiting("ErrImagePull", "x" * 600)))
    api.delete(late)
    eventually(table, {"a": "failed", "late": "not_found"})
    failed, deleted = db.rows("SELECT * FROM notebook WHERE id IN ('a', 'late') ORDER BY id")
    assert failed["reason"].startswith("The notebook instance is failed: container ours can't pull")
    assert (len(failed["reason"]), failed["deleted_time"], failed["notebook_spec"]) == (
        512,
        None,
        "spec",
    )
    assert deleted["deleted_time"]

    reason = "SELECT reason FROM notebook WHERE id = 'a'"
    for message, told in (("", ""), ("the notebook is failed", ": the notebook is failed")):
        said = {"type": "Waiting", "status": "True", "reason": "BackOff", "message": message}
        api.set_status(item, copied(waiting("ErrImagePull")) | {"conditions": [said]})
        eventually(lambda: db.value(reason), f"The notebook instance is failed{told}")


@pytest.mark.parametrize("time", ["timestamp", "timestamptz"])
def test_times_are_utc_and_a_restart_writes_nothing(start, scene, db, time):
    name = '"App"."note""book"'
    db.execute(f'CREATE SCHEMA "App"; {TABLE.format(name=name, time=time)}')
    db.execute(f"INSERT INTO {name} (id) VALUES ('a'), ('b')")
    db.execute(
        f"ALTER DATABASE {db.value('SELECT current_database()')} SET timezone = 'Asia/Tokyo'"
    )
    running = start("--notebook-table", 'App.note"book')
    since = scene.expect(scene.notebook(**labelled("a")), phase="running")["since"]
    written = eventually(lambda: db.value(f"SELECT update_time FROM {name} WHERE id = 'a'"))
    assert written.replace(tzinfo=UTC) == since
    running.stop()
    before = db.value(f"SELECT xmin::text FROM {name} WHERE id = 'a'")
    start("--notebook-table", 'App.note"book')
    scene.notebook("other", **labelled("b"))
    eventually(lambda: db.value(f"SELECT update_time FROM {name} WHERE id = 'b'"))
    assert db.value(f"SELECT xmin::text FROM {name} WHERE id = 'a'") == before


def test_an_id_belongs_to_its_first_namespace_and_there_to_the_newest(start, scene, api, db, table):
    elsewhere = f"{scene.namespace}-other"
    api.ensure_namespace(elsewhere)
    older = scene.notebook("thief", copied(exited(1)), elsewhere)
    running = start("--notebook-table", "notebook", "--namespace", elsewhere)
    first = scene.notebook("first", **labelled("a"))
    eventually(table, {"a": "running"})
    api.patch(older, {"metadata": {"labels": {"notebook-id": "a"}}})
    eventually(lambda: running.logs("another notebook's"))
    assert table() == {"a": "running"}
    api.delete(first)
    eventually(table, {"a": "not_found"})
    scene.notebook("second", copied(waiting("ContainerCreating")), **labelled("a"))
    eventually(table, {"a": "creating"})
    assert db.value("SELECT deleted_time FROM notebook WHERE id = 'a'") is None


def test_an_unwatched_notebook_is_not_mirrored(start, scene, api, table):
    start(env={"SUBMARINE_UID": SERVER})
    item = scene.notebook(**labelled("a"))
    eventually(table, {"a": "running"})
    api.patch(item, {"metadata": {"labels": {"notebook-owner-id": None}}})
    scene.expect(item, reason="Unwatched")
    scene.notebook("later", **labelled("b"))
    eventually(table, {"a": "running", "b": "running"})


def test_trouble_with_the_table_holds_up_nothing_else(start, scene, db, table):
    running = start("--notebook-table", "notebook")
    application = Sql(db.url)
    application.execute("BEGIN; SELECT FROM notebook WHERE id = 'a' FOR UPDATE")
    scene.notebook("locked", **labelled("a"))
    scene.notebook("free", **labelled("b"))
    eventually(table, {"b": "running"})
    application.execute("ALTER TABLE notebook RENAME TO away; COMMIT")
    scene.expect(scene.notebook("meanwhile", **labelled("c")), phase="running")
    eventually(lambda: running.logs("application's table"))
    application.execute("ALTER TABLE away RENAME TO notebook")
    application.close()
    eventually(table, dict.fromkeys("abc", "running"))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("DROP TABLE notebook", 'no table "notebook"'),
        ("ALTER TABLE notebook DROP reason", "no column reason"),
    ],
)
def test_a_table_that_will_not_do_is_an_error_at_start(start, db, table, change, words):
    db.execute(change)
    running = start("--notebook-table", "notebook", wait=False)
    assert running.process.wait(60) == 1
    assert words in running.output.splitlines()[-1]


def test_a_stopped_notebook_is_waiting_in_submarines_words(start, scene, db, table):
    start("--notebook-table", "notebook")
    stopped = {"kubeflow-resource-stopped": "2026-01-01T00:00:00Z"}
    scene.notebook("lab", copied({}), annotations=stopped, **labelled("a"))
    eventually(table, {"a": "waiting"})
    assert db.value("SELECT reason FROM notebook WHERE id = 'a'").endswith("is stopped")
