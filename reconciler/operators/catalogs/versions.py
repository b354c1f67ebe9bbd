"""Parses semantic versions, and the two dialects in which OLM writes ranges of them."""

import functools
import math
import re
from collections.abc import Callable
from typing import NamedTuple

import semver

_CACHED = 4096
_PART = r"\d{1,18}|[xX*]"
_IDENTIFIERS = r"[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*"
_TERM = re.compile(
    rf"(?P<operator>[=!<>~^]*)v?(?P<numbers>(?:{_PART})(?:\.(?:{_PART})){{0,2}})"
    rf"(?:-(?P<prerelease>{_IDENTIFIERS}))?(?:\+{_IDENTIFIERS})?",
    re.ASCII,
)
_COMPARISONS = {"": "=", "==": "=", **{sign: sign for sign in ("=", "!=", ">", "<", ">=", "<=")}}
_MASTERMINDS = _COMPARISONS | {"=>": ">=", "=<": "<=", "~": "~", "~>": "~", "^": "^"}
_BLANG = _COMPARISONS | {"!": "!="}


class VersionError(ValueError):
    """The text is not a valid version or range."""


class Version(NamedTuple):
    """A version that sorts by precedence. It is a tuple because tuples compare fastest."""

    major: float
    minor: int = 0
    patch: int = 0
    released: bool = True
    prerelease: tuple[tuple[bool, int, str], ...] = ()


_Test = Callable[[Version], bool]


class Range:
    def __init__(self, groups: list[list[_Test]]) -> None:
        self._groups = groups

    def __contains__(self, version: Version) -> bool:
        return any(all(test(version) for test in group) for group in self._groups)


@functools.lru_cache(_CACHED)
def parse_version(text: str) -> Version:
    try:
        version = semver.Version.parse(text.removeprefix("v"))
        return _version([version.major, version.minor, version.patch], version.prerelease)
    except ValueError:
        raise VersionError(f"{text!r} is not a version like 1.2.3") from None


@functools.lru_cache(_CACHED)
def parse_constraint(text: str) -> Range:
    """Read `spec.version`, in the dialect of Masterminds/semver."""
    groups = []
    for group in text.split("||"):
        spelled_out = re.sub(r"([^\s,]+)\s+-\s+([^\s,]+)", r">=\1 <=\2", group).replace(",", " ")
        terms = _terms(spelled_out, _MASTERMINDS, text)
        tests = [_test(*term, below_prereleases=True) for term in terms]
        if not any(prerelease for *_, prerelease in terms):
            tests.append(lambda version: version.released)
        groups.append(tests)
    return Range(groups)


@functools.lru_cache(_CACHED)
def parse_range(text: str) -> Range:
    """Read `skipRange` or `versionRange`, in the dialect of blang/semver."""
    groups = (_terms(group, _BLANG, text) for group in text.split("||"))
    return Range([[_test(*term, below_prereleases=False) for term in terms] for terms in groups])


def first_named(constraint: str) -> Version:
    """Return the first version that a range mentions, to look for others near it."""
    match = _TERM.search(constraint)
    return _version(_numbers(match["numbers"]), match["prerelease"]) if match else Version(0)


def _terms(
    group: str, operators: dict[str, str], whole: str
) -> list[tuple[str, list[int], str | None]]:
    terms = []
    for word in re.sub(r"(?<=[=!<>~^])\s+(?![\s=!<>~^])", "", group).split() or [""]:
        match = _TERM.fullmatch(word)
        if not match or match["operator"] not in operators:
            where = f" (at {word!r})" if word and word != whole else ""
            raise VersionError(f"{whole!r} is not a version or a range like >=1.2.0 <2.0.0{where}")
        numbers = _numbers(match["numbers"])
        terms.append((operators[match["operator"]], numbers, match["prerelease"]))
    return terms


def _numbers(text: str) -> list[int]:
    """Return the parts before the first wildcard."""
    return [int(part) for part in re.split("[xX*]", text)[0].split(".") if part]


def _version(numbers: list[int], prerelease: str | None = None) -> Version:
    major, minor, patch = [*numbers, 0, 0, 0][:3]
    identifiers = tuple(
        (False, int(word), "") if word.isdecimal() and len(word) < 100 else (True, 0, word)
        for word in (prerelease.split(".") if prerelease else ())
    )
    return Version(major, minor, patch, not prerelease, identifiers)


def _test(
    operator: str, numbers: list[int], prerelease: str | None, *, below_prereleases: bool
) -> _Test:
    """A term names the versions from `low` up to `end`; its operator says which side counts."""
    low = _version(numbers, prerelease)
    fixed = numbers
    if operator == "~":
        fixed = numbers[:2]
    elif operator == "^":
        fixed = numbers[: next((i + 1 for i, number in enumerate(numbers) if number), 3)]
    if not fixed:
        end = Version(math.inf)
    elif len(numbers) == 3 and operator not in "~^":
        end = low._replace(prerelease=(*low.prerelease, (False, -1, "")))  # None lies between.
    else:
        end = _version([*fixed[:-1], fixed[-1] + 1])._replace(released=not below_prereleases)
    tests: dict[str, _Test] = {
        "<": lambda version: version < low,
        "<=": lambda version: version < end,
        ">": lambda version: version >= end,
        ">=": lambda version: version >= low,
        "!=": lambda version: not low <= version < end,
    }
    return tests.get(operator, lambda version: low <= version < end)
