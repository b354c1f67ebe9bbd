"""Every kind of run through a real API server, and Submarine's table of experiments."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from reconciler.kinds import KINDS
from reconciler.sandbox.replay import Replay, load_recording
from tests.support.job_stories import CULPRITS, JOB_STORIES, title_of
from tests.support.objects import condition, template
from tests.support.process import cli
from tests.support.upstream import on_both_crds
from tests.support.waiting import eventually

RUNS = ",".join(kind.name for kind in KINDS if kind.is_run)
SERVER = "11111111-2222-3333-4444-555555555555"
SPECS = {"PyTorchJob": "pytorch", "TFJob": "tf", "XGBoostJob": "xgb"}
RUNNING = {"conditions": [], "replicaStatuses": {"Worker": {"active": 1}}}


@on_both_crds
def test_recordings(launch, cluster, api, db, namespace):
    spaces = {name: f"{namespace}-j{number}" for number, name in enumerate(JOB_STORIES)}
    flags = ("--kubeconfig", cluster.kubeconfig, "--database-url", db.url)
    running = launch(*flags, "--controllers", RUNS).wait_ready()

    def play(name):
        lines = load_recording(name)
        replay = Replay(api, lines, spaces[name])
        for line in lines:
            replay.apply(line)

    def found(space):
        runs = """SELECT kind, name, coalesce(cause, phase) FROM reconciler.runs
                  WHERE namespace = $1 ORDER BY name"""
        failures = """SELECT rank, exit_code FROM reconciler.run_failures
                      JOIN reconciler.runs USING (uid) WHERE namespace = $1"""
        return db.tuples(runs, space), db.tuples(failures, space)

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(play, JOB_STORIES))
    for name, space in spaces.items():
        runs = [(title_of(name), run, s.steps.split()[-1]) for run, s in JOB_STORIES[name].items()]
        eventually(lambda space=space: found(space), (runs, CULPRITS.get(name, [])))
    failed = "SELECT DISTINCT namespace FROM reconciler.transitions WHERE phase LIKE '%Failure'"
    ours = {space for (space,) in db.tuples(failed)} & set(spaces.values())
    assert ours == {spaces[name] for name in CULPRITS}
    kinds = "SELECT kind FROM reconciler.jobset_failures JOIN reconciler.objects USING (uid)"
    assert set(db.tuples(kinds)) == {("JobSet",)}

    def ask(*words, space):
        return cli(*words, "-n", spaces[space], env={"DATABASE_URL": db.url}).stdout

    header, row = ask("get", "runs", space="trainjob/fails").splitlines()
    assert (header.split()[:2], row.split()[:2]) == (["KIND", "NAME"], ["TrainJob", "train"])
    assert "train" in ask("get", "jobsets", "--node", "node", space="trainjob/fails")
    assert ask("get", "tfjobs", space="pytorchjob/never") == ""
    told = json.loads(ask("describe", "pytorchjob", "train", "-ojson", space="pytorchjob/never"))
    assert [failure["pod"] for failure in told["failures"]] == ["train-worker-1"]
    for space in ("pytorchjob/never", "job/retries", "trainjob/no-jobset"):
        subject = f"{title_of(space)}/train"
        answer = ask("why", subject, "--kubeconfig", cluster.kubeconfig, space=space)
        assert JOB_STORIES[space]["train"].words[-1] in answer
    answer = ask("why", "train", "--kubeconfig", cluster.kubeconfig, space="trainjob/fails")
    assert answer.startswith("TrainJob ") and "\nJobSet " not in answer
    assert "(pod train-node-0-1-mhnr9 on node) failed" in answer

    # Without the controller's own Events, only those of the kubelet and the operator are left.
    for space in ("trainjob/fails", "pytorchjob/backoff-limit"):
        ours = "fieldSelector=reportingComponent%3Dreconciler"
        api.call("DELETE", f"/api/v1/namespaces/{spaces[space]}/events?{ours}")
    answer = ask("why", "train", "--kubeconfig", cluster.kubeconfig, space="trainjob/fails")
    assert "Events tell that pod train-node-0-1-mhnr9 had crashed" in answer
    space = "pytorchjob/backoff-limit"
    answer = ask("why", "train", "--kubeconfig", cluster.kubeconfig, space=space)
    assert "train-worker-1 had crashed: container pytorch exited with code 1: Runtime" in answer
    never = spaces["pytorchjob/never"]
    assert running.metric("reconciler_pytorchjobs", namespace=never, phase="RetryableFailure") == 1
    events = f"/api/v1/namespaces/{never}/events?fieldSelector=reportingComponent=reconciler"
    # If the job's stream is ahead of the pods', a second Event adds the culprit to the first.
    eventually(
        lambda: {e["involvedObject"]["kind"] for e in api.get(events)["items"]}, {told["kind"]}
    )


@pytest.fixture
def table(db):
    db.execute("""CREATE TABLE experiment (
        id varchar(64) PRIMARY KEY, experiment_status varchar(20), update_time timestamp(0),
        running_time timestamp(0), finished_time timestamp(0))""")
    db.execute("INSERT INTO experiment (id) SELECT unnest('{a,b,c,d,e,f}'::text[])")
    query = "SELECT id, experiment_status FROM experiment WHERE experiment_status <> ''"
    return lambda: dict(db.tuples(query))


@pytest.fixture
def experiment(api, namespace):
    def experiment(name, kind="TFJob", owner=SERVER, labelled=True, where=namespace, **policy):
        reference = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "server", "uid": owner}
        labels = {"submarine-experiment-name": "mnist"} if labelled else {}
        meta = {"name": name, "namespace": where, "labels": labels, "ownerReferences": [reference]}
        spec = {f"{SPECS[kind]}ReplicaSpecs": {"Worker": {"template": template()}}}
        head = {"apiVersion": "kubeflow.org/v1", "kind": kind}
        return api.create(head | {"metadata": meta, "spec": spec | {"runPolicy": policy}})

    return experiment


def test_the_preset_keeps_submarines_table(start, api, db, table, experiment):
    start("--controllers", "pytorchjob,tfjob,xgboostjob", env={"SUBMARINE_UID": SERVER})
    experiment("d", owner="someone-else")
    experiment("e", labelled=False)
    experiment("f", suspend=True)
    experiment("late")
    a, b, c = (experiment(name, kind) for name, kind in zip("abc", SPECS, strict=True))
    eventually(table, dict.fromkeys("abc", "Created"))
    for item in (a, b, c):
        api.set_status(item, RUNNING)
    eventually(table, dict.fromkeys("abc", "Running"))

    api.delete(c)
    eventually(lambda: db.value("SELECT phase FROM reconciler.runs WHERE name = 'c'"), "Aborted")
    api.set_status(a, RUNNING | {"conditions": [condition("Succeeded")]})
    api.set_status(b, RUNNING | {"conditions": [condition("Failed")]})
    db.execute("INSERT INTO experiment (id) VALUES ('late')")
    eventually(table, {"a": "Succeeded", "b": "Failed", "c": "Running", "late": "Created"})
    timed = "SELECT id FROM experiment WHERE running_time IS NOT NULL AND finished_time IS NOT NULL"
    assert sorted(db.tuples(timed)) == [("a",), ("b",)]


def test_a_name_belongs_to_its_first_namespace(start, api, db, namespace, table, experiment):
    elsewhere = f"{namespace}-other"
    api.ensure_namespace(elsewhere)
    older = experiment("a", "PyTorchJob", labelled=False, where=elsewhere)
    api.set_status(older, {"conditions": [condition("Failed")]})
    flags = ("--controllers=pytorchjob,tfjob", "--experiment-table=experiment")
    running = start(*flags, "--namespace", elsewhere)
    ours = experiment("a")
    eventually(table, {"a": "Created"})
    api.patch(older, {"metadata": {"labels": {"submarine-experiment-name": "stolen"}}})
    eventually(lambda: running.logs("another experiment's"))
    assert table() == {"a": "Created"}

    running.stop()
    api.set_status(ours, RUNNING)
    running = start(*flags, "--namespace", elsewhere)
    eventually(table, {"a": "Running"})

    db.execute("ALTER TABLE experiment RENAME TO away")
    api.set_status(ours, {"conditions": [condition("Succeeded")]})
    eventually(lambda: running.metric("reconciler_experiment_table_errors_total"))
    db.execute("ALTER TABLE away RENAME TO experiment")
    eventually(table, {"a": "Succeeded"})
