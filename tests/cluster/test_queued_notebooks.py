"""A notebook that Kueue gates, as the controller and `why` see it on a real API server."""

from reconciler.sandbox import crds
from tests.support.objects import condition, notebook, pod, pod_status, workload
from tests.support.process import cli
from tests.support.scene import Scene

TOO_LARGE = "insufficient quota for gpu in flavor a, request > maximum capacity (8 > 4)"


def test_a_gated_notebook_is_judged_by_its_workload_once_that_can_be_read(new_cluster, launch, db):
    with new_cluster() as cluster:
        cluster.api.install(crds.NOTEBOOK)
        scene = Scene(cluster.api, db, "default")
        flags = ("--kubeconfig", cluster.kubeconfig, "--database-url", db.url)
        running = launch(*flags, "--controllers", "notebook").wait_ready()
        lab = scene.create(notebook())
        gated = pod(pod_status(conditions=[condition("PodScheduled", "False", "SchedulingGated")]))
        gated["spec"] |= {"nodeName": "", "schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]}
        scene.create(gated)
        scene.expect(lab, reason="SchedulingGated", cause="WaitingForQuota", stuck=False)

        older = "kueue.x-k8s.io/v1beta1"
        cluster.api.install(crds.open_crd(older, "Workload"))
        request = workload(condition("QuotaReserved", "False", "Pending", 0, TOO_LARGE))
        owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "lab", "uid": "set-uid"}
        request["metadata"] |= {"ownerReferences": [owner], "labels": {}}
        scene.create(request | {"apiVersion": older})
        scene.expect(lab, cause="ExceedsQuota", stuck=True)
        told = cli("why", "lab", "-n", "default", "--kubeconfig", cluster.kubeconfig).stdout
        assert TOO_LARGE in told
        assert "kubectl describe -n default workloads.kueue.x-k8s.io" in told
        running.stop()
