"""The cluster is restored, loses a CRD, or is not the one that it was."""

import signal
import ssl
from functools import partial
from types import SimpleNamespace

import pytest

from reconciler.kube.errors import ApiError
from reconciler.sandbox import crds
from tests.chaos import SHORT_TIMEOUTS
from tests.chaos.proxy import Proxy
from tests.support import objects
from tests.support.accounts import Account
from tests.support.objects import (
    READY,
    condition,
    copied,
    crashed,
    exited,
    jobset,
    pod_status,
    worker,
)
from tests.support.process import cli
from tests.support.scene import Scene
from tests.support.waiting import eventually

CRASHED = copied(exited(1))
EXIT_CODES = "SELECT attempt, exit_code FROM reconciler.failures"
WATCHED = ["notebooks", "jobsets", "pods", "jobs", "events"]


@pytest.fixture(scope="module")
def second(new_cluster):
    with new_cluster() as own:
        own.api.install(crds.NOTEBOOK, crds.JOBSET)
        yield own


@pytest.fixture
def there(second, db, namespace):
    """The test's namespace in the second cluster."""
    second.api.ensure_namespace(namespace)
    return Scene(second.api, db, namespace)


@pytest.fixture
def proxied(second, tmp_path):
    proxy = Proxy(second.port, ssl.create_default_context(cafile=second.ca))
    config = second.write_kubeconfig(tmp_path / "proxied", server=f"http://127.0.0.1:{proxy.port}")
    yield SimpleNamespace(proxy=proxy, flags=("--kubeconfig", config))
    proxy.close()


def revision(api):
    return int(api.get("/api/v1/namespaces")["metadata"]["resourceVersion"])


def test_etcd_is_restored_from_an_older_snapshot(second, there, proxied, start, db, tmp_path):
    """Four controllers meet the restore, two of them only once the revision has caught up."""
    api, direct = second.api, ("--kubeconfig", second.kubeconfig)

    def controller(name, *flags):
        return start("--cluster-name", name, *(flags or direct), wait=False, **SHORT_TIMEOUTS)

    def expect(cluster, wanted):
        query = """SELECT name, concat_ws(' ', phase, attempt, CASE WHEN final THEN 'final' END,
                       (SELECT array_agg(exit_code ORDER BY attempt) FROM reconciler.failures AS f
                        WHERE (f.cluster, f.uid) = (o.cluster, o.uid)))
                   FROM reconciler.objects AS o WHERE cluster = $1"""
        eventually(lambda: dict(db.tuples(query, cluster)), wanted)

    def raise_revision(to):
        while revision(api) < to:
            api.patch(filler, {"data": {"at": str(revision(api))}})

    meta = {"name": "filler", "namespace": there.namespace}
    filler = api.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta})
    fails, mended = there.notebook("fails"), there.notebook("mended", CRASHED)
    deleted = there.notebook("deleted")
    done, retried = (there.create(jobset(max_restarts=9, name=n)) for n in ("done", "retried"))
    there.create(worker(0, of=done, name="done-0"))
    there.create(worker(0, crashed(3), of=retried))
    api.set_status(retried, {"restarts": 1})
    healthy = there.create(worker(0, attempt=1, of=retried))
    running = {name: controller(name) for name in ("running", "frozen", "restarted")}
    running["cut-off"] = controller("cut-off", *proxied.flags)
    second.etcdctl("snapshot", "save", tmp_path / "snapshot")
    for each in running.values():
        each.wait_ready()

    raise_revision(revision(api) + 60)
    api.set_status(mended, READY)
    api.delete(deleted)
    there.notebook("undone")
    there.create(worker(0, of=there.create(jobset(name="late")), name="late-0"))
    api.set_status(done, {"conditions": [condition("Completed")]})
    api.set_status(healthy, crashed(4))
    api.set_status(retried, {"restarts": 2})
    before = {"fails": "running", "mended": "running", "undone": "running", "late": "Running 0"}
    before |= {"deleted": "deleted final", "done": "Success 0 final", "retried": "Running 2 {3,4}"}
    for name in running:
        expect(name, before)
    running["restarted"].stop()
    running["frozen"].process.send_signal(signal.SIGSTOP)
    proxied.proxy.refusal, highest = 503, revision(api)

    second.restore(tmp_path / "snapshot")
    api.set_status(fails, CRASHED)
    there.notebook("new")
    controller("restarted")
    after = {"fails": "failed", "mended": "failed", "undone": "deleted final", "new": "running"}
    after |= {"deleted": "running", "done": "Running 0", "retried": "Running 1 {3}"}
    after |= {"late": "Aborted 0 final"}
    for name in ("running", "restarted"):
        expect(name, after)
    assert revision(api) < highest and running["running"].logs("gone back in time")

    raise_revision(highest + 20)
    proxied.proxy.refusal, proxied.proxy.hold = None, b"/jobsets?"
    running["frozen"].process.send_signal(signal.SIGCONT)
    # The pods' streams are back first, and a run that has lost its pod must wait for its own.
    notices = partial(running["cut-off"].logs, "gone back in time")
    eventually(lambda: any(notice["resource"] == "pods" for notice in notices()))
    proxied.proxy.hold = None
    for name in ("frozen", "cut-off"):
        expect(name, after)
    query = """SELECT DISTINCT ON (cluster) phase FROM reconciler.transitions
               WHERE name = 'late' AND NOT final ORDER BY cluster, id DESC"""
    assert db.tuples(query) == [("Running",)] * len(running)


def fail_first_attempt(there, run, pod):
    """Return once the replica has taken the pod's events in, which a later pod's row shows."""
    there.api.set_status(pod, crashed(3))
    there.api.set_status(run, {"restarts": 1})
    there.api.delete(pod)
    later = there.notebook("later", None)
    there.create(objects.pod(pod_status(exited(1)), name="later-0"))
    there.expect(later, phase="failed")


def test_a_pod_fails_and_goes_before_its_kind_has_been_listed(there, proxied, start, db):
    run = there.create(jobset(max_restarts=9))
    pod = there.create(worker(0, of=run))
    proxied.proxy.hold = b"/jobsets?"
    running = start(*proxied.flags, wait=False)
    eventually(lambda: any(each["resource"] == "pods" for each in running.logs("watching")))
    fail_first_attempt(there, run, pod)
    proxied.proxy.hold = None
    eventually(lambda: db.tuples(EXIT_CODES), [(0, 3)])


def test_a_pod_fails_and_is_listed_anew_before_its_run_has_noticed_a_restore(
    second, there, proxied, start, db, tmp_path
):
    def pods_have(words):
        return any(each["resource"] == "pods" for each in running.logs(words))

    def relists():
        return running.metric("reconciler_informer_relists_total", resource="pods")

    run, other = (there.create(jobset(max_restarts=9, name=name)) for name in ("run", "other"))
    pod = there.create(worker(0, of=run))
    second.etcdctl("snapshot", "save", tmp_path / "snapshot")
    running = start(*proxied.flags, **SHORT_TIMEOUTS)
    there.api.set_status(pod, {"message": "this will be undone"})
    there.api.set_status(other, {"restarts": 1})
    there.expect(other, attempt=1)
    proxied.proxy.hold = b"/jobsets?"
    second.restore(tmp_path / "snapshot")
    eventually(partial(pods_have, "gone back in time"))
    fail_first_attempt(there, run, pod)

    before = relists()
    proxied.proxy.refusal = 503
    second.stop_apiserver()
    second.start_apiserver()
    proxied.proxy.refusal = None
    eventually(lambda: relists() > before)
    proxied.proxy.hold = None
    there.expect(other, attempt=0)
    there.expect(run, attempt=1)
    eventually(lambda: db.tuples(EXIT_CODES), [(0, 3)])


def test_a_crd_that_goes_while_nobody_watches(second, there, proxied, start, db):
    def reasons():
        return db.tuples("SELECT cluster, reason, final FROM reconciler.notebooks ORDER BY 1")

    def is_served():
        try:
            return bool(second.api.get("/apis/kubeflow.org/v1/notebooks"))
        except ApiError:
            return False

    def restarted():
        flags = ("--kubeconfig", second.kubeconfig, "--cluster-name", "restarted")
        return start(*flags, **SHORT_TIMEOUTS)

    there.notebook()
    cut_off, stopped = start(*proxied.flags, **SHORT_TIMEOUTS), restarted()
    eventually(lambda: len(reasons()), 2)
    stopped.stop()
    proxied.proxy.refusal = 503
    proxied.proxy.black_hole()
    second.api.delete(crds.NOTEBOOK)
    try:
        eventually(is_served, False)
        proxied.proxy.refusal = None
        proxied.proxy.reset()
        restarted()
        eventually(reasons, [("default", "Vanished", True), ("restarted", "Vanished", True)])
        cut_off.wait_ready()
    finally:
        second.api.install(crds.NOTEBOOK)
    there.notebook("afterwards")
    eventually(lambda: [reason for _, reason, _ in reasons()].count("Ready"), 2)


def test_a_second_cluster_under_the_same_name(cluster, second, scene, there, start, db, tmp_path):
    def command(*arguments):
        done = cli(*arguments, "--database-url", db.url)
        return done.returncode, done.stdout + done.stderr

    ours, theirs = scene.create(jobset()), there.create(jobset())
    first = start()
    scene.expect(ours, phase="Initializing")
    limited = Account(second, there.namespace, tmp_path)
    limited.allow(["list", "watch"], WATCHED)
    intruders = [start("--kubeconfig", who.kubeconfig, wait=False) for who in (second, limited)]
    for refused in intruders:
        assert refused.process.wait(60) == 1
        assert "its own --cluster-name" in refused.output.splitlines()[-1]
    code, words = command("rename-cluster", "default", "old")
    assert code == 1 and "stop it first" in words

    assert (first.stop(), scene.row(ours)["deleted_at"], there.row(theirs)) == (0, None, {})

    assert command("rename-cluster", "default", "old")[0] == 0
    assert db.tuples("SELECT DISTINCT cluster FROM reconciler.transitions") == [("old",)]
    assert "no cluster 'default'" in command("retire-cluster", "default")[1]
    assert "Closed 1 row;" in command("retire-cluster", "old")[1]
    assert scene.history(ours, "reason") == ["Initializing", "Vanished"]
    start("--kubeconfig", limited.kubeconfig, "--cluster-name", "old")
    there.expect(theirs, cluster="old", deleted_at=None)
    # A service account without any grant for it has both sorts of mark.
    marks = db.value("SELECT marks FROM reconciler.clusters")
    assert [mark.partition(":")[0] for mark in marks] == ["ca", "key"]


def test_a_cluster_whose_certificates_and_keys_have_changed_is_known_by_its_objects(
    scene, start, db
):
    item = scene.notebook()
    earlier = start()
    scene.expect(item, phase="running")
    earlier.stop()
    db.execute("UPDATE reconciler.clusters SET marks = '{ca:old,key:old}'")
    start()
    assert "ca:old" not in db.value("SELECT marks FROM reconciler.clusters")


def test_a_forbidden_namespace_stops_no_other(cluster, api, scene, start, tmp_path):
    closed = f"{scene.namespace}-closed"
    api.ensure_namespace(closed)
    allowed, hidden = scene.notebook(), scene.notebook(namespace=closed)
    earlier = start("--namespace", closed)
    scene.expect(hidden, phase="running")
    earlier.stop()
    account = Account(cluster, scene.namespace, tmp_path)
    account.allow(["list", "watch"], WATCHED)
    for item in (allowed, hidden):
        api.set_status(item, CRASHED)
    flags = ("--namespace", closed, "--kubeconfig", account.kubeconfig)
    running = start(*flags, wait=False, **SHORT_TIMEOUTS)
    scene.expect(allowed, phase="failed")
    status, body = running.http("/readyz")
    assert status == 503 and f"list on notebooks.kubeflow.org (namespace {closed})" in body
    assert scene.history(hidden) == ["running"]

    rbac, meta = "rbac.authorization.k8s.io", {"name": "all", "namespace": closed}
    subject = {"kind": "ServiceAccount", "name": account.name, "namespace": scene.namespace}
    role = {"apiGroup": rbac, "kind": "ClusterRole", "name": "cluster-admin"}
    binding = {"apiVersion": f"{rbac}/v1", "kind": "RoleBinding", "metadata": meta}
    api.create(binding | {"roleRef": role, "subjects": [subject]})
    scene.expect(hidden, phase="failed")
    running.wait_ready()


def test_an_inherited_row_behind_a_balancer_that_resets_idle_connections(there, proxied, start, db):
    item = there.notebook()
    proxied.proxy.idle_seconds = 1.2
    start(*proxied.flags, **SHORT_TIMEOUTS)
    there.expect(item, phase="running")
    there.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "unwatched"}})
    # This row claims to rest on a pod's version, which our quiet stream will never bring.
    db.execute(f"""UPDATE reconciler.objects SET phase = 'failed', revision = revision + 1,
                   version = jsonb_set(version, '{{1}}', '{revision(there.api)}')""")
    there.expect(item, phase="running")
