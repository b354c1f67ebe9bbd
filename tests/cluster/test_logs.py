"""Logs through a real API server, which gets them from a stand-in for the kubelet."""

import json
import threading

import pytest

from reconciler.kinds.kubeflow import PYTORCHJOB
from reconciler.sandbox.kubelet import Kubelet
from reconciler.sandbox.postgres import USER
from tests.kinds.timeline import Timeline
from tests.support.accounts import Account
from tests.support.logs import complaint, log, own_error
from tests.support.objects import READY_POD, crashed, jobset, replicated, worker
from tests.support.process import cli
from tests.support.waiting import eventually

WATCHED = ["jobsets", "jobs", "pods", "events", "notebooks"]


@pytest.fixture
def kubelet(api, namespace):
    with Kubelet(api, f"node-of-{namespace}") as started:
        yield started


@pytest.fixture
def train(scene, kubelet):
    """`train(logs)` starts a run with one rank for each log, and gives the run and its pods."""

    def train(*logs):
        run, pods = scene.create(jobset(jobs=[replicated(pods=len(logs))])), []
        for rank, text in enumerate(logs):
            item = worker(rank, READY_POD, of=run, name=f"rank-{rank}")
            item["spec"]["nodeName"] = kubelet.node
            kubelet.logs[f"rank-{rank}"] = text
            pods.append(scene.create(item))
        return run, pods

    return train


def failure_of(db):
    return db.tuples("SELECT pod, scope, cause FROM reconciler.jobset_failures")


def test_a_rank_that_prints_its_error_late_is_named_and_quoted(start, scene, api, db, train):
    may_print = threading.Event()

    def slow(query):
        yield log()
        if query.get("follow") and may_print.wait(60):
            yield own_error("ValueError: bad token=abcdef123456 \x1b[2J")

    running = start("--logs", "--silent-after", "0")
    run, pods = train(complaint(), complaint(), slow, None)
    scene.expect(run, phase="Running", pods_running=4)
    api.set_status(pods[0], crashed())
    scene.expect(run, phase="RetryableFailure", cause="PeerLost", primary_pod="rank-0")
    api.delete(pods[2])
    may_print.set()
    row = scene.expect(run, cause="Exception", primary_pod="rank-2")
    assert "ValueError: bad token=***" in row["message"]
    assert failure_of(db) == [("rank-2", "one", "Exception")]
    eventually(lambda: db.tuples("SELECT pod FROM reconciler.failure_logs"), [("rank-2",)])
    told = cli("describe", "jobset", "train", "--database-url", db.url).stdout
    assert '    File "train.py", line 9' in told
    assert "abcdef" not in told
    assert "\x1b" not in told
    events = f"/api/v1/namespaces/{scene.namespace}/events"
    eventually(lambda: any("rank-2" in each["message"] for each in api.get(events)["items"]))
    assert running.metric("reconciler_log_requests_total", result="missed") == 1


def test_a_request_that_fails_is_made_once_more(start, scene, api, kubelet, train):
    def requests_for(pod):
        return sum(name == pod for name, _ in kubelet.requests)

    def fails(pod, times):
        def answer(_query):
            if requests_for(pod) <= times:
                raise ConnectionAbortedError
            return [own_error()]

        return answer

    running = start("--logs", "--silent-after", "0")
    run, pods = train(complaint(), fails("rank-1", 1), fails("rank-2", 99))
    scene.expect(run, phase="Running", pods_running=3)
    api.set_status(pods[0], crashed())
    scene.expect(run, cause="Exception", primary_pod="rank-1")
    eventually(lambda: running.metric("reconciler_log_requests_total", result="missed"), 1)
    assert (requests_for("rank-1"), requests_for("rank-2")) == (2, 2)


def test_a_pytorchjobs_culprit_comes_from_its_logs(start, scene, api, cluster, db, kubelet):
    start("--logs", "--silent-after", "0", "--controllers", "pytorchjob")
    line = Timeline.of_replicas(PYTORCHJOB, "Never", Master=1, Worker=1)
    run, pods = scene.create(line.run), []
    owner = {key: run[key] for key in ("apiVersion", "kind")} | {"controller": True}
    owner |= {key: run["metadata"][key] for key in ("name", "uid")}
    for name, text in (("master-0", complaint()), ("worker-0", own_error())):
        item = line.pods(0, READY_POD, name, ownerReferences=[owner]).lines[-1]["object"]
        item["spec"]["nodeName"], kubelet.logs[name] = kubelet.node, text
        pods.append(scene.create(item))
    api.set_status(pods[0], crashed())
    api.set_status(run, line.fails(5, "1 Master replica(s) failed.").run["status"])
    failures = "SELECT rank, scope, cause FROM reconciler.run_failures"
    eventually(lambda: db.tuples(failures), [("worker/0", "one", "Exception")])
    eventually(lambda: db.tuples("SELECT pod FROM reconciler.failure_logs"), [("worker-0",)])
    for words in (
        ("describe", "pytorchjob", "train", "--database-url", db.url),
        ("why", "train", "-n", scene.namespace, "--kubeconfig", cluster.kubeconfig),
    ):
        told = cli(*words).stdout
        assert "worker/0 (pod worker-0" in told and 'File "train.py", line 9' in told


def test_excerpts_go_at_their_own_age(start, api, db, train):
    start("--logs", "--silent-after", "0", "--logs-retention", "1h")
    api.set_status(train(own_error())[1][0], crashed())
    eventually(lambda: len(db.tuples("TABLE reconciler.failure_logs")), 1)
    start("--logs-retention", "1s", "--controllers", "notebook")
    eventually(lambda: db.tuples("TABLE reconciler.failure_logs"), [])
    assert failure_of(db) == [("rank-0", "one", "Exception")]


def test_without_the_flag_no_log_is_read(start, scene, api, kubelet, train):
    running = start()
    run, pods = train(own_error())
    api.set_status(pods[0], crashed())
    scene.expect(run, cause="ContainerFailed")
    scene.settle(running, "jobset")
    assert kubelet.requests == []


def test_without_the_right_it_says_so_once(start, scene, api, cluster, train, tmp_path):
    account = Account(cluster, scene.namespace, tmp_path)
    account.allow(["list", "watch"], WATCHED)
    running = start("--logs", "--silent-after", "0", "--kubeconfig", account.kubeconfig)
    run, pods = train(complaint(), own_error())
    api.set_status(pods[0], crashed())
    scene.expect(run, cause="ContainerFailed", primary_pod="rank-0")
    eventually(lambda: running.metric("reconciler_log_requests_total", result="forbidden"))
    assert running.output.count("not allowed to read logs") == 1
    asked = cli("why", "train", "-n", scene.namespace, "--kubeconfig", account.kubeconfig)
    assert "not allowed to read pods/log" in asked.stderr


def test_a_silent_run_is_stuck_until_it_prints(start, scene, kubelet, train):
    start("--logs", "--silent-after", "1s")
    run, _ = train(log(), log())
    scene.expect(run, cause="NoProgress", stuck=True)
    kubelet.logs["rank-1"] = log(seconds=10**9)
    scene.expect(run, cause=None, stuck=False)


def test_why_reads_logs_with_the_users_rights(scene, api, cluster, train):
    _, pods = train(complaint(), own_error())
    api.set_status(pods[0], crashed())
    words = "why", "train", "-n", scene.namespace, "--kubeconfig", cluster.kubeconfig, "-ojson"
    [failure] = json.loads(cli(*words).stdout)[0]["failures"]
    assert (failure["pod"], failure["cause"]) == ("rank-1", "Exception")
    assert failure["excerpt"].startswith("Traceback")
    assert json.loads(cli(*words, "--no-logs").stdout)[0]["failures"][0]["pod"] == "rank-0"


def test_excerpts_need_a_grant_of_their_own(start, api, db, postgres, train):
    start("--logs", "--silent-after", "0")
    api.set_status(train(own_error())[1][0], crashed())
    eventually(
        lambda: (len(db.tuples("TABLE reconciler.failure_logs")), len(failure_of(db))), (1, 1)
    )
    role = f"reader_{db.value('SELECT current_database()')}"
    db.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'pw'")
    url = db.url.replace(f"{USER}:{postgres.password}", f"{role}:pw")
    for grant, quoted in (("--grant-read", False), ("--grant-logs", True)):
        assert cli("migrate", "--database-url", db.url, grant, role).returncode == 0
        told = cli("describe", "jobset", "train", "--database-url", url).stdout
        assert ("Target 17" in told, "Traceback" in told) == (quoted, quoted)
        assert "IndexError" in told
