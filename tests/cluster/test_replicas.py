"""Several processes on one cluster and one database."""

import signal
import ssl
import time

import pytest

from tests.chaos import SHORT_TIMEOUTS
from tests.chaos.proxy import Proxy
from tests.support.objects import READY, copied, crashed, exited, jobset, worker
from tests.support.waiting import eventually

CRASHED = copied(exited(1))


@pytest.fixture
def pair(start, namespace):
    flags = ("--leader-elect", "--leader-election-namespace", namespace)
    leader = start(*flags)
    eventually(lambda: leader.leads)
    return leader, start(*flags)


def test_a_standby_takes_over_soon_after_sigterm(pair, scene, api):
    leader, standby = pair
    item = scene.notebook()
    scene.expect(item, phase="running")
    assert (leader.metric("reconciler_notebooks"), standby.metric("reconciler_notebooks")) == (
        1,
        None,
    )
    began = time.monotonic()
    assert leader.stop() == 0
    api.set_status(item, CRASHED)
    scene.expect(item, phase="failed")
    # `make chaos` times this. Here it only has to beat the Lease's expiry.
    assert time.monotonic() - began < 12 and leader.logs("released the Lease")
    assert scene.history(item) == ["running", "failed"]


def test_what_a_standby_saw_while_the_leader_was_frozen_is_written_once(pair, scene, api):
    leader, standby = pair
    item, run = scene.notebook(), scene.create(jobset(max_restarts=1))
    victim = scene.create(worker(1, of=run))
    scene.expect(item, phase="running")
    scene.expect(run, phase="Running")
    leader.process.send_signal(signal.SIGSTOP)

    def judged():
        return standby.metric("controller_runtime_reconcile_total", controller="notebook")

    eventually(judged)
    scene.settle(standby)
    for status in (CRASHED, READY):
        count = judged()
        api.set_status(item, status)
        eventually(lambda count=count: judged() > count)
    api.set_status(victim, crashed(9))
    api.delete(victim)
    api.set_status(run, {"restarts": 1})
    api.delete(item)
    scene.expect(item, reason="Deleted")
    scene.expect(run, attempt=1)
    assert scene.db.tuples("SELECT exit_code FROM reconciler.jobset_failures") == [(9,)]

    before = scene.snapshot()
    leader.process.send_signal(signal.SIGCONT)
    eventually(lambda: leader.logs("lost the Lease"))
    eventually(lambda: leader.metric("workqueue_depth"), 0)
    assert (leader.leads, standby.leads, leader.stop()) == (False, True, 0)
    assert scene.snapshot() == before
    assert scene.history(item) == ["running", "failed", "running", "deleted"]


def test_a_new_leader_whose_watch_is_accepted_but_brings_nothing_undoes_nothing(
    start, scene, cluster, tmp_path, request
):
    item = scene.notebook()
    proxy = Proxy(cluster.port, ssl.create_default_context(cafile=cluster.ca))
    request.addfinalizer(proxy.close)
    proxy.mute = b"/notebooks?watch="
    config = cluster.write_kubeconfig(tmp_path / "muted", server=f"http://127.0.0.1:{proxy.port}")
    flags = ("--leader-elect", "--leader-election-namespace", scene.namespace)
    leader = start(*flags)
    scene.expect(item, phase="running")
    standby = start(*flags, "--kubeconfig", config, **SHORT_TIMEOUTS)
    scene.api.set_status(item, CRASHED)
    scene.expect(item, phase="failed")
    leader.stop()
    eventually(lambda: standby.leads)
    accepted = proxy.muted
    eventually(lambda: proxy.muted >= accepted + 2)
    assert scene.history(item) == ["running", "failed"]

    proxy.mute = None
    scene.api.delete(item)
    scene.expect(item, reason="Deleted")
    assert scene.history(item) == ["running", "failed", "deleted"]


def test_instances_that_split_the_work_leave_each_others_rows_alone(start, scene, api, db):
    def shard(team, *flags):
        election = ("--leader-elect", "--leader-election-namespace", scene.namespace)
        return start("--notebook-selector", f"team={team}", *election, *flags)

    first, second = shard("a"), shard("b")
    shard("a", "--cluster-name", "twin")
    stays, moves = (scene.notebook(name, labels={"team": "a"}) for name in ("stays", "moves"))
    query = "SELECT cluster, name, reason FROM reconciler.notebooks ORDER BY 1, 2"
    eventually(lambda: len(db.tuples(query)), 4)
    api.patch(moves, {"metadata": {"labels": {"team": "b"}}})
    expected = [
        *(("default", "moves", "Ready"), ("default", "stays", "Ready")),
        *(("twin", "moves", "Unwatched"), ("twin", "stays", "Ready")),
    ]
    moved = "SELECT count(*) FROM reconciler.notebooks WHERE labels ->> 'team' = 'b'"
    eventually(lambda: (db.value(moved), db.tuples(query)), (1, expected))
    first.stop()
    second.stop()
    second = shard("b")
    api.set_status(moves, CRASHED)
    expected[0] = ("default", "moves", "ContainerFailed")
    eventually(lambda: db.tuples(query), expected)
    assert not [entry for entry in second.logs("standing by") if entry["controller"] == "notebook"]

    second.stop()
    db.execute(
        "UPDATE reconciler.scopes SET last_seen_at = now() - '25h'::interval WHERE scope LIKE '%=a'"
    )
    shard("b")
    expected[1] = ("default", stays["metadata"]["name"], "Unwatched")
    eventually(lambda: db.tuples(query), expected)


def test_two_processes_without_a_lease_double_nothing(start, scene, api):
    older = start()
    item = scene.notebook()
    scene.expect(item, phase="running")
    newer = start()
    api.set_status(item, CRASHED)
    scene.expect(item, phase="failed")
    eventually(lambda: older.logs("standing by"))
    assert (older.metric("reconciler_notebooks"), newer.logs("standing by")) == (None, [])
    newer.kill()
    scene.db.execute("UPDATE reconciler.scopes SET claimed_at = 'epoch', last_seen_at = 'epoch'")
    api.set_status(item, READY)
    scene.expect(item, phase="running")
    assert scene.history(item) == ["running", "failed", "running"]


def test_a_row_that_another_scope_closed_behind_our_back_is_reopened(start, scene, db):
    start(**SHORT_TIMEOUTS)
    item = scene.notebook()
    scene.expect(item, phase="running")
    db.execute("""UPDATE reconciler.objects SET phase = 'deleted', reason = 'Unwatched',
                  deleted_at = now(), scope_id = -1, revision = revision + 1""")
    scene.expect(item, phase="running", deleted_at=None)
