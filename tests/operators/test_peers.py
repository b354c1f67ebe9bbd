from dataclasses import replace
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reconciler.operators.catalogs.model import Api, Bundle, BundleRequirement
from reconciler.operators.catalogs.versions import parse_range, parse_version
from reconciler.operators.resolution.claims import Claims
from reconciler.operators.resolution.peers import Claim, obstacles
from reconciler.util.times import LONG_AGO

QUEUE = Api("example.com", "v1", "Queue")


def bundle(version, *needs, provides=()):
    packages = tuple(
        BundleRequirement(*need.split(" ", 1)) for need in needs if isinstance(need, str)
    )
    apis = tuple(need for need in needs if isinstance(need, Api))
    return Bundle(f"v{version}", f"{version}.0.0", "image", "", provides, packages, apis)


def claim(name, wanted=None, *, has=None, package=None, age=0):
    created = LONG_AGO - timedelta(days=age)
    return Claim(name, package or name, created, has, has is not None, wanted or has)


CASES = {
    "a missing package names the Operator to create": (
        [claim("app", bundle(1, "db >=1.0.0"))],
        {"app": "v1 requires package db >=1.0.0: create an Operator with packageName db"},
    ),
    "resolved will do": ([claim("app", bundle(1, "db >=1.0.0")), claim("db", bundle(1))], {}),
    "out of range": (
        [claim("app", bundle(1, "db >=2.0.0")), claim("db", bundle(1))],
        {"app": "Operator db is at 1.0.0"},
    ),
    "a failure goes down the chain": (
        [claim("app", bundle(1, "db >=1.0.0")), claim("db", bundle(1, "disk >=1.0.0"))],
        {"app": "Operator db is not resolved", "db": "packageName disk"},
    ),
    "two that need each other": (
        [claim("a", bundle(1, "b 1.x")), claim("b", bundle(1, "a 1.x"))],
        {},
    ),
    "an API of another Operator": (
        [claim("app", bundle(1, QUEUE)), claim("mq", bundle(1, provides=(QUEUE,)))],
        {},
    ),
    "an API of nobody": ([claim("app", bundle(1, QUEUE))], {"app": "Queue (example.com/v1)"}),
    "an upgrade out of another's range": (
        [claim("app", has=bundle(1, "db <2.0.0")), claim("db", bundle(2), has=bundle(1))],
        {"db": "v2 would break Operator app, which requires package db <2.0.0"},
    ),
    "an upgrade that drops another's API": (
        [
            claim("app", has=bundle(1, QUEUE)),
            claim("mq", bundle(2), has=bundle(1, provides=(QUEUE,))),
        ],
        {"mq": "would break Operator app"},
    ),
    "upgrades in lockstep": (
        [
            claim("app", bundle(2, "db 2.x"), has=bundle(1, "db 1.x")),
            claim("db", bundle(2), has=bundle(1)),
        ],
        {},
    ),
    "a need that was unmet already holds nobody back": (
        [claim("app", has=bundle(1, "db >=3.0.0")), claim("db", bundle(2), has=bundle(1))],
        {},
    ),
    "nor does the need of one that collides": (
        [
            claim("mq", has=bundle(1, provides=(QUEUE,))),
            claim("rival", bundle(1, "db <2.0.0", provides=(QUEUE,))),
            claim("db", bundle(2), has=bundle(1)),
        ],
        {"rival": "belongs to Operator mq"},
    ),
    "one package: the older": (
        [claim("a", bundle(1), package="db"), claim("b", bundle(1), package="db", age=1)],
        {"a": "package db belongs to Operator b"},
    ),
    "one package: the installed": (
        [claim("a", has=bundle(1), package="db"), claim("b", bundle(1), package="db", age=1)],
        {"b": "package db belongs to Operator a"},
    ),
    "one package: an older that can't resolve doesn't keep it": (
        [claim("a", bundle(1), package="db"), claim("b", package="db", age=1)],
        {},
    ),
    "one API: the older": (
        [claim("a", bundle(1, provides=(QUEUE,))), claim("b", bundle(1, provides=(QUEUE,)), age=1)],
        {"a": "provides the API Queue (example.com/v1), which belongs to Operator b"},
    ),
    "one API, in any version: the installed": (
        [
            claim("a", has=bundle(1, provides=(Api("example.com", "v2", "Queue"),))),
            claim("b", bundle(2, provides=(QUEUE,)), has=bundle(1), age=1),
        ],
        {"b": "belongs to Operator a"},
    ),
}


@pytest.mark.parametrize(("claims", "expected"), CASES.values(), ids=CASES)
def test_obstacles(claims, expected):
    found = obstacles(claims, ())
    assert found.keys() == expected.keys()
    for name, words in expected.items():
        assert words in found[name]


def test_an_api_may_come_from_the_cluster_or_from_a_package_to_add():
    claims = [claim("app", bundle(1, QUEUE))]
    assert obstacles(claims, {QUEUE}) == {}
    assert (
        "create an Operator with packageName mq" in obstacles(claims, (), lambda _: ["mq"])["app"]
    )


NEEDS = st.lists(st.builds("{} {}.x".format, st.sampled_from("abc"), st.integers(1, 2)), max_size=2)
BUNDLES = st.builds(lambda version, needs: bundle(version, *needs), st.integers(1, 2), NEEDS)


@given(st.lists(st.tuples(st.sampled_from("abc"), BUNDLES), max_size=5), st.randoms())
def test_first_installs_that_are_granted_fit_together_in_any_order(wishes, random):
    claims = [claim(f"n{n}", wanted, package=name) for n, (name, wanted) in enumerate(wishes)]
    found = obstacles(claims, ())
    granted = [each for each in claims if each.name not in found]
    versions = {each.package: parse_version(each.wanted.version) for each in granted}
    assert len(versions) == len(granted)
    for need in (need for each in granted for need in each.wanted.required_packages):
        assert versions[need.package_name] in parse_range(need.version_range)
    assert obstacles(random.sample(claims, len(claims)), ()) == found


APIS = st.lists(
    st.builds(Api, st.just(""), st.sampled_from("12"), st.sampled_from("PQR")), max_size=1
)
WITH_APIS = st.none() | st.builds(
    lambda version, needs, required, provided: bundle(
        version, *needs, *required, provides=tuple(provided)
    ),
    st.integers(1, 2),
    NEEDS,
    APIS,
    APIS,
)
ACTIONS = st.sampled_from([*"abcde", "delete", "apply", "apply", "apply"])
CHANGES = st.tuples(st.sampled_from("123456"), ACTIONS, WITH_APIS, WITH_APIS)


@settings(max_examples=300)
@given(st.lists(st.lists(CHANGES, min_size=1, max_size=3), min_size=3, max_size=8))
@pytest.mark.slow
def test_rechecking_only_what_a_change_affects_gives_the_same_obstacles(rounds):
    claims, current, before = Claims(), {}, {}
    for changes in rounds:
        for name, package, wanted, has in changes:
            old = current.get(name)
            if package == "apply":
                current[name] = old and replace(old, held=old.wanted or old.held)
            elif package == "delete":
                current[name] = None
            else:
                current[name] = claim(name, wanted, has=has, package=package)
            claims.update(name, current[name])
        changed = claims.check((), lambda _: ())
        expected = obstacles(filter(None, current.values()), ())
        assert claims.obstacles == expected
        assert {name for name in expected if expected[name] != before.get(name)} <= set(changed)
        before = expected


def test_applying_a_granted_move_takes_the_package_from_an_unresolved_twin():
    claims = Claims()
    claims.update("twin", claim("twin", package="db"))
    for state, expected in [(claim("db", bundle(1)), []), (claim("db", has=bundle(1)), ["twin"])]:
        claims.update("db", state)
        assert claims.check((), lambda _: ()) == expected
