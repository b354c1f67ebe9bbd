"""The recordings in which the first release did the right thing, and the objects that it wrote."""

import pytest

from tests.operators.catalogs import chain, package
from tests.operators.olm import recording
from tests.operators.scene import OLM, stub
from tests.support.waiting import eventually

USUAL = {"stable": chain("1.0.0", "1.1.0", "1.2.0", "2.0.0")}
SINGLE = {"stable": chain("1.0.0")}
SKIPPING = {"stable": USUAL["stable"] | {"1.2.0": {"skipRange": ">=1.0.0 <1.2.0"}}}
PASSES = {
    **dict.fromkeys(
        [
            "first-install",
            "upgrade-steps",
            "pin-and-range",
            "rights-missing",
            "account-missing",
            "orphan",
            "name-taken",
            "upgrade-pull-fails",
            "upgrade-crd-unsafe",
            "restart-mid-upgrade",
            "extension-deleted",
            "adopt-range",
            "same-package",
        ],
        USUAL,
    ),
    **dict.fromkeys(["bad-image", "requires", "own-namespace"], SINGLE),
    "skips": SKIPPING,
    "rebuild": {"stable": chain("0.9.0", "1.0.0", "1.0.0+0.1700000000.p", "1.1.0")},
    "deprecated": {"stable": chain("1.0.0", "1.1.0"), "deprecated": ["1.1.0"]},
}


def summary(operator):
    status = operator.get("status", {})
    current = [
        (each["type"], each["status"], each["reason"])
        for each in status.get("conditions", ())
        if each["observedGeneration"] == operator["metadata"]["generation"]
    ]
    return current, {key: value for key, value in status.items() if key != "conditions"}


def outside_change(olm, event, before):
    """Return a function that repeats an event, unless it was the controller's own doing."""
    item = event["object"]
    metadata, name = item["metadata"], item["metadata"]["name"]
    if item["kind"] == "Operator":
        if not before:
            return lambda: olm.create(name, **item["spec"])
        if item["spec"] != before["spec"]:
            return lambda: olm.edit(name, **dict.fromkeys(before["spec"]) | item["spec"])
    elif event["type"] == "DELETED":
        return lambda: olm.api.delete(item)
    elif not before:
        if "ownerReferences" not in metadata:
            adopt = {"metadata": {"annotations": metadata.get("annotations")}}
            return lambda: (olm.create_directly(item), olm.api.patch(item, adopt))
    elif item.get("status") != before.get("status"):
        version = item["spec"]["source"]["catalog"]["version"]
        return lambda: (
            eventually(lambda: olm.asked_for(name), version),
            olm.set_recorded_status(item),
        )
    elif "annotations" in metadata and "annotations" not in before["metadata"]:
        return lambda: olm.api.patch(item, {"metadata": {"annotations": metadata["annotations"]}})
    return None


def replay(olm, name):
    """Before each outside change, and at the end, the Operator must be as it was recorded."""
    latest, operator = {}, None

    def compare():
        if operator and summary(operator)[0] and summary(operator)[0][-1][1] != "Unknown":
            eventually(
                lambda: summary(olm.operator(operator["metadata"]["name"])), summary(operator)
            )

    for event in recording(name):
        item = event["object"]
        uid = item["metadata"]["uid"]
        if item["kind"] != "ClusterCatalog" and (
            change := outside_change(olm, event, latest.get(uid))
        ):
            compare()
            change()
            operator = None
        latest[uid] = item
        if item["kind"] == "Operator":
            operator = item
    assert summary(operator)[0][-1][1] != "Unknown"
    compare()


@pytest.mark.parametrize("name", PASSES)
def test_a_recorded_pass(olm, name):
    olm.unpack("main", package(name, **PASSES[name]))
    with olm.stage.granting(OLM, "clusterextensions", "delete"):
        olm.start()
        replay(olm, name)
    if name == "same-package":
        olm.expect(name, "False", "has this package too; to adopt it")


def test_an_extension_deleted_while_we_were_down_comes_back_at_its_version(olm):
    name = "deleted-while-down"
    olm.unpack("main", package(name, **USUAL))
    olm.restore(name, 7)
    olm.api.delete(olm.owned(name))
    olm.start()
    olm.report(name, 14)
    olm.expect(name, "True", "v1.1.0 is installed")
    assert olm.request(name) == ("1.1.0", "main", "stable")


def test_ready_stays_true_while_the_only_catalog_goes_and_comes_back(olm):
    name, catalog = "catalog-deleted", stub(OLM, "ClusterCatalog", "main")
    olm.unpack("main", package(name, **USUAL))
    olm.restore(name, 7)
    olm.start()
    eventually(lambda: olm.request(name), ("1.0.0", "main", "stable"))
    olm.api.patch(catalog, {"spec": {"availabilityMode": "Unavailable"}})
    olm.expect(name, "Unknown", "none is serving", "Resolved")
    olm.report(name, 12)
    olm.api.delete(catalog)
    olm.report(name, 14)
    olm.add_catalog("main")
    olm.expect(name, "Unknown", "ClusterCatalog main: it isn't serving yet", "Resolved")
    assert olm.transitions(name) == []
    olm.edit(name, version="1.1.0")
    olm.expect(name, "Unknown", "isn't serving yet")
    olm.unpack("main", package(name, **USUAL))
    olm.report(name, 25)
    olm.expect(name, "True", "v1.1.0 is installed")


def test_an_object_of_the_first_release_is_carried_over_and_stays_ready(olm):
    name = "first-install"
    olm.unpack("main", package(name, **USUAL))
    olm.restore(name, len(recording(name)))
    operator, extension = olm.operator(name), olm.owned(name)
    olm.start()
    eventually(lambda: olm.request(name), ("2.0.0", "main", "stable"))
    assert olm.work()["writes"] == 1
    assert olm.owned(name)["metadata"]["uid"] == extension["metadata"]["uid"]
    assert olm.poke(olm.owned(name)) == {"reconciles": 1}
    olm.set_recorded_status(extension)
    assert olm.poke(olm.owned(name)) == {"reconciles": 1}
    assert olm.operator(name) == operator


def test_a_channel_name_that_the_crd_refuses_is_left_out(olm):
    olm.unpack("main", package("db", Stable_V1=chain("1.0.0")))
    olm.start()
    olm.create("db")
    eventually(lambda: olm.request("db"), ("1.0.0", "main"))
    olm.expect("db", "Unknown")
    assert olm.poke(olm.owned("db")) == {"reconciles": 1}


def test_a_better_catalog_is_waited_for_while_it_unpacks(olm):
    olm.unpack("main", package("db", "2.0.0"), package("web", "1.0.0"))
    olm.add_catalog("best", priority=100)
    olm.add_catalog("least", priority=-1)
    olm.start()
    olm.create("db")
    olm.create("web")
    olm.expect("db", "Unknown", "waiting for ClusterCatalog best")
    assert olm.owned("db") is None
    olm.unpack("best", package("db", "1.0.0"))
    eventually(lambda: olm.request("db"), ("1.0.0", "best", "stable"))
    eventually(lambda: olm.request("web"), ("1.0.0", "main", "stable"))


def test_a_better_catalog_that_is_away_after_a_restart_causes_no_upgrade(olm):
    name = "catalogd-down"
    olm.unpack("main", package(name, "1.0.0"), priority=100)
    olm.unpack("lesser", package(name, "1.0.0", "1.1.0"))
    olm.start()
    olm.create(name)
    olm.report(name, 5)
    olm.expect(name, "True")
    extension = olm.owned(name)
    olm.running.stop()
    olm.servers["main"].misbehave = lambda request: request.answer(404, b"")
    olm.start()
    olm.expect(name, "Unknown", "ClusterCatalog main: the server answers HTTP 404", "Resolved")
    olm.expect(name, "True")
    olm.servers["main"].misbehave = None
    olm.expect(name, "True", "of ClusterCatalog main", "Resolved")
    assert (olm.owned(name), olm.transitions(name)) == (extension, [])

    # Turning the catalog off is the way to go on without it.
    olm.api.patch(
        stub(OLM, "ClusterCatalog", "main"), {"spec": {"availabilityMode": "Unavailable"}}
    )
    eventually(lambda: olm.request(name), ("1.1.0", "lesser", "stable"))


def test_an_empty_cluster_catalog_holds_nothing_up(olm):
    olm.unpack("best", priority=100)
    olm.unpack("main", package("db", "1.0.0"))
    olm.start()
    olm.create("db")
    eventually(lambda: olm.request("db"), ("1.0.0", "main", "stable"))
