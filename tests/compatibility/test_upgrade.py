"""Whole upgrades from each release: from its backup, and beside its running replicas."""

import signal

import pytest

from tests.compatibility.recorded_platform import CRASHED, RecordedPlatform
from tests.support.objects import READY
from tests.support.sql import Sql
from tests.support.waiting import eventually


@pytest.fixture
def platform(release, scene, receiver, stage):
    if release.format >= 2:
        stage.serve("extensions")
    yield RecordedPlatform(release, scene, receiver)
    stage.clear()


def every_row(db):
    """It differs after any write to any table, also one that changed no value."""
    tables = db.tuples("SELECT tablename FROM pg_tables WHERE schemaname = 'reconciler'")
    query = "SELECT ctid, xmin::text FROM reconciler.{} ORDER BY 1"
    return {table: db.tuples(query.format(table)) for (table,) in tables}


def wait_until_all_is_judged(scene, running):
    scene.expect(scene.notebook("new"), phase="running")
    for controller in ("notebook", "jobset"):
        scene.settle(running, controller)


def test_a_backup_opens_whole_on_another_server(
    release, platform, start, scene, postgres, new_postgres, tmp_path
):
    old = start(*platform.flags, command=release.command, env=release.env)
    platform.build()
    assert old.stop() == 0
    platform.remember()
    platform.remember_alerts()
    dump = tmp_path / "reconciler.dump"
    postgres.tool("pg_dump", "-Fc", "--schema=reconciler", f"--file={dump}", scene.db.url)
    platform.remove_evidence()

    with new_postgres() as other:
        other.tool("pg_restore", "--exit-on-error", f"--dbname={other.url()}", dump)
        scene.db = Sql(other.url())
        flags = (*platform.flags, "--database-url", other.url())
        new = start(*flags)
        wait_until_all_is_judged(scene, new)
        platform.check_views()
        platform.check_that_it_goes_on()
        assert new.stop() == 0

        refused = start(*flags, command=release.command, env=release.env, wait=False)
        eventually(lambda: "is too new for reconciler 0.1.0; upgrade to" in refused.output)
        scene.db.close()


def test_two_old_replicas_commit_nothing_and_two_new_ones_lose_nothing(
    release, platform, start, scene, api
):
    flags = (*platform.flags, "--leader-elect", "--leader-election-namespace", scene.namespace)
    old_leader = start(*flags, command=release.command, env=release.env)
    eventually(lambda: old_leader.leads)
    old_standby = start(*flags, command=release.command, env=release.env, wait=False)
    platform.build()
    old_standby.wait_ready()
    scene.settle(old_leader, "jobset")
    platform.remember()

    new = [start(*flags, wait=False) for _ in range(2)]
    for replica in new:
        replica.wait_ready()
    migrated = every_row(scene.db)
    api.set_status(platform.lab, CRASHED)
    eventually(lambda: old_leader.logs("can't use the database"))
    api.set_status(platform.lab, READY)
    for replica in new:
        scene.settle(replica)

    # The new replicas are paused, so that the Lease goes to the old standby first.
    for replica in new:
        replica.process.send_signal(signal.SIGSTOP)
    old_leader.stop()
    eventually(lambda: old_standby.leads and old_standby.logs("can't use the database"))
    assert every_row(scene.db) == migrated
    platform.remember_alerts()
    for replica in new:
        replica.process.send_signal(signal.SIGCONT)
    old_standby.stop()

    [leader] = eventually(lambda: [replica for replica in new if replica.leads])
    eventually(lambda: scene.history(platform.lab), ["running", "failed", "running"])
    wait_until_all_is_judged(scene, leader)
    platform.check_views(changed=platform.lab)
    platform.check_that_it_goes_on()
