import pytest

from reconciler.operators.model import OperatorSpec
from reconciler.operators.resolution.peers import Claim, obstacles
from reconciler.operators.resolution.resolve import resolve
from reconciler.operators.status import conclude
from reconciler.util.times import LONG_AGO
from tests.operators.catalogs import gvk, package, source_of

DB = {"package": {"packageName": "db", "versionRange": ">=1.0.0"}}
NEWER_DB = {"package": {"packageName": "db", "versionRange": ">=2.0.0"}}
QUEUE, TABLE = {"gvk": gvk("Queue")["value"]}, {"gvk": gvk("Table")["value"]}
CEL = {"cel": {"rule": 'properties.exists(p, p.type == "certified")'}}


def resolved(constraint, installed=None):
    """Return Resolved for app 2.0.0, beside db 1.0.0, which provides the API Table."""
    properties = {"2.0.0": [{"type": "olm.constraint", "value": constraint}]}
    source = source_of(
        package("app", "1.0.0", "2.0.0", properties=properties),
        package("db", "1.0.0", properties={"1.0.0": [gvk("Table")]}),
    )
    packages, spec = source.catalog.packages, OperatorSpec("app")
    db, held = packages["db"].bundles["db.v1.0.0"], packages["app"].bundles.get(f"app.v{installed}")
    choice = resolve(spec, [source], held)
    claims = [
        Claim("app", "app", LONG_AGO, held, held is not None, choice.bundle),
        Claim("db", "db", LONG_AGO, db, True, db),
    ]
    return conclude(spec, choice, held, obstacles(claims, ()).get("app")).resolved


def all_of(*constraints):
    return {"all": {"constraints": list(constraints)}}


@pytest.mark.parametrize("constraint", [DB, TABLE, all_of(DB, all_of(TABLE))])
def test_a_constraint_that_is_met(constraint):
    assert resolved(constraint)[:2] == ("True", "Success")


@pytest.mark.parametrize(
    ("constraint", "words"),
    [
        (NEWER_DB, "Operator db is at 1.0.0"),
        (all_of(DB, QUEUE) | {"failureMessage": "needs a queue"}, "says: needs a queue"),
        (CEL | {"failureMessage": "must be certified"}, "its message is: must be certified"),
        (all_of(DB, CEL), "`cel` rules are not supported"),
        ({"any": {"constraints": [DB]}}, "`any` rules are not supported"),
        ({"not": {"constraints": [QUEUE]}}, "`not` rules are not supported"),
        ({"package": {"packageName": "db", "versionRange": "new"}}, "`package` rule is malformed"),
        ({"all": []}, "`all` rule is malformed"),
        ("text", "it has no rule"),
        (None, "it has no rule"),
    ],
)
def test_any_other_constraint_holds_the_bundle_back(constraint, words):
    first, upgrade = resolved(constraint), resolved(constraint, "1.0.0")
    assert (first.reason, upgrade.reason) == ("ResolutionFailed", "UpgradeWaiting")
    assert words in first.message
    assert words in upgrade.message


def test_an_installed_bundle_stays_and_its_constraint_is_named():
    status, _, message = resolved(CEL, "2.0.0")
    assert (status, "olm.constraint that can't be checked" in message) == ("True", True)
