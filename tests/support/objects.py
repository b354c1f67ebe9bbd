"""Kubernetes objects, as small as a test can state them."""

from datetime import UTC, datetime, timedelta

from reconciler.util.times import format_time

T0 = datetime(2026, 1, 1, tzinfo=UTC)
JS = "jobset.sigs.k8s.io/"


def at(seconds):
    return T0 + timedelta(seconds=seconds)


def stamp(seconds):
    return format_time(at(seconds))


def _object(api_version, kind, name, meta, **body):
    defaults = {
        "name": name,
        "namespace": "ns",
        "uid": f"{name}-uid",
        "creationTimestamp": stamp(0),
    }
    body = {key: value for key, value in body.items() if value is not None}
    return {"apiVersion": api_version, "kind": kind, "metadata": defaults | meta} | body


def fresh(item):
    """Leave out what an API server sets itself."""
    meta = {k: v for k, v in item["metadata"].items() if k not in ("uid", "creationTimestamp")}
    return item | {"metadata": meta}


def condition(kind, status="True", reason="", seconds=0, message=""):
    time = stamp(seconds)
    return dict(type=kind, status=status, reason=reason, message=message, lastTransitionTime=time)


def waiting(reason, message=""):
    return {"waiting": {"reason": reason, "message": message}}


def running(seconds=0):
    return {"running": {"startedAt": stamp(seconds)}}


def exited(code, seconds=0, reason="Error", message=""):
    end = {"exitCode": code, "reason": reason, "message": message, "finishedAt": stamp(seconds)}
    return {"terminated": end}


def container(state, name="main", ready=False, last=None):
    rest = {"image": "image", "imageID": "", "restartCount": int(bool(last))}
    return {"name": name, "state": state, "ready": ready, "lastState": last or {}} | rest


def pod_status(state=None, phase=None, conditions=(), ready=False, last=None, **more):
    """Of one container. The phase follows from its state unless it is given."""
    return {
        "phase": phase
        or ("Pending" if not state or ("waiting" in state and not last) else "Running"),
        "conditions": [*conditions, *([condition("Ready")] if ready else [])],
        "containerStatuses": [container(state, ready=ready, last=last)] if state else [],
    } | more


READY_POD = pod_status(running(), ready=True)
READY = {"readyReplicas": 1, "containerState": running(), "conditions": [condition("Ready")]}


def copied(state, *conditions):
    """A Notebook's status that isn't ready."""
    conditions = list(conditions or [condition("Ready", "False")])
    return {"readyReplicas": 0, "containerState": state, "conditions": conditions}


def template(name="main", gpus=0, **more):
    resources = {"limits": {"nvidia.com/gpu": str(gpus)}} if gpus else {}
    return {
        "spec": {"containers": [{"name": name, "image": "image", "resources": resources}]} | more
    }


def notebook(status=None, name="lab", gpus=0, **meta):
    spec = {"template": template(name, gpus)}
    return _object("kubeflow.org/v1", "Notebook", name, meta, spec=spec, status=status)


def pod(status=None, name="lab-0", gpus=0, **meta):
    meta.setdefault("labels", {"notebook-name": name.removesuffix("-0")})
    return _object("v1", "Pod", name, meta, status=status, **template(gpus=gpus, nodeName="node-1"))


def event(reason, seconds=0, message="it happened", of="lab-uid", **meta):
    involved = {"kind": "Notebook", "uid": of, "namespace": meta.get("namespace", "ns")}
    body = dict(
        involvedObject=involved, reason=reason, message=message, lastTimestamp=stamp(seconds)
    )
    return _object("v1", "Event", f"{reason.lower()}.{seconds}", meta, **body)


def warning(about, reason, message, seconds=0, first=None, kind="Warning", **meta):
    """An Event on a pod or on its owner, as their own controllers write it."""
    subject = {key: about["metadata"][key] for key in ("name", "namespace", "uid")}
    body = dict(
        involvedObject=subject | {"kind": about["kind"]},
        type=kind,
        reason=reason,
        message=message,
        firstTimestamp=stamp(seconds if first is None else first),
        lastTimestamp=stamp(seconds),
    )
    return _object("v1", "Event", f"{subject['name']}.{reason.lower()}.{seconds}", meta, **body)


def node(ready="True", seconds=0, name="node-1"):
    status = {"conditions": [condition("Ready", ready, "", seconds, "Kubelet stopped posting")]}
    item = _object("v1", "Node", name, {}, status=status)
    del item["metadata"]["namespace"]
    return item


def workload(*conditions, of=None, spec=None, status=None, name="workload", **meta):
    owner = (of or jobset())["metadata"]
    reference = {"apiVersion": "v1", "kind": "JobSet", "name": owner["name"], "uid": owner["uid"]}
    meta["ownerReferences"] = [reference | {"controller": True}]
    meta["labels"] = {"kueue.x-k8s.io/job-uid": owner["uid"]}
    body = dict(
        spec={"queueName": "gpu"} | (spec or {}),
        status={"conditions": list(conditions)} | (status or {}),
    )
    return _object("kueue.x-k8s.io/v1beta2", "Workload", name, meta, **body)


def replicated(name="workers", replicas=1, pods=3, gpus=0, **spec):
    job = {"parallelism": pods, "completions": pods, "completionMode": "Indexed", "backoffLimit": 0}
    job["template"] = template(gpus=gpus, restartPolicy="Never")
    return {"name": name, "replicas": replicas, "template": {"spec": job | spec}}


def jobset(status=None, max_restarts=0, rules=(), jobs=None, spec=None, name="train", **meta):
    policy = {"maxRestarts": max_restarts, "rules": list(rules)}
    spec = {"replicatedJobs": jobs or [replicated()], "failurePolicy": policy} | (spec or {})
    return _object("jobset.x-k8s.io/v1alpha2", "JobSet", name, meta, spec=spec, status=status)


def jobs_status(name="workers", **counts):
    zeros = dict.fromkeys(("active", "ready", "succeeded", "failed", "suspended"), 0)
    return {"replicatedJobsStatus": [{"name": name} | zeros | counts]}


def _member_labels(owner, attempt, group, index, job_attempt):
    meta = owner["metadata"] if owner else {"name": "train", "uid": "train-uid"}
    values = {
        "jobset-name": meta["name"],
        "jobset-uid": meta.get("uid"),
        "restart-attempt": attempt,
        "job-restart-attempt": job_attempt,
        "replicatedjob-name": group,
        "job-index": index,
    }
    return {JS + key: str(value) for key, value in values.items() if value is not None}


def worker(
    rank,
    status=READY_POD,
    attempt=0,
    *,
    group="workers",
    index=0,
    job_attempt=None,
    of=None,
    **meta,
):
    labels = _member_labels(of, attempt, group, index, job_attempt)
    if rank is not None:
        labels["batch.kubernetes.io/job-completion-index"] = str(rank)
    name = meta.pop("name", f"{group}-{index}-{rank}-a{attempt}{job_attempt or ''}")
    return pod(status, name, labels=labels, **meta)


def job(reason=None, attempt=0, seconds=0, *, group="workers", index=0, job_attempt=None, **meta):
    meta["labels"] = _member_labels(meta.pop("of", None), attempt, group, index, job_attempt)
    status = {"conditions": [condition("FailureTarget", "True", reason, seconds)] if reason else []}
    return _object("batch/v1", "Job", f"{group}-{index}-a{attempt}", meta, status=status)


def crashed(code=1, seconds=5, reason="Error"):
    return pod_status(exited(code, seconds, reason), "Failed")
