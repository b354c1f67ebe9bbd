import pytest

from reconciler.operators.catalogs.model import Bundle
from reconciler.operators.installers import ready
from reconciler.operators.installers.apis import INSTALLERS, InstallRequest
from reconciler.operators.model import OperatorSpec, Owned
from reconciler.sandbox.replay import load_recording
from reconciler.util.decoding import convert
from tests.support.endings import recording_names

EXTENSION, V1ALPHA2, V1ALPHA1 = INSTALLERS
BUNDLE = Bundle("db.v2.0.0", "2.0.0", "registry.example.com/db:v2")
REASONS = {
    "Unknown": "InstallationStatusUnknown",
    "False": "InstallationFailed",
    "True": "InstallationSucceeded",
}
# Ready's first letter after each event, and what the last message must hold.
RECORDED = {
    "install-ok": ("UUUUT", "is installed"),
    "unpack-fails": ("UUUUF", "Failed to unpack"),
    "install-fails": ("UUUUF", "required resource not found"),
    "upgrade-ok": ("UUUUTUUT", "is installed"),
    "upgrade-fails": ("UUUUTUUF", "Failed to unpack"),
    "upgrade-apply-fails": ("UUUUTUUF", "error while running post render"),
}


@pytest.mark.parametrize("name", recording_names("bundledeployment"))
def test_every_recorded_state(name):
    states = [convert(line["object"], Owned) for line in load_recording(name)]
    verdicts = [ready.judge_deployment(state, "db") for state in states]
    letters, words = RECORDED[name.rpartition("/")[2]]
    assert "".join(verdict.status[0] for verdict in verdicts) == letters
    assert all(verdict.reason == REASONS[verdict.status] for verdict in verdicts)
    assert words in verdicts[-1].message


def judge(installer, conditions, *, observed=2, asked=BUNDLE, version="2.0.0"):
    """A condition is `Type=Status[/Reason]`. Each is newer than the one before."""
    listed = []
    for second, text in enumerate(conditions.split()):
        kind, status, reason = [*text.replace("/", "=").split("="), "Because"][:3]
        listed.append(
            {
                "type": kind,
                "status": status,
                "reason": reason,
                "message": f"{kind} says so",
                "lastTransitionTime": f"2024-01-01T00:00:0{second}Z",
                "observedGeneration": observed,
            }
        )
    install = {"bundle": {"name": f"db.v{version}", "version": version}}
    owned = {
        "metadata": {"generation": 2},
        "spec": installer.spec(InstallRequest(OperatorSpec("db"), asked, "default")),
        "status": {"conditions": listed, "observedGeneration": observed, "install": install},
    }
    verdict = installer.judge(convert(owned, Owned), BUNDLE)
    assert verdict.reason == REASONS[verdict.status]
    return verdict.message if verdict.status == "False" else verdict.status


@pytest.mark.parametrize(
    ("installer", "conditions", "expected"),
    [
        (V1ALPHA1, "", "Unknown"),
        (V1ALPHA1, "Installed=Unknown", "Unknown"),
        (V1ALPHA1, "Installed=True Healthy=False", "True"),
        (V1ALPHA1, "Installed=True Healthy=False/Unpacking", "True"),
        (V1ALPHA1, "Installed=True HasValidBundle=False/Unpacking", "Unknown"),
        (V1ALPHA1, "HasValidBundle=False Installed=True", "HasValidBundle says so"),
        (V1ALPHA1, "HasValidBundle=True Installed=False", "Installed says so"),
        (V1ALPHA2, "Installed=False Unpacked=False/UnpackPending", "Unknown"),
        (V1ALPHA2, "Unpacked=False Installed=True", "Unpacked says so"),
        (V1ALPHA2, "HasValidBundle=False Installed=True", "True"),
        (V1ALPHA2, "HasValidBundle=False Installed=False", "Installed says so"),
        (V1ALPHA2, "Installed=True HasValidBundle=False", "HasValidBundle says so"),
        (EXTENSION, "", "Unknown"),
        (EXTENSION, "Installed=True Progressing=True/Succeeded Deprecated=False", "True"),
        (EXTENSION, "Installed=False/Absent Progressing=True/RollingOut", "Unknown"),
        (EXTENSION, "Installed=False/Failed", "Installed says so"),
        (EXTENSION, "Installed=False/Failed Progressing=True/Retrying", "Progressing says so"),
        (EXTENSION, "Progressing=False/Blocked", "Progressing says so"),
    ],
)
def test_conditions(installer, conditions, expected):
    assert judge(installer, conditions) == expected


@pytest.mark.parametrize("installer", INSTALLERS)
@pytest.mark.parametrize("conditions", ["Installed=True", "Installed=False/Failed"])
def test_a_status_counts_only_for_the_current_spec_and_our_bundle(installer, conditions):
    assert judge(installer, conditions) != "Unknown"
    assert judge(installer, conditions, observed=1) == "Unknown"
    assert judge(installer, conditions, observed=None) == "Unknown"
    assert judge(installer, conditions, asked=Bundle("db.v1", "1.0.0", "other")) == "Unknown"


def test_an_extension_stays_installed_through_a_failed_upgrade():
    assert judge(EXTENSION, "Installed=True", version="1.0.0") == "Unknown"
    failing = "Installed=True Progressing=True/Retrying"
    assert judge(EXTENSION, failing, version="1.0.0") == "Progressing says so"
