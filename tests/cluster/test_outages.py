"""The database is restored, emptied, locked or away, and the rows come right."""

import pytest

from reconciler.sandbox.postgres import USER
from reconciler.sandbox.processes import write_secret
from tests.chaos import SHORT_TIMEOUTS
from tests.chaos.proxy import Proxy
from tests.support.objects import READY, copied, crashed, exited, jobset, worker
from tests.support.sql import Sql
from tests.support.waiting import eventually

CRASHED = copied(exited(1))


@pytest.fixture
def proxy(postgres):
    proxy = Proxy(postgres.port)
    yield proxy
    proxy.close()


def test_an_older_dump_is_restored_and_then_the_schema_is_dropped(
    start, scene, api, db, postgres, tmp_path
):
    running = start(**SHORT_TIMEOUTS)
    changed, gone = scene.notebook("changed"), scene.notebook("gone")
    scene.expect(gone, phase="running")
    postgres.tool("pg_dump", "--format=custom", f"--file={tmp_path / 'dump'}", db.url)
    api.set_status(changed, CRASHED)
    api.delete(gone)
    added = scene.notebook("added")  # so there are as many live rows as in the dump
    scene.expect(added, phase="running")

    postgres.tool("pg_restore", "--clean", f"--dbname={db.url}", tmp_path / "dump")
    scene.expect(changed, phase="failed")
    scene.expect(gone, phase="deleted")
    scene.expect(added, phase="running")
    assert scene.history(changed) == ["running", "failed"]

    db.execute("DROP SCHEMA reconciler CASCADE")
    eventually(lambda: sum(bool(log["migrations"]) for log in running.logs("schema is in")), 2)
    scene.expect(changed, phase="failed")
    running.wait_ready()
    assert not running.logs("standing by")


def test_a_first_host_that_falls_silent(start, scene, db, postgres, proxy):
    both = db.url.replace(f":{postgres.port}", f":{proxy.port},127.0.0.1:{postgres.port}")
    running = start("--database-url", f"{both}?connect_timeout=1", **SHORT_TIMEOUTS)
    scene.expect(scene.notebook("before"), phase="running")
    proxy.silent_port = proxy.port
    scene.expect(scene.notebook("after"), phase="running")
    eventually(lambda: running.metric("reconciler_database_up"), 1)


def test_a_controller_that_starts_during_an_outage_keeps_what_it_sees(
    start, scene, api, db, postgres, proxy
):
    known, quiet = scene.notebook("known"), scene.notebook("quiet")
    run = scene.create(jobset(name="failed"))
    culprit = scene.create(worker(0, crashed(7), of=run))
    earlier = start()
    scene.expect(run, phase="RetryableFailure")
    scene.expect(quiet, phase="running")
    earlier.stop()
    api.delete(culprit)  # from here on, only the row knows that the run has failed

    proxy.silent_port = proxy.port
    url = db.url.replace(f":{postgres.port}", f":{proxy.port}") + "?connect_timeout=1"
    running = start("--database-url", url, wait=False, **SHORT_TIMEOUTS)

    def judged():
        return running.metric("controller_runtime_reconcile_total", controller="notebook") or 0

    eventually(judged, 2)
    brief = scene.notebook("brief", None)
    eventually(judged, 3)
    for count, (item, status) in enumerate(((known, CRASHED), (known, READY), (brief, READY)), 4):
        api.set_status(item, status)
        eventually(judged, count)
    api.delete(brief)
    proxy.silent_port = None
    scene.expect(brief, reason="Deleted")
    eventually(lambda: scene.history(known), ["running", "failed", "running"])
    assert (scene.history(brief), scene.history(quiet)) == (["running", "deleted"], ["running"])
    scene.settle(running, "jobset")
    assert scene.history(run) == ["RetryableFailure"]


@pytest.mark.parametrize("table", ["objects", "failures"])
def test_a_locked_row_holds_up_no_other(table, start, scene, api, db):
    held, free = scene.create(jobset(name="held")), scene.create(jobset(name="free"))
    scene.create(worker(0, crashed(seconds=9), of=held))
    running = start()
    scene.expect(held, phase="RetryableFailure")
    other = Sql(db.url)
    other.execute("BEGIN")
    other.execute(
        f"SELECT FROM reconciler.{table} WHERE uid = $1 FOR UPDATE", held["metadata"]["uid"]
    )
    scene.create(worker(1, crashed(137, seconds=1, reason="OOMKilled"), of=held))
    [complaint] = eventually(lambda: running.logs("has locked rows"))
    api.delete(free)
    scene.expect(free, phase="Aborted")
    assert (complaint["name"], running.metric("reconciler_database_up")) == ("held", 1)
    other.close()
    scene.expect(held, reason="OOMKilled")


def test_a_nul_freezes_no_row(start, scene):
    owner = {"apiVersion": "v1", "kind": "Flow", "name": "a\0b", "uid": "1", "controller": True}
    run = scene.create(jobset(ownerReferences=[owner]))
    default = {"kubectl.kubernetes.io/default-container": "ma\0in"}
    scene.create(worker(0, of=run, annotations=default))
    start()
    scene.expect(run, phase="Running", parent_name="ab", primary_container="main")


@pytest.mark.parametrize(
    ("parameter", "form"), [("password_file", "{}\n"), ("passfile", "*:*:*:*:{}")]
)
def test_each_cause_is_logged_and_a_rotated_password_is_taken_from_its_file(
    parameter, form, start, scene, db, postgres, tmp_path
):
    name = db.value("SELECT current_database()")
    db.execute(
        f"CREATE ROLE {name} LOGIN PASSWORD 'old'; GRANT CREATE ON DATABASE {name} TO {name}"
    )
    file = write_secret(tmp_path / "password", form.format("old"))
    url = db.url.replace(f"{USER}:{postgres.password}", name) + f"?{parameter}={file}"
    running = start("--database-url", url, **SHORT_TIMEOUTS)

    def logged(words):
        return [
            entry for entry in running.logs("can't use the database") if words in entry["error"]
        ]

    db.execute(f"ALTER ROLE {name} PASSWORD 'new' CONNECTION LIMIT 0")
    db.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = $1", name)
    eventually(lambda: logged("password authentication failed"))
    write_secret(file, form.format("new"))
    eventually(lambda: logged("too many connections"))
    db.execute(f"ALTER ROLE {name} CONNECTION LIMIT -1")
    scene.expect(scene.notebook(), phase="running")
    assert len(logged("password authentication failed")) == 1
