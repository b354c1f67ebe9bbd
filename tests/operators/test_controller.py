"""The controller as a process, with the chart's permissions, on a real API server."""

import base64
import json
import shutil

import pytest

from reconciler.kube.client import APPLY_PATCH
from reconciler.kube.errors import ApiError
from reconciler.operators.catalogs.model import Bundle
from reconciler.operators.installers.apis import BundleDeploymentV1alpha1
from reconciler.operators.installers.manifest import ask_for, manifest
from reconciler.operators.installers.state import InstallRecord, InstallState
from reconciler.operators.model import Operator
from reconciler.sandbox.api import path_of
from reconciler.util.decoding import convert
from tests.operators.catalogs import ALIAS_BOMB, as_json, gvk, image, needs, package
from tests.operators.scene import OLM, V1ALPHA1, V1ALPHA2, Scene, condition, stub
from tests.support.upstream import upstream
from tests.support.waiting import eventually

OURS = ("operators", "v1alpha1")
UPSTREAM = ("operators-2023-12", "bundledeployments-v1alpha1")
DB = package("db", "1.0.0", "1.1.0", "1.2.0", "1.3.0")
IDLE = {"reconciles": 1}


@pytest.fixture
def scene(request, stage, launch, tmp_path):
    stage.clear()
    stage.serve(*getattr(request, "param", OURS))
    scene = Scene(stage, launch, tmp_path)
    scene.publish(DB)
    return scene


def on(*choices):
    return pytest.mark.parametrize("scene", choices, indirect=True, ids="+".join)


def test_our_crd_refuses_changes_that_cannot_be_carried_out(scene):
    scene.create("db")
    for change in ({"packageName": "other"}, {"installNamespace": "other"}):
        with pytest.raises(ApiError, match="is immutable"):
            scene.edit("db", **change)
    with pytest.raises(ApiError, match="should match"):
        scene.create("bad", "Not_A_Name")


def test_a_first_apply_never_overwrites_what_the_cache_has_not_seen(scene):
    operator = convert(scene.create("db"), Operator)
    state = InstallState(BundleDeploymentV1alpha1(), None, InstallRecord())
    record = ask_for(operator, state, Bundle("db.v1.0.0", "1.0.0", "image"), "default")
    body = manifest(operator, state, record, "")
    scene.api.create(stub(V1ALPHA1, "BundleDeployment", "db") | {"spec": {"theirs": True}})
    with pytest.raises(ApiError, match="HTTP 409"):
        scene.api.call("PATCH", f"{path_of(body)}?fieldManager=x&force=true", body, APPLY_PATCH)
    assert scene.owned("db")["spec"] == {"theirs": True}


def test_the_owned_object_is_restored_as_it_was(scene):
    scene.publish(package("db", stable={"1.0.0": {}, "9.0.0": {}}))
    scene.start()
    scene.install("db", "1.0.0")
    scene.edit("db", version=None)
    scene.expect("db", "True", "no upgrade edge leads on to 9.0.0", "Resolved")

    tampered = {"template": {"spec": {"source": {"image": {"ref": "elsewhere"}}}}}
    scene.api.patch(scene.owned("db"), {"spec": tampered, "metadata": {"annotations": None}})
    scene.expect("db", "Unknown")
    scene.answer("db", "1.0.0")
    scene.expect("db", "True")
    assert scene.record("db")["name"] == "db.v1.0.0"

    scene.api.delete(scene.owned("db"))
    scene.expect("db", "Unknown")
    # That it fails at first, as while the old objects are still going, is no way around the edges.
    scene.answer("db", "1.0.0", "install-fails")
    assert "installedBundleVersion" not in scene.expect("db", "False/InstallationFailed")
    scene.answer("db", "1.0.0")
    scene.expect("db", "True")

    scene.running.stop()
    scene.api.delete(scene.owned("db"))
    scene.start()
    scene.answer("db", "1.0.0", "install-fails")
    scene.expect("db", "False/InstallationFailed")
    assert scene.poke(scene.owned("db")) == IDLE


def test_ready_does_not_stay_true_while_the_apply_cannot_get_through(scene, serve):
    def busy(request):
        review = json.loads(request.rfile.read(int(request.headers["Content-Length"])))
        verdict = {"uid": review.pop("request")["uid"], "allowed": False, "status": {"code": 503}}
        body = json.dumps(review | {"response": verdict}).encode()
        request.answer(200, body, **{"Content-Type": "application/json"})

    def denied():
        try:
            scene.api.call("PUT", f"{path_of(owned)}?dryRun=All", owned)
        except ApiError as error:
            return error.code
        return None

    scene.publish(package("busy", "1.0.0"))
    scene.start()
    scene.install("busy", "1.0.0")
    server, owned = serve(tls=True), scene.owned("busy")
    server.misbehave = busy
    everything = {"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["bundledeployments"]}
    ca = base64.b64encode(server.ca.read_bytes()).decode()
    webhook = {
        "name": "busy.example.com",
        "clientConfig": {"url": server.url, "caBundle": ca},
        "rules": [everything | {"operations": ["CREATE", "UPDATE"]}],
        "matchConditions": [{"name": "only", "expression": "object.metadata.name == 'busy'"}],
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    gate = stub("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "busy")
    scene.api.create(gate | {"webhooks": [webhook]})
    eventually(denied, 503)
    scene.api.delete(owned)
    scene.expect("busy", "Unknown")
    assert scene.owned("busy") is None
    scene.api.delete(gate)
    scene.answer("busy", "1.0.0")
    scene.expect("busy", "True")


def test_a_bundle_that_left_the_catalog_keeps_its_apis(scene):
    provides = {"1.0.0": [gvk("Queue")]}
    scene.publish(package("mq", "1.0.0", properties=provides))
    scene.start()
    scene.install("mq", "1.0.0")
    scene.publish(package("rival", "1.0.0", properties=provides))
    scene.expect("mq", "True", "it stays installed", "Resolved")
    scene.create("rival")
    scene.expect("rival", "False/ResolutionFailed", "belongs to Operator mq")
    assert scene.poke(scene.owned("mq")) == IDLE


def test_failures_of_our_own_touch_nothing_else(scene):
    imageless = package("imageless", "1.0.0")
    del imageless[-1]["image"]
    scene.publish(DB, imageless, package("web", "1.0.0"))
    theirs = scene.api.create(stub(V1ALPHA1, "BundleDeployment", "web") | {"spec": {"x": 1}})
    scene.start()
    scene.install("db", "1.1.0")
    installed = scene.owned("db")
    for name, wanted in [("typo", "wep"), ("imageless", None), ("web", None), ("again", "db")]:
        scene.create(name, wanted)
    scene.expect("typo", "False/ResolutionFailed", "no catalog has a package wep")
    scene.expect("imageless", "False/BundleLookupFailed", "has no image")
    scene.expect("again", "False/ResolutionFailed", "belongs to Operator db")
    scene.expect("web", "False/InstallationFailed", "annotate it reconciler/adopt=true")
    for version, words in [("soon", "not a version or a range"), ("1.0.0", "no upgrade edge")]:
        scene.edit("db", version=version)
        status = scene.expect("db", "False/ResolutionFailed", words)
        assert status["installedBundleVersion"] == "1.1.0"
    assert (scene.owned("db"), scene.owned("web"), scene.owned("again")) == (
        installed,
        theirs,
        None,
    )
    assert scene.work()["errors"] == 0

    scene.edit("db", upgradeConstraintPolicy="Ignore")
    eventually(lambda: scene.asked_for("db"), "1.0.0")
    scene.api.patch(theirs, {"metadata": {"annotations": {"reconciler/adopt": "true"}}})
    # This server, like OpenShift's, lets only those who could delete an object give it an owner.
    scene.expect("web", "False/InstallationFailed", "a resource you can't delete")
    with scene.stage.granting(V1ALPHA1, "bundledeployments", "delete"):
        scene.expect("web", "Unknown")
    assert scene.owned("web")["metadata"]["ownerReferences"][0]["name"] == "web"

    scene.api.set_status(scene.owned("web"), {"conditions": "none"})
    scene.expect("web", "Unknown/InstallationStatusUnknown", "can't read BundleDeployment web")
    scene.answer("web", "1.0.0")
    scene.expect("web", "True")


def test_a_step_is_finished_first_unless_it_fails_and_the_spec_changes(scene):
    scene.start()
    scene.install("db", "1.0.0")
    scene.edit("db", version=None)
    scene.answer("db", "1.1.0", "upgrade-ok", -2)
    scene.expect("db", "Unknown", "being unpacked")
    shortcut = {"1.0.0": {}, "1.1.0": {"replaces": "1.0.0"}, "2.0.0": {"skipRange": "<2.0.0"}}
    scene.publish(package("db", stable=shortcut))
    scene.expect("db", "True", "until that step has ended", "Resolved")
    scene.answer("db", "1.1.0")
    scene.answer("db", "2.0.0", "upgrade-apply-fails")
    status = scene.expect("db", "False/InstallationFailed", "post render")
    assert (status["resolvedBundleVersion"], status["installedBundleVersion"]) == ("2.0.0", "1.1.0")
    scene.edit("db", version="1.1.0")
    scene.answer("db", "1.1.0")
    scene.expect("db", "True", "db.v1.1.0")


def test_an_installed_operator_outlives_its_catalog(scene):
    scene.start()
    scene.install("db", "1.0.0")
    scene.catalog.write_text(ALIAS_BOMB)
    scene.expect("db", "True", f"last good content: {scene.catalog}, line", "Resolved")
    scene.edit("db", version="1.1.0")
    scene.answer("db", "1.1.0")
    scene.expect("db", "True")
    scene.running.stop()

    scene.start()
    scene.expect("db", "Unknown", f"no catalog is loaded: {scene.catalog}", "Resolved")
    assert scene.expect("db", "True")["installedBundleResource"] == image("db", "1.1.0")
    scene.answer("db", "1.1.0", "install-fails")
    scene.expect("db", "False/InstallationFailed")
    scene.answer("db", "1.1.0")
    scene.edit("db", version="1.2.0")
    scene.expect("db", "Unknown", "no catalog is loaded")


def test_nothing_is_installed_until_every_source_has_answered(scene, serve):
    def late(request):
        request.drip(b"HTTP/1.0 200 OK\r\nX: y")  # silence would time out on a busy machine
        request.wfile.write(b"\r\n\r\n<html>")

    server = serve()
    server.misbehave = late
    scene.create("db")
    scene.start("--catalog", server.url.replace("//", "//me:secret@"))
    eventually(lambda: scene.running.metric("reconciler_catalog_up"), 1)
    scene.expect("db", "Unknown", f"waiting for a catalog to load: {server.url}")
    assert scene.owned("db") is None
    server.closing.set()
    scene.expect(
        "db", "True", f"not loaded: {server.url}: the server answers with HTML", "Resolved"
    )
    assert scene.asked_for("db") == "1.3.0"
    assert "secret" not in scene.running.output + scene.running.http("/metrics")[1]


def test_only_the_leader_writes_and_a_standby_takes_over(scene):
    leader = scene.start("--leader-elect")
    scene.install("db", "1.0.0")
    standby = scene.start("--leader-elect")
    eventually(lambda: standby.metric("reconciler_catalog_up"), 1)
    scene.edit("db", version="1.1.0")
    scene.expect("db", "Unknown")
    assert (scene.work()["writes"], standby.metric("reconciler_operator_ready")) == (0, None)
    assert leader.stop() == 0
    scene.answer("db", "1.1.0")
    scene.expect("db", "True")


def test_operators_wait_for_what_they_require(scene):
    first = [needs("db", "<1.1.0"), gvk("Queue", required=True)]
    second = [needs("db", ">=1.0.0"), needs("disk", "1.x")]
    app = package("app", "1.0.0", "2.0.0", properties={"1.0.0": first, "2.0.0": second})
    scene.publish(DB, app, package("disk", "1.0.0"))
    scene.start()
    scene.create("app", version="1.0.0")
    scene.expect("app", "False/ResolutionFailed", "create an Operator with packageName db")
    scene.install("db", "1.0.0")
    scene.expect("app", "False/ResolutionFailed", "requires what no Operator provides")
    scene.stage.serve(*OURS, "queues")
    scene.answer("app", "1.0.0")

    scene.edit("db", version="<=1.1.0")
    scene.edit("app", version=None)
    scene.expect("db", "True/UpgradeWaiting", "would break Operator app", "Resolved")
    scene.expect("app", "True/UpgradeWaiting", "packageName disk", "Resolved")
    scene.expect("app", "True/InstallationSucceeded", "app.v1.0.0")
    scene.create("disk")
    eventually(lambda: (scene.asked_for("app"), scene.asked_for("db")), ("2.0.0", "1.1.0"))


@on(OURS, UPSTREAM)
def test_a_life_on_bundle_deployments(scene):
    running = scene.start()
    eventually(lambda: running.metric("reconciler_catalog_up"), 1)
    uid = scene.create("web")["metadata"]["uid"]
    scene.expect("web", "False/ResolutionFailed")
    theirs = condition("Audited", "True", "ByUs", observedGeneration=1)
    status = scene.operator("web")["status"]
    scene.api.set_status(scene.operator("web"), {"conditions": [*status["conditions"], theirs]})

    # Editing the catalog moves it on.
    scene.publish(DB, package("web", "1.0.0"))
    scene.expect("web", "Unknown/InstallationStatusUnknown")
    owned = scene.owned("web")
    [owner] = owned["metadata"]["ownerReferences"]
    assert (owner["uid"], owner["controller"], owner["blockOwnerDeletion"]) == (uid, True, True)
    source = {"type": "image", "image": {"ref": image("web", "1.0.0")}}
    assert owned["spec"] == {
        "provisionerClassName": "core-rukpak-io-plain",
        "template": {"spec": {"provisionerClassName": "core-rukpak-io-registry", "source": source}},
    }

    # The installer adds a default, and fails. That costs one status write and nothing more.
    before = scene.work()
    scene.api.patch(owned, {"spec": {"template": {"metadata": {}}}})
    scene.answer("web", "1.0.0", "install-fails")
    scene.expect("web", "False/InstallationFailed", "required resource not found")
    failed = scene.work()
    assert (failed["errors"], failed["resolutions"]) == (0, before["resolutions"])
    assert (failed["retries"], failed["writes"]) == (before["retries"], before["writes"] + 1)
    assert running.metric("reconciler_operator_ready", reason="InstallationFailed") == 1
    assert scene.poke(owned) == IDLE
    assert scene.work()["reconciles"] == failed["reconciles"] + 1

    scene.answer("web", "1.0.0")
    status = scene.expect("web", "True/InstallationSucceeded")
    assert status["installedBundleResource"] == image("web", "1.0.0")
    assert theirs in status["conditions"]
    assert scene.poke(scene.operator("web")) == IDLE
    normal = ["InstallationStatusUnknown", "InstallationSucceeded", "Success"]
    warnings = ["InstallationFailed", "ResolutionFailed", "ResolutionFailed"]
    expected = [f"Normal {r}" for r in normal] + [f"Warning {r}" for r in warnings]
    eventually(lambda: scene.events("web"), expected)

    # Three edges take three steps, and Ready is never True on the way.
    scene.install("db", "1.0.0")
    scene.edit("db", version="1.3.0")
    since = None
    for installed, step in [("1.0.0", "1.1.0"), ("1.1.0", "1.2.0"), ("1.2.0", "1.3.0")]:
        scene.answer("db", step, "upgrade-ok", -2)  # Installed is still the last bundle's
        status = scene.expect("db", "Unknown", f"db.v{step} is being unpacked")
        assert status["installedBundleResource"] == image("db", installed)
        assert (scene.record("db")["version"], scene.asked_for("db")) == (installed, step)
        since = since or status["conditions"][1]["lastTransitionTime"]
        assert status["conditions"][1]["lastTransitionTime"] == since
        scene.answer("db", step, "upgrade-ok")
    scene.expect("db", "True", "db.v1.3.0")
    assert scene.owned("db")["metadata"]["generation"] == 4

    def readiness():
        transitions = [e for e in running.logs("transition") if e["name"] == "db"]
        return [e["status"] for e in transitions if e["condition"] == "Ready"]

    eventually(readiness, ["Unknown", "True", "Unknown", "True"])

    # A restart changes nothing.
    objects = [scene.operator("db"), scene.owned("db"), scene.operator("web"), scene.owned("web")]
    running.stop()
    running = scene.start()
    eventually(lambda: running.metric("reconciler_operator_resolutions_total"), 2)
    writes = scene.work()["writes"]
    assert [scene.stage.find(item) for item in objects] == objects
    assert writes == 0 or "installedBundleVersion" not in status  # finding out what is pruned


@on(("operators-2023-03", "bundledeployments-v1alpha2"))
def test_the_real_catalog_on_v1alpha2_and_the_oldest_operator_crd(scene, tmp_path):
    scene.installer = V1ALPHA2
    topology, cluster = "rabbitmq-messaging-topology-operator", "rabbitmq-cluster-operator"
    for name in (topology, cluster, "sailoperator"):
        shutil.copytree(upstream(f"catalog/{name}"), tmp_path / "real" / name)
    scene.start("--catalog", tmp_path / "real", "--install-namespace", "operators")
    scene.create("sailoperator")
    scene.create(topology)
    scene.expect("sailoperator", "True", "in channel stable of", "Resolved")
    scene.expect(topology, "False/ResolutionFailed", f"an Operator with packageName {cluster}")
    scene.create(cluster)
    scene.expect(topology, "Unknown")
    spec = scene.owned(topology)["spec"]
    assert spec["installNamespace"] == "operators"
    assert spec["provisionerClassName"] == "core-rukpak-io-registry"
    scene.answer(topology, scene.asked_for(topology))
    scene.expect(topology, "True")
    assert scene.poke(scene.operator(topology)) == IDLE


@on(("operators", "clusterextensions", "clustercatalogs"), ("operators", "extensions", "catalogs"))
def test_a_life_on_cluster_extensions(scene, serve):
    scene.installer = OLM
    server = serve(as_json(package("db", "1.0.0")), tls=True)
    scene.start("--catalog-ca", server.ca, "--install-service-account", "installer")
    scene.create("db", installNamespace="data")
    scene.expect("db", "Unknown", "OLM installs only from ClusterCatalogs")

    def unpack(digit):
        ref = f"registry.example.com/catalog@sha256:{digit * 64}"
        status = {
            "conditions": [condition("Serving", "True", "Available")],
            "urls": {"base": f"{server.url}/catalogs/main"},
            "resolvedSource": {"type": "Image", "image": {"ref": ref}},
        }
        scene.api.set_status(catalog, status)

    def report(asked, installed, reason="Succeeded"):
        eventually(lambda: scene.asked_for("db"), asked)
        owned = scene.owned("db")
        current = {"observedGeneration": owned["metadata"]["generation"]}
        conditions = [
            condition("Installed", "True", "Succeeded", **current),
            condition("Progressing", "True", reason, "OLM's own words", **current),
        ]
        install = {"bundle": {"name": f"db.v{installed}", "version": installed}}
        scene.api.set_status(owned, {"conditions": conditions, "install": install})

    source = {"type": "Image", "image": {"ref": "registry.example.com/catalog:latest"}}
    catalog = scene.api.create(stub(OLM, "ClusterCatalog", "main") | {"spec": {"source": source}})
    unpack("1")
    report("1.0.0", "1.0.0")
    scene.expect("db", "True")
    pinned = {
        "packageName": "db",
        "version": "1.0.0",
        "upgradeConstraintPolicy": "CatalogProvided",
        "channels": ["stable"],
        "selector": {"matchLabels": {"olm.operatorframework.io/metadata.name": "main"}},
    }
    assert scene.owned("db")["spec"] == {
        "namespace": "data",
        "serviceAccount": {"name": "installer"},
        "source": {"sourceType": "Catalog", "catalog": pinned},
    }
    assert server.requests[0][0] == "/catalogs/main/api/v1/all"

    server.content = as_json(package("db", "1.0.0", "1.1.0"))  # within Last-Modified's second
    unpack("2")
    report("1.1.0", "1.0.0", "Retrying")
    status = scene.expect("db", "False/InstallationFailed", "OLM's own words")
    assert status["installedBundleVersion"] == "1.0.0"
    assert scene.poke(scene.owned("db")) == IDLE
    report("1.1.0", "1.1.0")
    scene.expect("db", "True", "db.v1.1.0")

    scene.edit("db", version="1.0.0", upgradeConstraintPolicy="Ignore")
    eventually(lambda: scene.asked_for("db"), "1.0.0")
    assert "SelfCertified" in scene.owned("db")["spec"]["source"]["catalog"].values()
    scene.api.patch(catalog, {"spec": {"availabilityMode": "Unavailable"}})
    scene.expect("db", "Unknown", "none is serving", "Resolved")
    assert scene.work()["errors"] == 0


@on(("operators",))
def test_installers_that_come_later_and_one_that_refuses(scene):
    running = scene.start()
    scene.create("db")
    scene.expect("db", "False/InstallationFailed", "serves no ClusterExtension or BundleDeployment")
    scene.stage.serve("operators", "both-versions")
    scene.expect("db", "Unknown")
    running.stop()

    # Both versions serve the object, and it stays with the one that wrote it.
    scene.api.delete(scene.operator("db"))
    scene.api.delete(scene.owned("db"))
    operator = convert(scene.create("db", version="1.0.0"), Operator)
    state = InstallState(BundleDeploymentV1alpha1(), None, InstallRecord())
    record = ask_for(operator, state, Bundle("db.v1.0.0", "1.0.0", image("db", "1.0.0")), "x")
    body = manifest(operator, state, record, "")
    scene.api.call("PATCH", f"{path_of(body)}?fieldManager=reconciler", body, APPLY_PATCH)
    scene.publish(DB, package("web", "1.0.0"), package("banned", "1.0.0"))
    crd = stub(
        "apiextensions.k8s.io/v1", "CustomResourceDefinition", "bundledeployments.core.rukpak.io"
    )
    versions = scene.stage.find(crd)["spec"]["versions"]
    rule = {"rule": "self.metadata.name != 'banned'", "message": "not in this cluster"}
    versions[1]["schema"]["openAPIV3Schema"]["x-kubernetes-validations"] = [rule]
    scene.api.patch(crd, {"spec": {"versions": versions}})
    scene.start("--installer", "bundledeployment")
    scene.create("banned")
    scene.create("web")
    scene.answer("db", "1.0.0")
    scene.expect("db", "True")
    scene.expect("web", "Unknown", "take up")
    assert set(scene.owned("db")["spec"]) == {"provisionerClassName", "template"}
    assert set(scene.owned("web")["spec"]) == {"provisionerClassName", "source", "installNamespace"}
    assert "clusterextensions" not in scene.running.http("/readyz")[1]

    scene.expect("banned", "False/InstallationFailed", "not in this cluster")
    eventually(lambda: scene.running.metric("controller_runtime_reconcile_errors_total"))
    del versions[1]["schema"]["openAPIV3Schema"]["x-kubernetes-validations"]
    scene.api.patch(crd, {"spec": {"versions": versions}})
    scene.expect("banned", "Unknown")
