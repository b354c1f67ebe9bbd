"""The recordings at full speed through a real API server, into a real PostgreSQL."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor

from reconciler.sandbox.replay import Replay, load_recording
from tests.support import endings
from tests.support.accounts import Account
from tests.support.objects import READY_POD, event, job, jobset, pod, template, warning, worker
from tests.support.process import cli
from tests.support.stories import STORIES
from tests.support.upstream import on_both_crds
from tests.support.waiting import eventually


def replay_all(api, namespace, folder, names):
    """Each gets a name of its own in the one namespace."""
    short = {name: f"r{number}" for number, name in enumerate(names)}

    def play(name):
        lines = load_recording(f"{folder}/{name}")
        replay = Replay(
            api, lines, namespace, {lines[0]["object"]["metadata"]["name"]: short[name]}
        )
        for line in lines:
            replay.apply(line)

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(play, names))
    return short


def phases_of(db, name):
    query = """SELECT array_agg(phase ORDER BY id) FROM reconciler.transitions
               WHERE name = $1 GROUP BY uid"""
    return [phases for (phases,) in db.tuples(query, name)]


@on_both_crds
def test_notebooks(start, scene, api, db, namespace, request):
    running = start()
    # Today's CRD refuses the conditions of Kubeflow 1.5.
    names = [n for n in endings.NOTEBOOKS if "upstream" not in request.node.name or "v1.5" not in n]
    short = replay_all(api, namespace, "notebook", names)
    query = "SELECT name, phase, reason FROM reconciler.notebooks"
    eventually(lambda: set(db.tuples(query)), {(short[n], *endings.NOTEBOOKS[n]) for n in names})
    for name in names:
        endings.check_notebook_history(name, *phases_of(db, short[name]))
    assert running.metric("reconciler_notebooks", phase="waiting") == 3
    check_restart_writes_nothing(start, scene, running, "notebook")


@on_both_crds
def test_jobsets(start, scene, api, db, namespace):
    running = start()
    short = replay_all(api, namespace, "jobset", list(endings.JOBSETS))

    def ending(name):
        query = "SELECT * FROM reconciler.jobsets WHERE name = $1 ORDER BY deleted_at DESC"
        row = db.rows(query, short[name])[0]
        query = "SELECT * FROM reconciler.jobset_failures WHERE uid = $1 ORDER BY attempt"
        return endings.ending_of(row | {"failures": db.rows(query, row["uid"])})

    for name, expected in endings.JOBSETS.items():
        eventually(lambda name=name: phases_of(db, short[name]) and ending(name), expected)
        for phases in phases_of(db, short[name]):
            endings.check_jobset_history(name, phases)
    check_restart_writes_nothing(start, scene, running, "jobset")


@on_both_crds
def test_runs_that_wait_or_are_stuck(launch, cluster, api, db, namespace, tmp_path):
    """Each recording has queues of its own, and so a namespace of its own."""
    names = [name for name in STORIES if "v1beta1" not in name]
    spaces = {name: f"{namespace}-r{number}" for number, name in enumerate(names)}
    flags = ("--kubeconfig", cluster.kubeconfig, "--database-url", db.url, "--controllers=jobset")
    running = launch(*flags).wait_ready()

    def play(name):
        lines = load_recording(f"jobset/{name}")
        replay = Replay(api, lines, spaces[name])
        for line in lines:
            replay.apply(line)

    def ending(item):
        return item["cause"] or item["phase"], item["stuck"], item["preemptions"]

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(play, names))
    query = "SELECT * FROM reconciler.jobsets WHERE namespace IN ($1, $1 || '-1')"
    for name, space in spaces.items():
        expected = {
            run: (story.steps.split()[-1], story.stuck, story.preemptions)
            for run, story in STORIES[name].items()
        }
        eventually(
            lambda s=space: {row["name"]: ending(row) for row in db.rows(query, s)}, expected
        )
    failed = "SELECT DISTINCT namespace FROM reconciler.transitions WHERE phase LIKE '%Failure'"
    assert set(db.tuples(failed)) & {(s,) for s in spaces.values()} == {
        (spaces["kueue/jobset-fails"],)
    }
    too_big = spaces["kueue/over-quota"]
    assert running.metric("reconciler_stuck", namespace=too_big, cause="ExceedsQuota") == 2

    # A user with a Role in one namespace gets the same answers from the cluster itself.
    for name in (
        "kueue/over-quota",
        "kueue/pods-ready-timeout",
        *(n for n in names if "stuck/" in n),
    ):
        account = Account(cluster, spaces[name], tmp_path)
        account.allow(["get", "list"], ["*"])
        asked = cli("why", "-ojson", "-n", spaces[name], "--kubeconfig", account.kubeconfig)
        assert {item["name"]: ending(item) for item in json.loads(asked.stdout)} == {
            row["name"]: ending(row) for row in db.rows(query, spaces[name])
        }


def wait_for_every_watch(scene):
    """A watch has delivered everything once it has delivered a later object."""
    lab, run = scene.notebook("last"), scene.create(jobset(name="last"))
    its_pod = scene.create(pod(READY_POD, "last-0"))
    scene.expect(lab, node="node-1")  # an Event that comes before its subject leaves no version
    scene.expect(run, name="last")
    for item in (
        event("Pulling", 1, "Pulling image", of=lab["metadata"]["uid"], namespace=scene.namespace),
        warning(its_pod, "FailedMount", "MountVolume.SetUp failed"),
        warning(its_pod, "Pulling", "Pulling image", kind="Normal"),
        job(of=run) | {"spec": {"template": template(restartPolicy="Never")}},
        worker(0, of=run),
    ):
        scene.create(item)

    def has_heard(item, *watches):
        """A row has a version for each watch, which is stored when something else changes."""
        scene.api.patch(item, {"metadata": {"labels": {"touched": uuid.uuid4().hex}}})
        query = "SELECT version FROM reconciler.objects WHERE uid = $1"
        return set(watches) <= set(scene.db.value(query, item["metadata"]["uid"]) or ())

    eventually(lambda: has_heard(lab, "pods", "events", "warnings", "pod-progress"))
    eventually(lambda: has_heard(run, "jobs", "pods"))
    for item in (lab, run):
        scene.api.patch(item, {"metadata": {"labels": {"touched": "last"}}})
        scene.expect(item, labels={"touched": "last"})


def check_restart_writes_nothing(start, scene, running, controller):
    wait_for_every_watch(scene)
    unsettled = "SELECT name FROM reconciler.objects WHERE details ? 'awaiting_since'"
    eventually(lambda: scene.db.tuples(f"{unsettled} AND deleted_at IS NULL"), [], seconds=70)
    assert running.stop() == 0
    assert running.logs("stopping with") == []
    live = scene.db.value(f"SELECT count(*) FROM reconciler.{controller}s WHERE deleted_at IS NULL")
    before = scene.snapshot()
    again = start()
    judged = "controller_runtime_reconcile_total"
    eventually(lambda: again.metric(judged, controller=controller) >= live)
    assert again.metric("reconciler_notebook_startup_seconds_count") == 0
    assert again.metric("reconciler_jobset_failures_total") == 0
    assert again.stop() == 0
    assert scene.snapshot() == before
