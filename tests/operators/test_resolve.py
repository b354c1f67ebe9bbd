import pytest
from hypothesis import given
from hypothesis import strategies as st

from reconciler.operators.catalogs.model import Bundle, LoadedCatalog
from reconciler.operators.model import OperatorSpec
from reconciler.operators.resolution.resolve import Choice, Unresolved, resolve
from reconciler.operators.resolution.upgrades import Upgrades
from tests.operators.catalogs import chain, package, source_of

DB = source_of(
    package(
        "db",
        stable=chain("1.0.0", "1.1.0", "1.2.0", "1.10.0"),
        fast={"2.0.0": {"skipRange": ">=1.2.0 <2.0.0"}, "2.1.0": {"replaces": "2.0.0"}},
        nightly={"3.0.0-nightly.1": {}},
    ),
    package("dashboard", "0.1.0"),
)
IGNORE = {"upgrade_constraint_policy": "Ignore"}


def choose(installed=None, sources=(DB,), name="db", **spec):
    start = Bundle(f"{name}.v{installed}", installed) if installed else None
    return resolve(OperatorSpec(name, **spec), sources, start)


def steps(choice):
    return " ".join(bundle.version for bundle in choice.path)


@pytest.mark.parametrize(
    ("installed", "spec", "path", "channel"),
    [
        (None, {}, "1.10.0", "stable"),
        (None, {"channel": "nightly"}, "3.0.0-nightly.1", "nightly"),
        (None, {"version": ">=1"}, "2.1.0", "fast"),
        (None, {"version": ">=1", "channel": "stable"}, "1.10.0", "stable"),
        (None, {"version": "~1.1"}, "1.1.0", "stable"),
        ("1.0.0", {}, "1.1.0 1.2.0 1.10.0", "stable"),
        ("1.0.0", {"version": "1.2.0"}, "1.1.0 1.2.0", "stable"),
        ("1.0.0", {"version": "2.x"}, "1.1.0 1.2.0 2.0.0 2.1.0", "stable"),
        ("1.10.0", {"channel": "fast"}, "2.0.0 2.1.0", "fast"),
        ("1.10.0", {}, "", "stable"),
        ("1.0.0", IGNORE, "1.10.0", "stable"),
        ("2.1.0", IGNORE | {"version": "1.0.0"}, "1.0.0", "stable"),
    ],
)
def test_what_is_chosen(installed, spec, path, channel):
    choice = choose(installed, **spec)
    assert (steps(choice), choice.channel) == (path, channel)
    assert choice.bundle.version == (path.split() or [installed])[0]


@pytest.mark.parametrize(
    ("installed", "spec", "words"),
    [
        (None, {"name": "dashbord"}, "no catalog has a package dashbord; did you mean dashboard?"),
        (None, {"name": "zzz"}, "there are dashboard, db"),
        (None, {"channel": "beta"}, "no channel beta; its channels are fast, nightly, stable"),
        ("1.0.0", {"channel": "beta"}, "no channel beta"),
        (None, {"version": "1.5.0"}, "the nearest are 1.0.0, 1.1.0, 1.2.0, 1.10.0, 2.0.0, 2.1.0"),
        (None, {"version": "2.0.0", "channel": "stable"}, "look in channel fast"),
        (None, {"version": ">=3"}, "a prerelease matches only a range that names one"),
        ("1.0.0", {"version": "newest"}, "version 'newest' is not a version or a range"),
        ("1.2.0", {"version": "1.0.0"}, "no upgrade edge leads from the installed 1.2.0 to 1.0.0"),
        ("1.0.0", {"channel": "fast"}, "upgradeConstraintPolicy Ignore allows any move"),
    ],
)
def test_a_failure_says_what_exists(installed, spec, words):
    failure = choose(installed, **spec)
    assert failure.reason == "ResolutionFailed"
    assert words in failure.message


def test_skips_and_edges_from_absent_bundles_count():
    edges = {"2.0.0": {"replaces": "0.9.0"}, "3.0.0": {"replaces": "2.0.0", "skips": ["1.5.0"]}}
    sources = [source_of(package("db", stable=edges))]
    assert steps(choose("0.9.0", sources)) == "2.0.0 3.0.0"
    assert steps(choose("1.5.0", sources)) == "3.0.0"


def test_a_dead_end_is_not_taken_for_its_higher_version():
    edges = chain("1.0.0", "1.1.0", "3.0.0") | {"2.0.0": {"replaces": "1.0.0"}}
    assert steps(choose("1.0.0", [source_of(package("db", stable=edges))])) == "1.1.0 3.0.0"


@pytest.mark.parametrize(("name", "spec"), [("db", {}), ("db", {"version": "0.5.0"}), ("gone", {})])
def test_an_installed_bundle_that_left_the_catalog_stays(name, spec):
    choice = choose("0.5.0", name=name, **spec)
    assert (choice.bundle.version, choice.path) == ("0.5.0", ())
    assert "it stays installed" in choice.notes[0]


def test_a_deprecated_bundle_is_the_last_resort():
    sources = [source_of(package("db", "1.0.0", "2.0.0", deprecated=["2.0.0"]))]
    assert choose(None, sources).bundle.version == "1.0.0"
    assert choose(None, sources, version="2").notes == ("bundle db.v2.0.0 is deprecated: it leaks",)


def test_rebuilds_are_ordered_by_number():
    assert steps(choose(None, [source_of(package("db", "1.0.0+9", "1.0.0+10"))])) == "1.0.0+10"


def test_the_release_property_orders_rebuilds():
    documents = package("db", "1.0.0-9", "1.0.0-10")
    for bundle, release in zip(documents[2:], ("9", 10), strict=True):
        bundle["properties"][0]["value"] |= {"version": "1.0.0", "release": release}
    assert choose(None, [source_of(documents)]).bundle.name == "db.v1.0.0-10"


@pytest.mark.parametrize("text", [">=0.1.0, <2.0.0", ">=1.0 <2.0", ">=v1.0.0"])
def test_a_skip_range_that_olm_cannot_parse_costs_only_its_edge(text):
    sources = [source_of(package("db", stable={"1.0.0": {}, "2.0.0": {"skipRange": text}}))]
    assert steps(choose(None, sources)) == "2.0.0"
    choice = choose("1.0.0", sources)
    assert (steps(choice), f"can't parse its skipRange {text!r}" in choice.notes[0]) == ("", True)


def test_a_package_needs_no_default_channel():
    documents = package("db", stable=chain("1.0.0"), fast=chain("2.0.0"))
    del documents[0]["defaultChannel"]
    assert steps(choose(None, [source_of(documents)])) == "2.0.0"
    documents[0]["defaultChannel"] = "gone"
    sources = [source_of(documents)]
    assert "'gone' is none of its channels; name a channel" in choose(None, sources).message
    assert steps(choose(None, sources, channel="stable")) == "1.0.0"
    assert steps(choose(None, sources, version="2.x")) == "2.0.0"


def test_the_channel_of_a_step_is_one_that_has_its_edge():
    documents = package("db", stable={"2.0.0": {}}, fast=chain("1.0.0", "2.0.0"))
    assert choose("1.0.0", [source_of(documents)], version="2.0.0").channel == "fast"


def test_the_first_catalog_that_satisfies_the_spec_wins():
    sources = [source_of(package("db", "0.1.0"), name="first"), DB]
    assert choose(None, sources).source == "first"
    assert choose(None, sources, version="1.x").source == "main"


def test_a_broken_package_is_not_taken_from_a_lesser_catalog():
    broken = source_of(package("db", "1.0.0")[:-1], name="first")
    assert "package db is broken: first, line 2" in choose(None, [broken, DB]).message
    assert isinstance(choose(None, [broken, DB], name="dashboard"), Choice)


def test_a_catalog_that_never_loaded_is_named_and_blocks_nothing():
    choice = choose(None, [LoadedCatalog("far", None, "far: no answer"), DB])
    assert (steps(choice), choice.notes) == ("1.10.0", ("a catalog is not loaded: far: no answer",))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda bundle: bundle.pop("image"), "has no image"),
        (
            lambda b: b["properties"].append({"type": "olm.bundle.mediatype", "value": "helm+v3"}),
            "has the media type helm+v3",
        ),
    ],
)
def test_a_bundle_that_cannot_be_installed_has_no_stand_in(change, words):
    documents = package("db", "1.0.0", "2.0.0")
    change(documents[-1])
    failure = choose(None, [source_of(documents)])
    assert failure.reason == "BundleLookupFailed"
    assert words in failure.message


VERSIONS = st.sampled_from([f"{major}.0.0" for major in range(1, 8)])
EDGES = st.fixed_dictionaries(
    {},
    optional={
        "replaces": VERSIONS,
        "skips": st.lists(VERSIONS, max_size=2),
        "skipRange": st.builds(">={} <{}".format, VERSIONS, VERSIONS),
    },
)


def covers(edge, version):
    low, high = edge.get("skipRange", ">=9 <0").replace(">=", "").split(" <")
    return version in (edge.get("replaces"), *edge.get("skips", ())) or low <= version < high


@given(st.dictionaries(VERSIONS, EDGES, min_size=1), VERSIONS)
def test_every_path_is_as_short_as_a_plain_search_finds(edges, installed):
    distances, queue = {installed: 0}, [installed]
    for version in queue:
        for successor, edge in edges.items():
            if successor not in distances and covers(edge, version):
                distances[successor] = distances[version] + 1
                queue.append(successor)
    db = source_of(package("db", stable=edges)).catalog.packages["db"]
    upgrades = Upgrades(db, db.channels.values(), Bundle(f"db.v{installed}", installed))
    reached = filter(upgrades.reach, db.bundles.values())
    found = {bundle.version: len(upgrades.path_to(bundle)) for bundle in reached}
    assert found | {installed: 0} == distances


@given(st.dictionaries(VERSIONS, EDGES, min_size=1), VERSIONS, st.sampled_from(["", "<5", ">=4"]))
def test_any_graph_is_walked_along_its_edges_to_an_end(edges, installed, version):
    sources = [source_of(package("db", stable=edges))]
    first = choose(installed, sources, version=version)
    if isinstance(first, Unresolved):
        assert version
        return
    for remaining in range(len(first.path), 0, -1):
        choice = choose(installed, sources, version=version)
        assert (len(choice.path), choice.path[-1]) == (remaining, first.path[-1])
        assert covers(edges[choice.bundle.version], installed)
        installed = choice.bundle.version
    assert choose(installed, sources, version=version).path == ()
