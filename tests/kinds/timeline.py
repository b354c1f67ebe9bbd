"""Writes the events that a Job's or a Kubeflow job's controller and its kubelets would send."""

from reconciler.kinds.job import JOB
from tests.support import objects
from tests.support.objects import condition, exited, pod_status, running, stamp, template
from tests.support.playback import Player, delayed, events_of

PREFIX = "training.kubeflow.org/"
UNPLACED = pod_status(conditions=[condition("PodScheduled", "False", "Unschedulable", 0, "no GPU")])
NO_IMAGE = pod_status(objects.waiting("ImagePullBackOff", 'Back-off pulling image "typo"'))


def up(since=0, last=None, restarts=None):
    status = pod_status(running(since), ready=True, last=last)
    status["containerStatuses"][0]["restartCount"] = restarts or int(bool(last))
    return status


def end(code, seconds, reason="Error", message="", since=0):
    state = exited(code, seconds, reason, message)
    return {"terminated": state["terminated"] | {"startedAt": stamp(since)}}


def ended(code, seconds, **more):
    return pod_status(end(code, seconds, **more), "Failed" if code else "Succeeded")


class Timeline:
    """A pod is named by its rank, such as `worker-1`. A Job's has a suffix too: `main-1-b`."""

    def __init__(self, kind, spec):
        self.kind, self.spec, self.lines, self._pods = kind, spec, [], {}
        self.says(0)

    @classmethod
    def of_replicas(cls, kind, policy, spec=None, limit=None, **counts):
        each = {"restartPolicy": policy, "template": template(gpus=1)}
        specs = {name: each | {"replicas": count} for name, count in counts.items()}
        key = kind.name.removesuffix("job").replace("xgboost", "xgb") + "ReplicaSpecs"
        return cls(kind, {key: specs, "runPolicy": {"backoffLimit": limit}} | (spec or {}))

    @classmethod
    def of_job(cls, pods, indexed=True, **spec):
        mode = "Indexed" if indexed else "NonIndexed"
        size = {"parallelism": pods, "completions": pods, "completionMode": mode}
        return cls(JOB, size | {"template": template(gpus=1, restartPolicy="Never")} | spec)

    def add(self, seconds, item, change="MODIFIED"):
        self.lines.append({"time": stamp(seconds), "type": change, "object": item})
        return self

    def says(self, seconds, kind=None, reason="", message="", **status):
        resource = self.kind.resource
        meta = {"name": "train", "namespace": "ns", "uid": "run", "creationTimestamp": stamp(0)}
        status["conditions"] = [condition(kind, "True", reason, seconds, message)] if kind else []
        head = {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": meta}
        self.run = head | {"spec": self.spec, "status": status}
        return self.add(seconds, self.run)

    def fails(self, seconds, why):
        return self.says(seconds, "Failed", f"{self.kind.title}Failed", why)

    def pods(self, seconds, status, *names, **meta):
        for name in names:
            born = {"uid": f"{name}@{seconds}", "creationTimestamp": stamp(seconds)}
            known = self._pods[name][0] if name in self._pods else born | self._marks(name)
            self._pods[name] = known | meta, status
            self.add(seconds, objects.pod(status, name, gpus=1, **known | meta))
        return self

    def deletes(self, seconds, *names):
        for name in names:
            self.pods(seconds, self._pods[name][1], name, deletionTimestamp=stamp(seconds + 30))
        return self

    def removes(self, seconds, *names):
        for name in names:
            self.deletes(seconds, name).add(seconds, self.lines[-1]["object"], "DELETED")
            del self._pods[name]
        return self

    def play(self, read_log=None, late=None, until=None):
        player = Player(self.kind, read_log)
        for event in events_of(delayed(self.lines, {late: 2})):
            player.take(event)
        if until:
            player.advance(objects.at(until))
        return player

    def plays(self, read_log=None, until=None):
        """Yield a player that saw it all in time, and one for each stream being 2 s late."""
        for late in (None, "Pod", self.kind.title):
            yield self.play(read_log, late, until)

    def snapshots(self, read_log=None):
        """Yield players that see only the end, with the pods listed in either order."""
        player = self.play()
        items = [event.value for event in player.cluster.values()]
        for order in (items, items[::-1]):
            fresh = Player(self.kind, read_log)
            fresh.now = player.now
            yield fresh.see(self.run, *(item for item in order if item["kind"] != self.run["kind"]))

    def _marks(self, name):
        group, index, *_ = name.split("-")
        if self.kind is JOB:
            notes = {"batch.kubernetes.io/job-completion-index": index} if index.isdigit() else {}
            return {"labels": {"job-name": "train", "controller-uid": "run"}, "annotations": notes}
        labels = {"job-name": "train", "replica-type": group, "replica-index": index}
        labels["operator-name"] = f"{self.kind.name}-controller"
        owner = {"kind": self.kind.title, "name": "train", "uid": "run", "controller": True}
        return {"labels": {PREFIX + k: v for k, v in labels.items()}, "ownerReferences": [owner]}
