"""Runs whose cause comes and goes with one piece of evidence: a Node, an Event, a Workload, a log.

What each should say is read back from the cluster, so that a restore of etcd needs no accounting.
"""

from reconciler.sandbox.api import path_of
from tests.support import objects
from tests.support.logs import log

# A log with this time never looks silent.
FAR_AHEAD = 10**9
_CREATING = objects.pod_status(objects.waiting("ContainerCreating"))


class Troubles:
    def __init__(self, scene, kubelet, random):
        self._scene, self._api, self._logs, self._random = scene, scene.api, kubelet.logs, random
        self._node = self._api.create(objects.fresh(objects.node(name="flaky")))
        self._start("on-a-node", node="flaky")
        self._mounting = self._start("mounting")
        scene.create(objects.warning(self._mounting, "FailedMount", "no Secret"))
        self._start("printing")
        queued = scene.create(objects.jobset(name="queued", spec={"suspend": True}))
        self._workload = scene.create(objects.workload(of=queued, spec={"queueName": ""}))

    def step(self):
        is_well, api = self._random.random() < 0.5, self._api
        match self._random.randrange(4):
            case 0:
                api.set_status(self._node, objects.node(str(is_well))["status"])
            case 1:
                api.set_status(self._mounting, objects.READY_POD if is_well else _CREATING)
            case 2:
                api.patch(self._workload, {"spec": {"active": is_well}})
            case 3:
                self._logs["printing-0"] = log(seconds=FAR_AHEAD * is_well)

    def causes(self):
        """Return the cause that each run should have now."""
        node, pod, workload = (
            self._api.get(path_of(each)) for each in (self._node, self._mounting, self._workload)
        )
        is_down = node["status"]["conditions"][0]["status"] != "True"
        return {
            "on-a-node": "NodeNotReady" if is_down else None,
            "mounting": "FailedMount" if pod["status"]["phase"] == "Pending" else None,
            "queued": "WaitingForQuota" if workload["spec"].get("active", True) else "Deactivated",
            "printing": "NoProgress" if self._logs["printing-0"] == log() else None,
        }

    def _start(self, name, node=None):
        run = self._scene.create(objects.jobset(name=name, jobs=[objects.replicated(pods=1)]))
        pod = objects.worker(0, of=run, name=f"{name}-0")
        pod["spec"]["nodeName"] = node or pod["spec"]["nodeName"]
        self._logs[f"{name}-0"] = log(seconds=FAR_AHEAD)
        return self._scene.create(pod)
