"""A ClusterExtension's and an Operator's phase and cause, from what OLM and we really wrote."""

import pytest

from reconciler.kinds.extension import EXTENSION, OPERATOR
from reconciler.sandbox.replay import load_recording
from tests.operators.olm import recording
from tests.support.objects import at, condition, stamp
from tests.support.playback import Player, explain

# Each recording's causes in order, and its last extension's phase and version. Model-labelled.
ENDINGS = {
    "first-install": ([], "Installed", "2.0.0"),
    "upgrade-steps": ([], "Installed", "2.0.0"),
    "catalog-deleted": ([], "Installed", "1.1.0"),
    "account-flag-wrong": (["ServiceAccountNotFound"], "Installed", "2.0.0"),
    "bad-image": (["BundlePullFailed"], "Installed", "1.0.0"),
    "catalog-update": (["BundleNotFound"], "Degraded", "1.2.0"),
    "own-namespace": (["UnsupportedBundle"], "Failed", None),
    "requires": (["UnsupportedBundle"], "Failed", None),
    "rights-revoked": (["Forbidden"], "Installed", "1.0.0"),
    "same-package": (["AlreadyExists"], "Failed", None),
    "two-catalogs": (["AmbiguousCatalogs"], "Installed", "1.2.0"),
    "upgrade-crd-unsafe": (["UnsafeCRDUpgrade"], "Degraded", "1.0.0"),
    "extension-deleted": ([], "Installed", "1.1.0"),
    "experimental-own-namespace": (["InvalidConfiguration"], "Failed", None),
    "experimental-release": (["Retrying"], "Installed", "1.0.0+2"),
    "experimental-upgrade": (["Retrying", "ProbeFailure"], "Degraded", "1.2.0"),
}


@pytest.mark.parametrize("name", ENDINGS)
def test_a_recording(name):
    items = explain(recording(name))
    causes = [step["cause"] for item in items for step in item["transitions"] if step["cause"]]
    assert (causes, items[-1]["phase"], items[-1]["installed_version"]) == ENDINGS[name]


def test_extensions_that_people_made():
    healthy, broken = explain(load_recording("extension/direct"))
    assert (healthy["phase"], healthy["cause"]) == ("Installed", None)
    assert healthy["image"].endswith("/bundles/direct:v1.0.0")
    assert (broken["phase"], broken["cause"]) == ("Failed", "BundleNotFound")
    assert broken["message"] == 'no bundles found for package "bad-image-2"'


def test_an_upgrade_that_changes_no_phase_is_in_the_history():
    [item] = explain(recording("rebuild-appears"))
    assert [step["phase"] for step in item["transitions"][1:3]] == ["Installed"] * 2
    assert item["transitions"][1]["message"] != item["transitions"][2]["message"]


def extension(*conditions, version="1.0.0", asked="", generation=1, **meta):
    status = {"conditions": [each | {"observedGeneration": 1} for each in conditions]}
    if version:
        status["install"] = {"bundle": {"name": f"p.v{version}", "version": version}}
        status["conditions"].append(condition("Installed") | {"observedGeneration": 1})
    meta |= {"name": "p", "uid": "p", "generation": generation, "creationTimestamp": stamp(0)}
    spec = {"source": {"catalog": {"packageName": "p", "version": asked}}}
    return {"kind": "ClusterExtension", "metadata": meta, "spec": spec, "status": status}


def progressing(reason, message="", status="True"):
    return condition("Progressing", status, reason, 0, message)


HEALTHY = extension(progressing("Succeeded"))
RETRY = progressing("Retrying", "no bundles found")
# What a healthy extension turns into, and its phase and cause at once, after 30 s and when stuck.
CHANGES = {
    "a retry": (extension(RETRY), "Installed", "Degraded BundleNotFound", None),
    "a failed upgrade": (extension(RETRY, asked="1.1.0"), "Degraded BundleNotFound", None, None),
    "a catalog is away": (
        extension(progressing("Retrying", "error walking catalogs"), asked="1.1.0"),
        *("Installed", "Degraded CatalogUnavailable", None),
    ),
    "an unknown failure": (
        extension(progressing("Retrying", "new words"), version=""),
        *("Failed Retrying", None, None),
    ),
    "OLM is down": (extension(generation=2), "Updating", None, "Updating NotObserved"),
    "a slow rollout": (
        extension(progressing("RollingOut")),
        "Updating",
        None,
        "Updating RollingOut",
    ),
    "a finalizer": (
        extension(deletionTimestamp=stamp(9000)),
        *("Deleting", None, "Deleting StuckTerminating"),
    ),
}


def verdict(player):
    return f"{player.row.phase} {player.row.cause or ''}".strip(), player.row.stuck


@pytest.mark.parametrize(("item", "first", "soon", "last"), CHANGES.values(), ids=CHANGES)
def test_a_trouble_is_timed_from_when_it_was_seen_to_begin(item, first, soon, last):
    player = Player(EXTENSION).see(HEALTHY).see(item, seconds=9000)
    assert verdict(player) == (first, False)
    player.advance(at(9030))
    assert verdict(player) == verdict(player.restart(9599)) == (soon or first, False)
    player.advance(at(9600))
    assert verdict(player) == (last or soon or first, True)


def test_it_is_stuck_at_once_when_olm_has_given_up():
    blocked = extension(progressing("Blocked", "no bundles found", "False"))
    assert verdict(Player(EXTENSION).see(HEALTHY).see(blocked)) == ("Degraded Blocked", True)


def test_a_first_sight_dates_a_retry_by_the_last_write_of_the_status():
    writes = [{"subresource": "status", "time": stamp(8900)}, {"time": stamp(8990)}]
    row = Player(EXTENSION).see(extension(RETRY, managedFields=writes), seconds=9000).row
    assert (row.details.cause_since, row.stuck) == (at(8900), False)


def operator(*conditions, version=""):
    meta = {"name": "p", "uid": "p", "generation": 1, "creationTimestamp": stamp(0)}
    status = {"conditions": list(conditions), "installedBundleVersion": version}
    return {"kind": "Operator", "metadata": meta, "status": status}


WAITING = condition("Resolved", "True", "UpgradeWaiting", 0, "the upgrade waits")
UNDECIDED = condition("Resolved", "Unknown", "ResolutionUnknown", 0, "waiting for catalog main")
REFUSED = condition("Ready", "False", "InstallationFailed", 0, "forbidden")


@pytest.mark.parametrize(
    ("item", "expected", "words"),
    [
        (operator(), "Installing NotObserved", "operator controller"),
        (operator(REFUSED), "Failed InstallationFailed", "forbidden"),
        (operator(REFUSED, version="1.0.0"), "Degraded InstallationFailed", "forbidden"),
        (operator(condition("Ready"), WAITING, version="1.0.0"), "Installed", "upgrade waits"),
        (
            operator(condition("Ready", "Unknown"), UNDECIDED),
            "Installing ResolutionUnknown",
            "main",
        ),
    ],
)
def test_an_operator(item, expected, words):
    player = Player(OPERATOR).see(item, seconds=600)
    assert verdict(player) == (expected, expected != "Installed") and words in player.row.message
