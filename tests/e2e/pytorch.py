"""Real PyTorch runs that fail, and whose pods are deleted as soon as JobSet would delete them.

Each rank has a Job of its own, so no Job waits for other pods to end before it counts as failed.
"""

import shutil
from pathlib import Path

from tests.chart.helm import CHART
from tests.e2e.images import PYTORCH
from tests.e2e.workloads import NAMESPACE
from tests.support.waiting import eventually

_RANKS, _CULPRIT = 3, 1
_BAD_LABEL = "IndexError: Target 17 is out of bounds."
# Each fault's cause, and what its summary and its excerpt must quote.
_FAULTS = {
    "exception": ("Exception", _BAD_LABEL, ('File "/shared/train.py"', _BAD_LABEL)),
    "slow-exit": ("Exception", _BAD_LABEL, ('File "/shared/train.py"', _BAD_LABEL)),
    "hang": ("CollectiveTimeout", "Timed out waiting 15000ms", ("Timed out waiting 15000ms",)),
}
_FAILURE = """
    SELECT f.pod, f.scope, f.cause, f.summary, l.excerpt
    FROM reconciler.jobset_failures f JOIN reconciler.failure_logs l USING (cluster, uid, attempt)
    WHERE uid = $1
"""


def pytorch(release):
    """With logs on, real PyTorch's culprit is named for an exception, a slow exit and a hang."""
    values = {"logs": {"enabled": True}}
    release.helm.run("upgrade", "--reuse-values", release.helm.release, CHART, values=values)
    release.wait_ready()
    shared = release.node.folder / "shared"
    shared.mkdir()
    shutil.copy(Path(__file__).with_name("train.py"), shared)
    for fault in _FAULTS:
        _expect_culprit(release, fault, shared)


def _expect_culprit(release, fault, shared):
    api, (cause, quote, lines) = release.api, _FAULTS[fault]
    run = api.create(_jobset(fault, shared))
    uid = run["metadata"]["uid"]
    selector = f"labelSelector=jobset.sigs.k8s.io/jobset-uid={uid}"
    jobs = f"/apis/batch/v1/namespaces/{NAMESPACE}/jobs?{selector}"
    pods = f"/api/v1/namespaces/{NAMESPACE}/pods?{selector}"
    for rank in range(_RANKS):
        api.create(_job(run, rank))
    eventually(lambda: len(api.get(pods)["items"]), _RANKS)
    names = sorted(pod["metadata"]["name"] for pod in api.get(pods)["items"])

    failed = eventually(lambda: _failed(api.get(jobs)["items"]), seconds=180)
    assert fault == "exception" or f"{fault}-workers-{_CULPRIT}" not in failed, "it should live on"
    api.set_status(run, {"restarts": 1, "restartsCountTowardsMax": 1})
    api.call("DELETE", jobs, {"propagationPolicy": "Foreground"})
    eventually(lambda: api.get(pods)["items"], [], seconds=90)

    def named():
        rows = release.db.rows(_FAILURE, uid)
        return [(row["pod"], row["scope"], row["cause"]) for row in rows]

    eventually(named, [(names[_CULPRIT], "one", cause)])
    [row] = release.db.rows(_FAILURE, uid)
    assert quote in row["summary"], row
    assert all(line in row["excerpt"] for line in lines), row
    assert "ConnectionResetError" not in row["excerpt"], row
    api.delete(run)
    print(f"{fault} ", end="", flush=True)


def _failed(jobs):
    return [
        job["metadata"]["name"]
        for job in jobs
        for condition in job["status"].get("conditions", [])
        if (condition["type"], condition["status"]) == ("Failed", "True")
    ]


def _jobset(fault, shared):
    index = "metadata.labels['jobset.sigs.k8s.io/job-index']"
    container = {
        "name": "main",
        "image": PYTORCH,
        "command": ["python3", "-u", "/shared/train.py", fault],
        "env": [
            {"name": "RANK", "valueFrom": {"fieldRef": {"fieldPath": index}}},
            {"name": "GLOO_SOCKET_IFNAME", "value": "eth0"},
            {"name": "OMP_NUM_THREADS", "value": "1"},
        ],
        "volumeMounts": [{"name": "shared", "mountPath": "/shared"}],
    }
    pod = {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 5,
        "containers": [container],
        "volumes": [{"name": "shared", "hostPath": {"path": str(shared)}}],
    }
    job = {"completionMode": "Indexed", "completions": 1, "parallelism": 1, "backoffLimit": 0}
    template = {"spec": job | {"template": {"spec": pod}}}
    return {
        "apiVersion": "jobset.x-k8s.io/v1alpha2",
        "kind": "JobSet",
        "metadata": {"name": fault, "namespace": NAMESPACE},
        "spec": {
            "failurePolicy": {"maxRestarts": 1},
            "replicatedJobs": [{"name": "workers", "replicas": _RANKS, "template": template}],
        },
    }


def _job(run, rank):
    name, uid = run["metadata"]["name"], run["metadata"]["uid"]
    marks = {
        "jobset-name": name,
        "jobset-uid": uid,
        "restart-attempt": "0",
        "replicatedjob-name": "workers",
        "job-index": str(rank),
    }
    labels = {f"jobset.sigs.k8s.io/{key}": value for key, value in marks.items()}
    owner = {"apiVersion": run["apiVersion"], "kind": "JobSet", "name": name, "uid": uid}
    metadata = {"name": f"{name}-workers-{rank}", "namespace": NAMESPACE, "labels": labels}
    spec = run["spec"]["replicatedJobs"][0]["template"]["spec"]
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": metadata | {"ownerReferences": [owner | {"controller": True}]},
        "spec": spec | {"template": spec["template"] | {"metadata": {"labels": labels}}},
    }
