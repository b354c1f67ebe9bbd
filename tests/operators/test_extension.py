import pytest

from reconciler.operators.catalogs.model import Bundle
from reconciler.operators.installers.extension import judge_extension
from reconciler.operators.installers.ready import Tentative
from reconciler.operators.model import Owned
from reconciler.util.decoding import convert
from tests.operators.olm import REGISTRY, recorded


def judge(name, line, version=None, settled=0, **changes):
    """Judge a recorded state against the bundle of the catalog `main` that its spec asks for."""
    item = recorded(name, line)
    version = version or item["spec"]["source"]["catalog"]["version"]
    for condition in item.get("status", {}).get("conditions", ()):
        condition |= changes.get(condition["type"], {})
    tag = version.replace("+", "-")
    bundle = Bundle(f"{name}.v{tag}", version, f"{REGISTRY}/bundles/{name}:v{tag}")
    report = judge_extension(convert(item, Owned), bundle, settled)
    if isinstance(report, Tentative):
        return f"{report.meanwhile.status}, {report.lasting.status} after {report.seconds:g} s"
    return report.status


@pytest.mark.parametrize(
    ("name", "line", "expected"),
    [
        ("rebuild-appears", 6, "Unknown"),
        ("rebuild-appears", 8, "True"),
        ("rebuild-appears", 13, "True"),
        ("rebuild-appears", 19, "Unknown"),
        ("other-catalogs-bundle", 11, "Unknown, False after 30 s"),
        ("two-catalogs", 11, "True, False after 10 s"),
        ("two-catalogs", 15, "False"),
        ("rights-revoked", 8, "True, False after 10 s"),
        ("catalog-update", 16, "True, False after 30 s"),
        ("catalog-update", 24, "True, False after 10 s"),
        ("catalog-deleted", 12, "True, False after 10 s"),
        ("catalog-deleted", 14, "True"),
        ("catalog-deleted", 19, "True, False after 30 s"),
        ("edited-channel", 13, "False"),
        ("discovery", 16, "True"),
        ("account-missing", 9, "False"),
        ("experimental-own-namespace", 5, "False"),
        ("experimental-release", 7, "True"),
        ("experimental-rollback", 14, "Unknown, False after 30 s"),
        ("experimental-rollback", 16, "Unknown"),
        ("experimental-rollback", 17, "Unknown, False after 30 s"),
        ("experimental-rollback", 21, "False"),
        ("experimental-upgrade", 8, "Unknown"),
        ("experimental-upgrade", 17, "Unknown"),
        ("experimental-upgrade", 25, "True"),
        ("experimental-upgrade", 28, "False"),
    ],
)
def test_a_recorded_state(name, line, expected):
    assert judge(name, line) == expected


@pytest.mark.parametrize("line", [17, 18])
def test_the_old_bundle_is_not_ready_while_another_rolls_out_over_it(line):
    assert judge("experimental-upgrade", line, "1.0.0") == "Unknown"


@pytest.mark.parametrize("reason", ["Blocked", "ProgressDeadlineExceeded", "NotInventedYet"])
@pytest.mark.parametrize("version", ["1.0.0", "1.1.0"])
def test_any_progressing_false_is_a_failure(reason, version):
    stopped = {"status": "False", "reason": reason}
    assert judge("rights-revoked", 5, version, Progressing=stopped) == "False"


def test_an_upgrade_waits_out_the_catalog_change_that_caused_it():
    assert judge("catalog-update", 16, "1.2.0") == "Unknown, False after 30 s"


def test_an_older_rebuild_is_followed_only_once_olm_has_stayed_on_it():
    assert judge("rebuild-appears", 13, "1.0.0+2") == "Unknown, True after 30 s"


def test_a_settled_generation_counts_only_for_the_very_next():
    assert judge("edited-channel", 8) == "Unknown"
    assert judge("edited-channel", 8, settled=1) == "True"
    assert judge("edited", 9, settled=1) == "Unknown"
