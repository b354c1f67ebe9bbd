"""An Operator's life, with the test in the part of the installer."""

from importlib.resources import files

from reconciler.kube.errors import ApiError
from reconciler.sandbox.api import path_of
from tests.support.waiting import eventually

CATALOG = files("reconciler.sandbox") / "catalog"
PACKAGE = "model-registry"
OPERATOR = {
    "apiVersion": "operators.operatorframework.io/v1alpha1",
    "kind": "Operator",
    "metadata": {"name": PACKAGE},
    "spec": {"packageName": PACKAGE},
}
INSTALLER = {
    "apiVersion": "core.rukpak.io/v1alpha1",
    "kind": "BundleDeployment",
    "metadata": {"name": PACKAGE},
}


def catalog(name, namespace):
    """The demo's catalog, as a ConfigMap."""
    data = {f"{p.parent.name}-{p.name}": p.read_text() for p in CATALOG.glob("*/*")}
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


def read(api, item):
    try:
        return api.get(path_of(item))
    except ApiError as error:
        if error.code != 404:
            raise
        return {}


def follow_installer(api):
    """Create an Operator, and see its Ready go from Unknown to True to False."""

    def ready():
        conditions = read(api, OPERATOR).get("status", {}).get("conditions", [])
        return [(c["status"], c["reason"]) for c in conditions if c["type"] == "Ready"]

    def report(status, reason):
        installer = read(api, INSTALLER)
        installed = {"type": "Installed", "status": status, "reason": reason, "message": reason}
        generation = installer["metadata"]["generation"]
        api.set_status(installer, {"observedGeneration": generation, "conditions": [installed]})

    created = api.create(OPERATOR)
    (owner,) = eventually(lambda: read(api, INSTALLER))["metadata"]["ownerReferences"]
    assert (owner["uid"], owner["blockOwnerDeletion"]) == (created["metadata"]["uid"], True)
    eventually(ready, [("Unknown", "InstallationStatusUnknown")])
    report("True", "InstallationSucceeded")
    eventually(ready, [("True", "InstallationSucceeded")])
    report("False", "InstallFailed")
    eventually(ready, [("False", "InstallationFailed")])
