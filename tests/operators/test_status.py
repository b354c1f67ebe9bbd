from datetime import timedelta

import pytest

from reconciler.operators import status
from reconciler.operators.catalogs.model import Bundle
from reconciler.operators.installers.apis import INSTALLERS, InstallRequest
from reconciler.operators.installers.state import (
    InstallRecord,
    InstallState,
    RecordedRequest,
    assess,
)
from reconciler.operators.model import Operator, OperatorSpec, Owned
from reconciler.operators.resolution.resolve import Choice, Unresolved
from reconciler.util.decoding import convert
from tests.support.objects import T0
from tests.support.planting import FORMS, leaks

EXTENSION, V1ALPHA2, V1ALPHA1 = INSTALLERS
OLD, NEW = Bundle("db.v1.0.0", "1.0.0", "db:1"), Bundle("db.v2.0.0", "2.0.0", "db:2")
NOTHING = InstallState(V1ALPHA1, None, InstallRecord())
INSTALLED = {
    "metadata": {},
    "spec": V1ALPHA1.spec(InstallRequest(OperatorSpec("db"), OLD, "")),
    "status": {"conditions": [{"type": "Installed", "status": "True"}]},
}
AT_OLD = InstallState(V1ALPHA1, convert(INSTALLED, Owned), InstallRecord(RecordedRequest(OLD), OLD))
LOADING = status.Undecided("loading", loading=True)


def operator():
    return convert(
        {"metadata": {"uid": "u", "generation": 1}, "spec": {"packageName": "db"}}, Operator
    )


def compose(item, choice, minute=0, state=NOTHING):
    resolution = status.conclude(item.spec, choice, None, None)
    return status.compose(item, resolution, state, None, T0 + timedelta(minutes=minute))


def test_the_transition_time_moves_only_with_the_status():
    item, minutes = operator(), []
    for minute, choice in enumerate(
        [Unresolved("one"), Unresolved("two"), Choice(NEW), Choice(OLD)]
    ):
        item.status = compose(item, choice, minute)
        minutes.append(item.status.conditions[0].last_transition_time.minute)
    assert minutes == [0, 0, 2, 2]


@pytest.mark.parametrize("form", FORMS)
def test_no_secret_of_a_catalog_reaches_the_status(form):
    assert not leaks(compose(operator(), Unresolved(f"the catalog says {form}")))
    assert not leaks(compose(operator(), Choice(Bundle("db.v1.0.0", "1.0.0", form))))


def test_a_long_message_is_cut_between_characters():
    messages = {c.message for c in compose(operator(), Unresolved("x" + "é" * 20000)).conditions}
    assert messages == {"x" + "é" * 16383}


@pytest.mark.parametrize("choice", [Unresolved("no"), Choice(NEW)])
def test_what_was_said_stands_while_a_catalog_loads(choice):
    item = operator()
    item.status = compose(item, choice)
    assert compose(item, LOADING, 1) == item.status
    assert compose(item, status.Undecided("none", loading=False), 1) != item.status


@pytest.mark.parametrize(
    ("generation", "choice", "state", "expected"),
    [
        pytest.param(1, LOADING, AT_OLD, "True", id="nothing has changed"),
        pytest.param(1, LOADING, NOTHING, "Unknown", id="the object is gone"),
        pytest.param(2, LOADING, AT_OLD, "Unknown", id="the spec is new"),
        pytest.param(2, status.Undecided("none", False), AT_OLD, "True", id="no catalog comes"),
        pytest.param(1, Choice(NEW), AT_OLD, "Unknown", id="the next step is not applied"),
    ],
)
def test_whether_ready_stays_true(generation, choice, state, expected):
    item = operator()
    item.status = compose(item, Choice(OLD), state=AT_OLD)
    item.metadata.generation = generation
    for _ in range(2):
        item.status = compose(item, choice, state=state)
        assert item.current("Ready").status == expected


@pytest.mark.parametrize(
    ("version", "expected"),
    [("", ("True", "UpgradeWaiting")), ("2.0.0", ("False", "ResolutionFailed"))],
)
def test_a_waiting_upgrade_fails_only_if_the_spec_rules_out_what_is_installed(version, expected):
    resolution = status.conclude(
        OperatorSpec("db", version=version), Choice(NEW), OLD, "it needs more"
    )
    assert resolution.resolved[:2] == expected
    assert "it needs more" in resolution.resolved.message
    assert resolution.bundle != NEW


@pytest.mark.parametrize(
    ("media_type", "provisioner"),
    [("", "registry"), ("registry+v1", "registry"), ("plain+v0", "plain")],
)
def test_the_format_names_the_provisioner(media_type, provisioner):
    request = InstallRequest(
        OperatorSpec("db"), Bundle("db.v1", "1.0.0", "db:1", media_type), "default"
    )
    for spec in (V1ALPHA1.spec(request)["template"]["spec"], V1ALPHA2.spec(request)):
        assert spec["provisionerClassName"] == f"core-rukpak-io-{provisioner}"


@pytest.mark.parametrize("noted", ["", "{", '{"bundle": {"name": "x", "version": "y"}}'])
def test_an_adopted_object_is_recognised_by_its_image_whatever_its_annotations(noted):
    annotations = {"reconciler/adopt": "true", "reconciler/requested-bundle": noted}
    owned = INSTALLED | {"metadata": {"annotations": annotations}}
    assert (
        assess(
            operator(), V1ALPHA1, convert(owned, Owned), InstallRecord(), [NEW, OLD]
        ).record.installed
        == OLD
    )
    owned["metadata"]["ownerReferences"] = [{"uid": "other", "controller": True}]
    assert (
        assess(operator(), V1ALPHA1, convert(owned, Owned), InstallRecord(), [OLD]).blocker.status
        == "False"
    )
