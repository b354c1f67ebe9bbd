import pytest
import semver
from hypothesis import given
from hypothesis import strategies as st

from reconciler.operators.catalogs.versions import (
    VersionError,
    parse_constraint,
    parse_range,
    parse_skip_range,
    parse_version,
)


def matching(span, versions):
    return [version for version in versions.split() if parse_version(version) in span]


@pytest.mark.parametrize(
    ("text", "inside", "outside"),
    [
        ("1.2.3", "1.2.3 1.2.3+7", "1.2.2 1.2.4 1.2.3-rc.1"),
        ("=v1.2.3", "1.2.3", "1.2.4"),
        *((text, "1.2.0 1.2.99", "1.1.9 1.3.0") for text in ("1.2", "1.2.x", "1.2.*", "~1.2")),
        ("~1.2.3", "1.2.3 1.2.9", "1.2.2 1.3.0"),
        ("~> 1.2.3", "1.2.3 1.2.9", "1.2.2 1.3.0"),
        ("~1", "1.0.0 1.9.9", "0.9.9 2.0.0"),
        ("^1.2.3", "1.2.3 1.9.0", "1.2.2 2.0.0"),
        ("^0.2.3", "0.2.3 0.2.9", "0.2.2 0.3.0"),
        ("^0.0.3", "0.0.3", "0.0.2 0.0.4"),
        ("^0.0", "0.0.9", "0.1.0"),
        ("^0", "0.0.0 0.9.9", "1.0.0"),
        ("<=2.x", "2.99.0", "3.0.0"),
        (">1.2", "1.3.0", "1.2.9"),
        (">1.2.3", "1.2.4", "1.2.3"),
        ("<1.2", "1.1.9", "1.2.0"),
        ("!=1.2", "1.1.0 1.3.0", "1.2.5"),
        (">= 1.2, < 2, != 1.5.0", "1.2.0 1.5.1", "1.1.0 1.5.0 2.0.0"),
        ("1.X || >=3 <4", "1.4.0 3.1.0", "2.0.0 4.0.0"),
        ("1.2 - 1.4", "1.2.0 1.4.9", "1.1.0 1.5.0"),
        ("*", "0.0.0 99.0.0", "1.0.0-rc.1"),
        (">=1.0.0-0", "1.0.0-rc.1 2.0.0-a 2.0.0", "0.9.0"),
        ("^1.2.3-0", "1.2.3-a 1.9.0-a", "2.0.0-a"),
        ("1.0.0-rc.1", "1.0.0-rc.1", "1.0.0-rc.1.0 1.0.0-rc.2 1.0.0"),
        (">=2 || 1.0.0-rc.1", "1.0.0-rc.1 2.0.0", "3.0.0-rc.1"),
    ],
)
def test_spec_version(text, inside, outside):
    assert matching(parse_constraint(text), f"{inside} {outside}") == inside.split()


@pytest.mark.parametrize(
    ("text", "inside", "outside"),
    [
        (">=1.2.x <1.3.0", "1.2.0 1.2.9 1.3.0-rc.1", "1.1.9 1.2.0-rc.1 1.3.0"),
        (">= 1.0.0 < 1.31.0-nightly-2", "1.5.0-rc.1 1.31.0-nightly-1", "1.31.0-nightly-2"),
        ("<=1.2.x", "1.2.9", "1.3.0"),
        (">1.0.0 !1.5.0 || ==0.1.0", "0.1.0 1.4.0", "1.0.0 1.5.0"),
    ],
)
def test_skip_range(text, inside, outside):
    assert matching(parse_skip_range(text), f"{inside} {outside}") == inside.split()


@pytest.mark.parametrize(
    "text",
    [
        ">=0.1.0, <1.0.0",
        ">=1.0 <2.0",
        ">=v1.0.0",
        "1.*",
        "^1.0.0",
        "1.0.0||2.0.0",
        ">=01.0.0",
        ">=",
    ],
)
def test_a_skip_range_that_olm_cannot_parse_is_no_range(text):
    assert parse_skip_range(text) is None


@pytest.mark.parametrize("text", ["", "latest", ">=", "1.2.3.4", "1 ||", ">>1", "> =1", "1..2"])
@pytest.mark.parametrize("parse", [parse_constraint, parse_range])
def test_a_bad_range_is_quoted(parse, text):
    with pytest.raises(VersionError, match="is not a version or a range"):
        parse(text)


def test_catalogs_have_no_caret():
    with pytest.raises(VersionError):
        parse_range("^1.2.0")


NUMBERS = st.sampled_from(["0", "1", "2", "10"])
SUFFIXES = st.sampled_from(
    ["", "+1", "-0", "-2", "-10", "-a", "-a.1", "-a.b", "-a.10", "-B", "-1a"]
)
VERSIONS = st.builds("{}.{}.{}{}".format, NUMBERS, NUMBERS, NUMBERS, SUFFIXES)


@given(VERSIONS, SUFFIXES, VERSIONS)
def test_comparisons_agree_with_the_semver_library(one, suffix, unrelated):
    for other in (one.split("-")[0].split("+")[0] + suffix, unrelated):
        for sign in ("<", "<=", "==", "!=", ">=", ">"):
            expected = semver.Version.parse(one).match(sign + other)
            assert (parse_version(one) in parse_range(sign + other)) == expected


@given(st.text("0123456789.xX*-+v^~<>=!|, a", max_size=14))
def test_any_text_is_a_range_or_a_version_error(text):
    try:
        span = parse_constraint(text)
    except VersionError as error:
        assert repr(text) in str(error)
    else:
        assert (parse_version("1.0.0") in span) == (parse_version("1.0.0+build") in span)
