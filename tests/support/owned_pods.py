"""Pods of owners that have no rules of their own."""

from tests.support import objects as make


def reference(kind, name, api_version="apps/v1"):
    uid = f"{name}-uid"
    return {"apiVersion": api_version, "kind": kind, "name": name, "uid": uid, "controller": True}


def owned(name, owner=None, labels=(), status=None, gpus=2, restart="Never", created=0):
    pod = make.pod(
        status or make.pod_status(make.running(), ready=True),
        name,
        gpus,
        labels=dict(labels),
        ownerReferences=[owner] if owner else [],
        creationTimestamp=make.stamp(created),
    )
    pod["spec"]["restartPolicy"] = restart
    return pod


def of_deployment(name, revision="5d9c", labels=(), **options):
    labels = {"pod-template-hash": revision, **dict(labels)}
    owner = reference("ReplicaSet", f"serve-{revision}")
    return owned(name, owner, labels, restart="Always", **options)


def orphan(prefix, labels):
    pod = owned(f"{prefix}0", labels=labels)
    pod["metadata"]["generateName"] = prefix
    return pod
