"""Who is told what of a failure, and when, on a real API server and PostgreSQL."""

import json

import pytest

from reconciler.sandbox.kubelet import Kubelet
from reconciler.util.times import utcnow
from tests.support.logs import own_error
from tests.support.objects import (
    READY_POD,
    T0,
    condition,
    copied,
    crashed,
    exited,
    jobset,
    node,
    replicated,
    worker,
)
from tests.support.process import cli
from tests.support.waiting import eventually

PRIVATE = "KeyError: 'patient record 4471923'"
ENDED = {"conditions": [condition("Failed", "True", "FailedJobs")]}


def just_now():
    return (utcnow() - T0).total_seconds()


def on(node_name, pod, **container):
    pod["spec"]["nodeName"] = node_name
    pod["spec"]["containers"][0] |= container
    return pod


def events_of(scene):
    return scene.api.get(f"/api/v1/namespaces/{scene.namespace}/events")["items"]


def seen_by(db, role):
    views = ("runs", "jobsets", "run_failures", "jobset_failures", "transitions")
    db.execute(f"SET ROLE {role}")
    try:
        return {view: repr(db.rows(f"TABLE reconciler.{view}")) for view in views}
    finally:
        db.execute("RESET ROLE")


@pytest.mark.parametrize("source", ["log", "the kubelet's copy of the log"])
def test_a_logs_line_reaches_only_its_readers_and_the_owners_receiver(
    source, start, scene, api, db, receiver
):
    running = start("--webhook-url", receiver.url, *(["--logs"] if source == "log" else []))
    run = scene.create(jobset(jobs=[replicated(pods=1)]))
    status = crashed()
    if source != "log":
        status["containerStatuses"][0]["state"]["terminated"]["message"] = PRIVATE
    with Kubelet(api, f"node-of-{scene.namespace}") as kubelet:
        kubelet.logs["rank-0"] = own_error(PRIVATE)
        pod = worker(0, status, of=run, name="rank-0")
        scene.create(on(kubelet.node, pod, terminationMessagePolicy="FallbackToLogsOnError"))
        [webhook] = eventually(lambda: receiver.taken)
    api.set_status(run, ENDED)
    assert PRIVATE in scene.expect(run, final=True)["message"]
    assert PRIVATE in webhook["data"]["message"] and PRIVATE in webhook["text"]
    assert PRIVATE in webhook["data"]["failure"]["summary"]

    plain, trusted = (f"{db.value('SELECT current_database()')}_{n}" for n in ("plain", "trusted"))
    db.execute(f"CREATE ROLE {plain}; CREATE ROLE {trusted}")
    grants = ("--grant-read", plain, "--grant-read", trusted, "--grant-logs", trusted)
    assert cli("migrate", "--database-url", db.url, *grants).returncode == 0
    assert all("4471923" in text for text in seen_by(db, trusted).values())
    assert all("KeyError" in t and "4471923" not in t for t in seen_by(db, plain).values())
    eventually(lambda: "KeyError" in repr(events_of(scene)))
    assert "4471923" not in repr(events_of(scene)) + running.output


def test_a_webhook_waits_for_a_node_that_may_be_lost(start, scene, api, db, receiver):
    start("--webhook-url", receiver.url)
    silent = api.create(node(name=f"silent-{scene.namespace}"))
    run = scene.create(jobset(jobs=[replicated(pods=2)]))
    scene.create(on(silent["metadata"]["name"], worker(1, READY_POD, of=run)))
    scene.expect(run, pods_running=1)
    scene.create(worker(0, crashed(1, just_now() + 1), of=run))
    api.set_status(run, ENDED)
    scene.expect(run, final=True, settled=False, error_kind="USER")

    # A notebook's webhook shows that the receiver has had its chance.
    scene.notebook("lab", copied(exited(1)))
    eventually(lambda: [each["data"]["name"] for each in receiver.taken], ["lab"])
    assert db.value("SELECT count(*) FROM reconciler.webhook_queue WHERE due_at IS NULL") == 1
    api.set_status(silent, node("Unknown", just_now())["status"])
    told = eventually(lambda: receiver.taken[1:])[0]["data"]
    assert (told["cause"], told["failure"]["error_kind"]) == ("NodeNotReady", "SYSTEM")
    scene.expect(run, settled=True, error_kind="SYSTEM")


def test_why_takes_the_controllers_word_once_the_pod_is_gone(start, scene, api, cluster):
    start()
    run = scene.create(jobset())
    target = condition("DisruptionTarget", reason="PreemptionByScheduler")
    pod = scene.create(worker(1, crashed(143) | {"conditions": [target]}, of=run))
    eventually(lambda: [each["reason"] for each in events_of(scene)], ["Preempted"])
    api.set_status(run, ENDED)
    api.delete(pod)
    asked = ("train", "-n", scene.namespace, "--kubeconfig", cluster.kubeconfig, "-o", "json")
    [item] = json.loads(cli("why", *asked).stdout)
    assert (item["cause"], item["error_kind"]) == ("Preempted", "SYSTEM")
    assert item["failures"][0]["rank"] == "workers/0/1"


def test_the_history_keeps_the_newest_message_of_a_states_first_minute(start, scene, api, db):
    start()
    run = scene.create(jobset(jobs=[replicated(pods=1)]))

    def unplaced(words):
        refusal = condition("PodScheduled", "False", "Unschedulable", just_now(), words)
        return {"phase": "Pending", "conditions": [refusal]}

    pod = scene.create(worker(0, unplaced("no"), of=run))
    scene.expect(run, cause="Unschedulable")
    for words in ("0/1 nodes are available, for reasons to come", "Insufficient nvidia.com/gpu"):
        api.set_status(pod, unplaced(words))
        eventually(lambda words=words: scene.row(run)["message"].endswith(words))
    query = "SELECT message FROM reconciler.transitions WHERE cause = 'Unschedulable'"
    [(message,)] = db.tuples(query)
    assert message.endswith("Insufficient nvidia.com/gpu")
