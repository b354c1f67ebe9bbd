"""The recordings in which the first release went wrong, with what should have happened."""

import pytest

from tests.operators.catalogs import chain, package
from tests.operators.olm import REGISTRY, recorded
from tests.operators.scene import OLM, stub
from tests.support.waiting import eventually

VERSIONS = ("1.0.0", "1.1.0", "1.2.0", "2.0.0")


def begin(olm, name, line, **spec):
    """Install 1.0.0 from a catalog with the usual versions, up to a line of the recording."""
    olm.unpack("main", package(name, *VERSIONS))
    olm.start()
    olm.create(name, version="1.0.0", **spec)
    olm.report(name, line)
    olm.expect(name, "True")


def test_a_rebuild_in_the_channel_is_followed_and_upgrades_go_on(olm):
    name = "rebuild-appears"
    olm.unpack("main", package(name, "1.0.0"))
    olm.start()
    olm.create(name, channel="stable")
    olm.report(name, 8)
    olm.expect(name, "True")
    assert olm.request(name) == ("1.0.0", "main", "stable")

    # OLM sees the new catalog before we do.
    olm.report(name, 13)
    status = olm.expect(name, "True", "rebuild-appears.v1.0.0-1 is installed")
    assert status["installedBundleVersion"] == "1.0.0+1"
    assert status["installedBundleResource"] == f"{REGISTRY}/bundles/{name}:v1.0.0-1"
    olm.unpack("main", package(name, "1.0.0", "1.0.0+1", "1.1.0"))
    olm.report(name, 21)
    olm.expect(name, "True", "v1.1.0 is installed")
    assert "False" not in olm.transitions(name)


def test_an_operator_that_another_channels_rebuild_froze_is_freed(olm):
    name = "rebuild-appears"
    rebuilt = chain("1.0.0", "1.0.0+1")
    olm.unpack("main", package(name, stable=chain("1.0.0"), candidate=rebuilt))
    olm.restore(name, 15)
    olm.start()
    eventually(lambda: olm.request(name), ("1.0.0+1", "main", "candidate"))
    assert olm.expect(name, "True", "v1.0.0-1 is installed")["installedBundleVersion"] == "1.0.0+1"
    stable = {"1.0.0": {}, "1.1.0": {"skipRange": "<1.1.0"}}
    olm.unpack("main", package(name, stable=stable, candidate=rebuilt))
    eventually(lambda: olm.request(name), ("1.1.0", "main", "stable"))


def test_another_catalogs_bundle_is_not_asked_for_and_never_counts(olm):
    name = "other-catalogs-bundle"
    olm.unpack("main", package(name, "1.0.0"))
    olm.unpack("community", package(name, alpha=chain("1.0.0")), priority=10)
    olm.start()
    olm.create(name, channel="stable", version="1.0.0")
    eventually(lambda: olm.request(name), ("1.0.0", "main", "stable"))
    olm.report(name, 11)
    status = olm.expect(name, "Unknown", "is being installed")
    assert status["installedBundleResource"] == f"{REGISTRY}/community/{name}:v1.0.0"
    assert status["resolvedBundleResource"] == f"{REGISTRY}/bundles/{name}:v1.0.0"
    assert "True" not in olm.transitions(name)


def test_two_catalogs_with_the_package_leave_olm_no_choice(olm):
    name = "two-catalogs"
    begin(olm, name, 5)
    olm.unpack("mirror", package(name, *VERSIONS, deprecated=["1.2.0"]))
    olm.edit(name, version="1.1.0")
    eventually(lambda: olm.request(name), ("1.1.0", "main", "stable"))
    olm.api.patch(stub(OLM, "ClusterCatalog", "mirror"), {"spec": {"priority": 10}})
    eventually(lambda: olm.request(name), ("1.1.0", "mirror", "stable"))
    olm.report(name, 21)
    olm.expect(name, "True")
    olm.edit(name, version="1.2.0")
    olm.report(name, 30)
    assert olm.request(name) == ("1.2.0", "mirror", "stable")
    status = olm.expect(name, "Unknown", "is being installed")
    assert status["installedBundleResource"] == f"{REGISTRY}/bundles/{name}:v1.2.0"


def test_a_retry_is_reported_once_it_has_lasted_and_a_restart_keeps_that(olm):
    name = "rights-revoked"
    begin(olm, name, 5, installNamespace=name)
    before = olm.work()
    olm.report(name, 8)
    eventually(lambda: olm.work()["reconciles"] > before["reconciles"])
    assert olm.work()["writes"] == before["writes"]
    olm.expect(name, "False/InstallationFailed", 'deployments.apps "rights-revoked" is forbidden')
    olm.running.stop()
    olm.start()
    eventually(lambda: olm.running.metric("reconciler_operator_resolutions_total"))
    assert olm.work()["writes"] == 0
    olm.report(name, 9)
    olm.expect(name, "True")


def test_a_catalog_change_does_not_make_ready_flap_but_a_lost_package_shows(olm):
    name = "catalog-update"
    olm.unpack("main", package(name, "1.0.0", "1.1.0"))
    olm.start()
    olm.create(name)
    olm.report(name, 12)
    olm.expect(name, "True")
    before = olm.work()
    olm.report(name, 16)
    eventually(lambda: olm.work()["reconciles"] > before["reconciles"])
    olm.unpack("main", package(name, "1.0.0", "1.1.0", "1.2.0"))
    olm.report(name, 19)
    olm.expect(name, "True", "v1.2.0")
    eventually(lambda: olm.transitions(name), ["Unknown", "True", "Unknown", "True"])
    olm.unpack("main", package("other", "1.0.0"))
    olm.report(name, 24)
    olm.expect(name, "False/InstallationFailed", "no bundles found for package")


def test_a_mistyped_account_names_the_flag_and_then_the_object_to_delete(olm):
    name = "account-flag-wrong"
    olm.unpack("main", package(name, *VERSIONS))
    olm.start(account="instaler")
    olm.create(name)
    olm.report(name, 6)
    olm.expect(name, "False", "create that account, or correct --install-service-account")
    olm.running.stop()
    olm.start()
    olm.expect(
        name, "False", f"delete ClusterExtension {name} to have it made again with installer"
    )
    olm.api.delete(olm.owned(name))
    olm.report(name, 14)
    olm.expect(name, "True")
    assert olm.owned(name)["spec"]["serviceAccount"] == {"name": "installer"}


def test_a_missing_account_names_the_flag(olm):
    name = "clusterextensions.olm.operatorframework.io"
    crd = olm.stage.find(stub("apiextensions.k8s.io/v1", "CustomResourceDefinition", name))
    versions = crd["spec"]["versions"]
    versions[0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["required"] = ["serviceAccount"]
    olm.api.patch(crd, {"spec": {"versions": versions}})
    try:
        olm.unpack("main", package("discovery", "2.0.0"))
        olm.start(account="")
        olm.create("discovery")
        olm.expect("discovery", "False", "name one with --install-service-account")
    finally:
        olm.stage.serve()


@pytest.mark.parametrize(("name", "line"), [("edited", 11), ("edited-while-down", 12)])
def test_an_edit_that_olm_acted_on_first_is_named(olm, name, line):
    begin(olm, name, 5)
    olm.api.patch(olm.owned(name), {"spec": {"source": {"catalog": {"version": "1.1.0"}}}})
    olm.report(name, line)
    status = olm.expect(name, "False", "ClusterExtension is edited and OLM acts before")
    assert "set spec.version to 1.1.0" in status["conditions"][1]["message"]
    olm.edit(name, version="1.1.0")
    eventually(lambda: olm.request(name), ("1.1.0", "main", "stable"))


def test_an_edited_channel_or_selector_is_put_back(olm):
    name = "edited-channel"
    begin(olm, name, 5)
    spec = olm.owned(name)["spec"]
    for edit in ({"channels": ["nope"]}, {"selector": {"matchLabels": {"team": "a"}}}):
        olm.api.patch(olm.owned(name), {"spec": {"source": {"catalog": edit}}})
        eventually(lambda: olm.owned(name)["spec"], spec)


def test_a_catalog_file_is_said_not_to_count(olm):
    olm.publish(package("file-catalog", "1.0.0"))
    olm.unpack("main", package("other", "1.0.0"))
    olm.start("--catalog", olm.catalog)
    olm.create("file-catalog")
    words = f"--catalog {olm.catalog} has it, but OLM installs only from ClusterCatalogs"
    olm.expect("file-catalog", "False/ResolutionFailed", words)


def test_a_name_that_another_package_holds_is_never_adopted(olm):
    name = "name-taken-other"
    olm.unpack("main", package(name, *VERSIONS))
    olm.create_directly(recorded(name, 3))
    olm.report(name, 3)
    olm.start()
    olm.create(name, version="1.0.0")
    olm.expect(name, "True", kind="Resolved")
    status = olm.expect(name, "False", "installs another package, direct")
    assert "adopt" not in status["conditions"][1]["message"]
    annotated = olm.api.patch(
        olm.owned(name), {"metadata": {"annotations": {"reconciler/adopt": "true"}}}
    )
    olm.api.set_status(olm.operator(name), {"installedBundleVersion": "1.0.0"})

    def untimed(status):
        """The conditions that we have just wiped come back with a new time."""
        conditions = [each | {"lastTransitionTime": None} for each in status.get("conditions", ())]
        return status | {"conditions": conditions}

    eventually(lambda: untimed(olm.operator(name)["status"]), untimed(status))
    assert (olm.owned(name), olm.work()["errors"]) == (annotated, 0)


def test_pinning_back_during_a_rollout_is_not_ready(olm):
    name = "experimental-rollback"
    begin(olm, name, 8)
    olm.edit(name, version="1.1.0")
    olm.report(name, 17)
    olm.expect(name, "Unknown", "Revision 1.1.0 is rolling out. Object Deployment")
    olm.edit(name, version="1.0.0")
    olm.report(name, 21)
    olm.expect(name, "False", "Revision 1.1.0 is rolling out. Object Deployment")


def test_the_experimental_runtimes_other_reports_reach_the_operator(olm):
    cases = [
        ("experimental-upgrade", "1.2.0", 28, "False", '.status.condition["Available"] is False'),
        ("experimental-own-namespace", "1.0.0", 5, "False", "is missing; set spec.config on"),
        ("experimental-release", "1.0.0+2", 7, "True", "v1.0.0-2 is installed"),
    ]
    olm.unpack("main", *(package(name, version) for name, version, *_ in cases))
    olm.start()
    for name, _, line, ready, words in cases:
        olm.create(name)
        olm.report(name, line)
        status = olm.expect(name, ready, words)
    assert status["installedBundleVersion"] == "1.0.0+2"
