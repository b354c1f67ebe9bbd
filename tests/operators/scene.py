"""A real API server, on which the tests play the admin and the installer."""

import json
from contextlib import contextmanager

from reconciler.kube.errors import ApiError
from reconciler.sandbox import crds
from reconciler.sandbox.api import path_of
from reconciler.sandbox.replay import load_recording
from reconciler.util.times import format_time, utcnow
from tests.operators.catalogs import as_json
from tests.support.upstream import upstream_crd
from tests.support.waiting import eventually

OPERATOR = "operators.operatorframework.io/v1alpha1"
V1ALPHA1, V1ALPHA2 = "core.rukpak.io/v1alpha1", "core.rukpak.io/v1alpha2"
OLM = "olm.operatorframework.io/v1"

_OURS = {
    "operators": crds.operator_crd,
    "v1alpha1": lambda: crds.BUNDLE_DEPLOYMENT,
    "extensions": lambda: _with_atomic_selector(crds.open_crd(OLM, "ClusterExtension", "Cluster")),
    "catalogs": lambda: crds.open_crd(OLM, "ClusterCatalog", "Cluster"),
    "queues": lambda: crds.open_crd("example.com/v1", "Queue"),
    "both-versions": lambda: _also_in_v1alpha2(crds.BUNDLE_DEPLOYMENT),
}
# No more than the chart grants.
_RULES = [
    (OPERATOR, "operators", "list watch"),
    (OPERATOR, "operators/status", "patch"),
    (OPERATOR, "operators/finalizers", "update"),
    (V1ALPHA1, "bundledeployments", "list watch create patch"),
    (OLM, "clusterextensions", "list watch create patch"),
    (OLM, "clustercatalogs", "list watch"),
    ("/v1", "events", "create"),
    ("coordination.k8s.io/v1", "leases", "get create patch"),
]


def _rule(api_version, resource, verbs):
    return {
        "apiGroups": [api_version.split("/")[0]],
        "resources": [resource],
        "verbs": verbs.split(),
    }


def _also_in_v1alpha2(crd):
    [first] = crd["spec"]["versions"]
    versions = [first, first | {"name": "v1alpha2", "storage": False}]
    return crd | {"spec": crd["spec"] | {"versions": versions}}


def _with_atomic_selector(crd):
    """In OLM's own CRD an apply replaces the whole selector, rather than merging into it."""
    schema = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    for field in ("spec", "source", "catalog", "selector"):
        inner = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        schema["properties"] = {field: inner}
        schema = inner
    schema["x-kubernetes-map-type"] = "atomic"
    return crd


def stub(api_version, kind, name, **metadata):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **metadata}}


def condition(kind, status, reason, message="", **more):
    fields = {"type": kind, "status": status, "reason": reason, "message": message}
    return fields | {"lastTransitionTime": format_time(utcnow())} | more


def recorded_status(name, line=-1):
    return load_recording(f"bundledeployment/{name}")[line]["object"]["status"]


class Stage:
    """Outlasts the tests, since a new CRD takes no object for two seconds."""

    def __init__(self, cluster):
        self.api = api = cluster.api
        self._served = {}
        rbac = "rbac.authorization.k8s.io"
        rules = [_rule(*rule) for rule in _RULES]
        account = api.create(stub("v1", "ServiceAccount", "reconciler", namespace="default"))
        self._role = api.create(stub(f"{rbac}/v1", "ClusterRole", "reconciler") | {"rules": rules})
        binding = {
            "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": "reconciler"},
            "subjects": [{"kind": "ServiceAccount", "name": "reconciler", "namespace": "default"}],
        }
        api.create(stub(f"{rbac}/v1", "ClusterRoleBinding", "reconciler") | binding)
        token = api.call("POST", f"{path_of(account)}/token", {"spec": {}})["status"]["token"]
        self.kubeconfig = cluster.write_kubeconfig(
            cluster.folder / "limited", user={"token": token}
        )

    @contextmanager
    def granting(self, *rule):
        self.api.patch(self._role, {"rules": [*self._role["rules"], _rule(*rule)]})
        try:
            yield
        finally:
            self.api.patch(self._role, {"rules": self._role["rules"]})

    def serve(self, *names):
        """Serve just these CRDs. One that isn't ours is upstream's file of that name."""
        new = {
            n: _OURS.get(n, lambda n=n: upstream_crd(n))() for n in names if n not in self._served
        }
        for name in self._served.keys() - set(names):
            crd = self._served.pop(name)
            self.api.delete(crd)
            eventually(lambda crd=crd: self.find(crd) is None)
        self.api.install(*new.values())
        self._served |= new

    def clear(self):
        for spec in (crd["spec"] for crd in self._served.values()):
            version, plural = spec["versions"][0]["name"], spec["names"]["plural"]
            if spec["scope"] == "Cluster":
                self.api.call("DELETE", f"/apis/{spec['group']}/{version}/{plural}")

    def find(self, item):
        try:
            return self.api.get(path_of(item))
        except ApiError as error:
            if error.code != 404:
                raise
        return None


class Scene:
    def __init__(self, stage, launch, folder):
        self.stage, self.api = stage, stage.api
        self.installer = V1ALPHA1
        self.catalog = folder / "catalog.json"
        self._launch = launch

    def publish(self, *packages):
        draft = self.catalog.with_suffix(".draft")
        draft.write_text(as_json(*packages))
        draft.replace(self.catalog)

    def start(self, *flags):
        self.running = self._launch(
            *("--kubeconfig", self.stage.kubeconfig, "--controllers", "operator"),
            *("--catalog", self.catalog, *flags),
        ).wait_ready()
        return self.running

    def create(self, name, package=None, **spec):
        spec = {"packageName": package or name, **spec}
        return self.api.create(stub(OPERATOR, "Operator", name) | {"spec": spec})

    def edit(self, name, **spec):
        self.api.patch(stub(OPERATOR, "Operator", name), {"spec": spec})

    def operator(self, name):
        return self.stage.find(stub(OPERATOR, "Operator", name))

    def owned(self, name):
        kind = "ClusterExtension" if self.installer == OLM else "BundleDeployment"
        return self.stage.find(stub(self.installer, kind, name))

    def expect(self, name, state, words="", kind="Ready"):
        """Wait for a current condition of `Status/Reason`, and return the Operator's status."""
        seen = {}

        def read():
            operator = self.operator(name)
            seen["status"] = operator.get("status", {})
            for each in seen["status"].get("conditions", ()):
                if (each["type"], each.get("observedGeneration")) == (
                    kind,
                    operator["metadata"]["generation"],
                ):
                    found = f"{each['status']}/{each['reason']}"
                    return (found.startswith(state) and words in each["message"]) or each
            return None

        eventually(read, True)
        return seen["status"]

    def asked_for(self, name):
        """Return the version that the owned object's spec names."""
        if not (owned := self.owned(name)):
            return None
        spec = owned["spec"].get("template", owned)["spec"]
        source = spec["source"]
        return (
            source["catalog"]["version"]
            if "catalog" in source
            else source["image"]["ref"].split(":v")[-1]
        )

    def answer(self, name, version, recording="install-ok", line=-1):
        """Wait to be asked for a version, then report what rukpak did in a recording."""
        eventually(lambda: self.asked_for(name), version)
        owned = self.owned(name)
        conditions = recorded_status(recording, line)["conditions"]
        status = {"conditions": conditions, "observedGeneration": owned["metadata"]["generation"]}
        self.api.set_status(owned, status)

    def install(self, name, version, **spec):
        self.create(name, version=version, **spec)
        self.answer(name, version)
        self.expect(name, "True")

    def events(self, name):
        query = f"fieldSelector=involvedObject.uid={self.operator(name)['metadata']['uid']}"
        items = self.api.get(f"/api/v1/namespaces/default/events?{query}")["items"]
        return sorted(f"{item['type']} {item['reason']}" for item in items)

    def record(self, name):
        annotation = self.owned(name)["metadata"]["annotations"]["reconciler/installed-bundle"]
        return json.loads(annotation)

    def work(self):
        """Return what the controller has done so far, once it is idle."""
        metric, own = self.running.metric, {"controller": "operator"}

        def read():
            return {
                "reconciles": metric("controller_runtime_reconcile_total", **own),
                "errors": metric("controller_runtime_reconcile_errors_total", **own),
                "retries": metric("workqueue_retries_total", **own),
                "resolutions": metric("reconciler_operator_resolutions_total"),
                "writes": metric("rest_client_requests_total", method="PATCH") or 0,
            }

        def settled():
            before = read()
            busy = metric("workqueue_depth", **own) + metric(
                "controller_runtime_active_workers", **own
            )
            return not busy and read() == before and before

        return eventually(settled)

    def poke(self, item):
        """Cause one reconcile for which there is nothing to do, and return the work it took."""
        before = self.work()
        self.api.patch(item, {"metadata": {"labels": {"poked": str(int(before["reconciles"]))}}})
        eventually(lambda: self.work()["reconciles"] > before["reconciles"])
        return {
            key: count - before[key] for key, count in self.work().items() if count != before[key]
        }
