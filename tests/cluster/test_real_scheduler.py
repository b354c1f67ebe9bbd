"""What we count and explain agrees with the real scheduler and controller manager."""

import json
import os
import random
import subprocess
import sys
from collections import Counter
from functools import partial
from pathlib import Path

import pytest

from reconciler.cluster.nodes import Node
from reconciler.cluster.pods import AnyPod
from reconciler.cluster.room import Room
from reconciler.sandbox import crds
from reconciler.sandbox.api import path_of
from reconciler.sandbox.programs import find_program
from reconciler.schedulers.fit import RoomFit
from reconciler.util.decoding import convert
from tests.cluster.test_usage import ago
from tests.support import objects as make
from tests.support.accounts import Account
from tests.support.control_plane import add_node, control_plane
from tests.support.manual import examples
from tests.support.process import cli, environment
from tests.support.serving import Site
from tests.support.waiting import eventually

GPU = "nvidia.com/gpu"
PODS = "/api/v1/pods"
ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"


@pytest.fixture(scope="module")
def scheduled(new_cluster):
    with new_cluster() as own, control_plane(own):
        own.api.install(crds.JOBSET)
        yield own


@pytest.fixture
def cluster(scheduled):
    yield scheduled
    api = scheduled.api
    for kind in ("deployments", "statefulsets", "daemonsets"):
        for item in api.get(f"/apis/apps/v1/{kind}")["items"]:
            api.delete(item | {"apiVersion": "apps/v1", "kind": kind[:-1]})
    for namespace in {pod["metadata"]["namespace"] for pod in api.get(PODS)["items"]}:
        api.call("DELETE", f"/apis/batch/v1/namespaces/{namespace}/jobs")
        api.call("DELETE", f"/api/v1/namespaces/{namespace}/pods?gracePeriodSeconds=0")
    api.call("DELETE", "/api/v1/nodes")


def container(name="main", **amounts):
    limits = {GPU if key == "gpus" else key: str(amount) for key, amount in amounts.items()}
    return {"name": name, "image": "image", "resources": {"limits": limits}}


def pod(name, namespace, *containers, labels=None, owners=None, **spec):
    meta = {"name": name, "namespace": namespace, "labels": labels, "ownerReferences": owners}
    spec |= {"containers": containers, "terminationGracePeriodSeconds": 0}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec}


def is_placed(api, item):
    def decision():
        conditions = api.get(path_of(item))["status"].get("conditions", ())
        return next((each["status"] for each in conditions if each["type"] == "PodScheduled"), None)

    eventually(decision)
    return decision() == "True"


def random_node(api, chance, name):
    gpus = chance.choice((0, 2, 4, 8, 8))
    taint = {"key": chance.choice("ab"), "value": chance.choice("xy")}
    taint["effect"] = chance.choice(("NoSchedule", "NoExecute", "PreferNoSchedule"))
    add_node(
        api,
        name,
        {GPU: str(gpus), "cpu": chance.choice(("7500m", "16", "32")), "memory": "64Gi"},
        allocatable={GPU: str(max(0, gpus - (chance.random() < 0.3))), "pods": "4"},
        labels={"zone": chance.choice("ab"), "speed": str(chance.randrange(3))},
        taints=[taint] if chance.random() < 0.5 else None,
        unschedulable=chance.random() < 0.15,
    )


def random_requirement(chance):
    key, operator, values = chance.choice(
        (
            ("zone", "In", ["a"]),
            ("zone", "NotIn", ["a"]),
            ("rack", "NotIn", ["a"]),
            ("rack", "Exists", []),
            ("rack", "DoesNotExist", []),
            ("speed", "Gt", ["0"]),
            ("speed", "Lt", ["2"]),
        )
    )
    return {"key": key, "operator": operator, "values": values}


def random_pod(chance, name, namespace):
    def some(name, gpus):
        cpu = chance.choice(("500m", "2", "6", "12"))
        return container(name, gpus=gpus, cpu=cpu, memory=chance.choice(("1Gi", "20G", "40Gi")))

    spec = {}
    if chance.random() < 0.3:
        policy = {"restartPolicy": chance.choice((None, "Always"))}
        spec["initContainers"] = [some("first", chance.randrange(3)) | policy]
    if chance.random() < 0.2:
        spec["nodeSelector"] = {"zone": chance.choice("abc")}
    if chance.random() < 0.4:
        terms = [
            {"matchExpressions": [random_requirement(chance) for _ in range(chance.randint(1, 2))]}
            for _ in range(chance.randint(1, 2))
        ]
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
        spec["affinity"] = {"nodeAffinity": required}
    tolerations = (
        {"operator": "Exists"},
        {"key": "a", "operator": "Exists"},
        {"key": "b", "value": "x"},
        {"key": "a", "value": "y", "effect": "NoExecute"},
        {"key": "node.kubernetes.io/unschedulable", "operator": "Exists"},
    )
    spec["tolerations"] = chance.sample(tolerations, chance.randrange(3))
    return pod(name, namespace, some("main", chance.choice((1, 1, 2, 4, 8, 16))), **spec)


def our_objection(api, item):
    room = Room()
    for node in api.get("/api/v1/nodes")["items"]:
        room.offers.note(convert(node, Node), gone=False)
    for other in api.get(PODS)["items"]:
        room.loads.note(convert(other, AnyPod), gone=False)
    defaulted = api.call("POST", f"{path_of(item, named=False)}?dryRun=All", item)
    return RoomFit(room).explain(convert(defaulted, AnyPod).spec.demand, 1)


def test_no_pod_that_the_scheduler_places_is_said_not_to_fit(api, namespace):
    chance = random.Random(26)
    outcomes = Counter()
    for number in range(120):
        if number % 8 == 0:
            random_node(api, chance, f"node-{number}")
        item = random_pod(chance, f"pod-{number}", namespace)
        objection = our_objection(api, item)
        api.create(item)
        placed = is_placed(api, item)
        assert not (placed and objection), (objection, item)
        outcomes["placed" if placed else "explained" if objection else "unexplained"] += 1
        if not placed:
            api.delete(item)
    assert min(outcomes["placed"], outcomes["explained"]) > 20
    # The scheduler may not have heard of the newest node yet.
    assert outcomes["unexplained"] <= 5, outcomes


def test_every_pod_with_an_accelerator_counts_once(cluster, api, namespace, launch, db, tmp_path):
    for number in range(3):
        add_node(api, f"gpu-{number}", {GPU: "16"})
    running = launch("--kubeconfig", cluster.kubeconfig, "--database-url", db.url).wait_ready()

    def owner(group, kind, name, gpus, restart="Always", **spec):
        labels = {"app": name}
        inner = {"containers": [container(gpus=gpus)], "restartPolicy": restart}
        spec["template"] = {"metadata": {"labels": labels}, "spec": inner}
        if group == "apps":
            spec["selector"] = {"matchLabels": labels}
        meta = {"name": name, "namespace": namespace}
        item = {"apiVersion": f"{group}/v1", "kind": kind, "metadata": meta, "spec": spec}
        return api.create(item)

    # Its labels name a JobSet that doesn't exist, and it is taken up only after some seconds.
    stray = {"jobset.sigs.k8s.io/jobset-name": "ghost"}
    api.create(pod("stray", namespace, container(gpus=1), labels=stray))
    api.create(pod("bare", namespace, container(gpus=3), container("second", gpus=1)))
    serve = owner("apps", "Deployment", "serve", 2, replicas=3)
    owner("apps", "Deployment", "web", 0, replicas=2)
    owner("apps", "StatefulSet", "shards", 1, replicas=2, podManagementPolicy="Parallel")
    owner("apps", "DaemonSet", "burn-in", 1)
    owner("batch", "Job", "sweep", 2, "Never", parallelism=2, completions=4)
    eventually(lambda: len(api.get(PODS)["items"]), 14)
    api.patch(serve, {"spec": {"template": {"metadata": {"labels": {"version": "2"}}}}})
    eventually(lambda: sum("nodeName" in p["spec"] for p in api.get(PODS)["items"]), 15)
    in_pods = sum(
        int(each["resources"]["limits"][GPU])
        for item in api.get(PODS)["items"]
        for each in item["spec"]["containers"]
    )

    def listed():
        told = cli("get", "workloads", "-o", "json", "--database-url", db.url)
        return {(each["kind"], each["name"]): each["gpus_held"] for each in json.loads(told.stdout)}

    held = {
        ("JobSet", "ghost"): 1,
        ("Pod", "bare"): 4,
        ("Deployment", "serve"): 8,
        ("StatefulSet", "shards"): 2,
        ("DaemonSet", "burn-in"): 3,
        ("Job", "sweep"): 4,
    }
    assert sum(held.values()) == in_pods
    eventually(lambda: running.metric("reconciler_gpus_held"), in_pods)
    open_intervals = "SELECT sum(gpus) FROM reconciler.gpu_usage WHERE ended_at IS NULL"
    eventually(lambda: db.value(open_intervals), in_pods)
    eventually(listed, held)
    report = cli("report", "--by", "kind", "-o", "json", "--database-url", db.url)
    groups = json.loads(report.stdout)["groups"]
    assert {group["name"] for group in groups if group["held"]} == {kind for kind, _ in held}
    site = Site(tmp_path, "--database-url", db.url)
    page = site.get("/?show=all").text
    assert site.stop() == 0
    assert all(f">{name}<" in page for _, name in held)


def test_those_who_may_not_list_nodes_get_the_controller_s_figures(
    cluster, api, namespace, launch, db, tmp_path
):
    api.ensure_namespace("others")
    for number in range(3):
        add_node(api, f"gpu-{number}", {GPU: "8"})
        theirs = container(gpus=number + 1)
        api.create(pod(f"secret-{number}", "others", theirs, nodeName=f"gpu-{number}"))
    assert not is_placed(api, api.create(pod("big", namespace, container(gpus=8))))
    figures = "It needs 8 GPUs on one node. 18 are free, but at most 7 on any node."
    account = Account(cluster, namespace, tmp_path)
    account.allow(["get", "list"], ["*"])
    why = partial(cli, "why", "big", "-n", namespace, "--kubeconfig")
    told = why(cluster.kubeconfig).stdout
    assert f"{figures} The scheduler says: 0/3 nodes" in told and "secret" not in told
    told = why(account.kubeconfig).stdout
    assert "3 Insufficient nvidia.com/gpu" in told and "are free" not in told

    launch("--kubeconfig", cluster.kubeconfig, "--database-url", db.url, "--stuck-after", "1s")
    ours = f"/api/v1/namespaces/{namespace}/events?fieldSelector=source=reconciler"
    eventually(lambda: any(figures in event["message"] for event in api.get(ours)["items"]))
    assert f"{figures[:-1]} (as the controller counted at" in why(account.kubeconfig).stdout


def test_why_counts_a_wait_for_a_node_from_when_the_gate_was_lifted(cluster, api, namespace):
    add_node(api, "small", {GPU: "1"})
    gates = [{"name": "example.com/budget"}]
    gated = api.create(pod("gated", namespace, container(gpus=8), schedulingGates=gates))
    [condition] = gated["status"]["conditions"]
    api.set_status(
        gated, {"conditions": [condition | {"lastTransitionTime": make.stamp(ago(9000))}]}
    )
    api.patch(gated, {"spec": {"schedulingGates": None}})
    refusals = f"/api/v1/namespaces/{namespace}/events?fieldSelector=reason=FailedScheduling"
    eventually(
        lambda: api.get(path_of(gated))["status"]["conditions"][0]["reason"], "Unschedulable"
    )
    eventually(lambda: bool(api.get(refusals)["items"]))

    def verdict():
        told = cli("why", "gated", "-n", namespace, "--kubeconfig", cluster.kubeconfig)
        return told.stdout.splitlines()[0]

    assert verdict().endswith("Queued (Unschedulable)")
    old = make.warning(gated, "FailedScheduling", "no room", ago(3300), namespace=namespace)
    api.create(old | {"reportingComponent": "default-scheduler"})
    assert "stuck for 55m" in verdict()


def test_the_manual_s_sweep_retries_only_the_platform_s_faults(cluster, api, namespace, tmp_path):
    add_node(api, "bad", {})
    add_node(api, "good", {}, taints=[{"key": "later", "effect": "PreferNoSchedule"}])
    (tmp_path / "job.yaml").write_text(examples("why-not-running", "yaml")[0])
    config = json.loads(cluster.kubeconfig.read_text())
    config["contexts"][0]["context"]["namespace"] = namespace
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    folders = (find_program("kubectl").parent, Path(sys.executable).parent)
    env = environment(KUBECONFIG=f"{tmp_path}/kubeconfig", PATH=os.pathsep.join(map(str, folders)))
    [script] = examples("why-not-running", "python")
    sweep = subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, env=env)
    ran = []

    def act_as_kubelet():
        for item in api.get(f"/api/v1/namespaces/{namespace}/pods")["items"]:
            node = item["spec"].get("nodeName")
            if node and item["status"]["phase"] == "Pending":
                has_bug = item["spec"]["containers"][0]["args"] == ["--rate=1e-2"]
                error = ECC if node == "bad" else "ValueError: diverged" * has_bug
                # It ends in the past, so that its blame needn't be waited for.
                end = make.exited(int(bool(error)), ago(600), message=error)
                status = make.pod_status(end, "Failed" if error else "Succeeded")
                status["containerStatuses"][0]["name"] = "train"
                api.set_status(item | {"apiVersion": "v1", "kind": "Pod"}, status)
                ran.append((item["metadata"]["labels"]["job-name"], node))
        return sweep.poll()

    try:
        eventually(act_as_kubelet, 0, seconds=90)
    finally:
        sweep.kill()
    assert ran == [("sweep-0-0", "bad"), ("sweep-0-1", "good"), ("sweep-1-0", "good")]
