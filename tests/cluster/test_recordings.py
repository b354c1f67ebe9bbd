"""The recordings at full speed through a real API server, into a real PostgreSQL."""

from concurrent.futures import ThreadPoolExecutor

from reconciler.sandbox.replay import Replay, load_recording
from tests.support import endings
from tests.support.upstream import on_both_crds
from tests.support.waiting import eventually


def replay_all(api, namespace, folder, names):
    """Each gets a name of its own in the one namespace."""
    short = {name: f"r{number}" for number, name in enumerate(names)}

    def play(name):
        lines = load_recording(f"{folder}/{name}")
        replay = Replay(api, namespace, {lines[0]["object"]["metadata"]["name"]: short[name]})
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


def check_restart_writes_nothing(start, scene, running, controller):
    # The watches have delivered everything once they have delivered a later object.
    scene.expect(scene.notebook("last"), phase="running")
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
