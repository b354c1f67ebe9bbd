"""Parses semantic versions, and the two dialects in which OLM writes ranges of them."""

import functools
import math
import re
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
# blang/semver takes no `v`, no `*`, and no short version unless it ends in `x`.
_NUMBER = r"(?:0|[1-9]\d*)"
_STRICT_VERSION = rf"{_NUMBER}\.(?:x|x\.x|{_NUMBER}\.(?:x|{_NUMBER}(?:[-+][-+.0-9A-Za-z]+)?))"
_STRICT_WORD = re.compile(rf"[=!<>]*(?:{_STRICT_VERSION})?|\|\|", re.ASCII)

# A term is an operator, the numbers before any wildcard, and a prerelease.
_Term = tuple[str, list[int], str | None]


class VersionError(ValueError):
    """The text is not a valid version or range."""


class Version(NamedTuple):
    """A version that sorts by precedence. It is a tuple because tuples compare fastest."""

    major: float
    minor: int = 0
    patch: int = 0
    released: bool = True
    prerelease: tuple[tuple[bool, int, str], ...] = ()


_BELOW_ALL = Version(-1)
_ABOVE_ALL = Version(math.inf)


class Span(NamedTuple):
    """The versions from `low` up to, but not including, `end`."""

    low: Version
    end: Version
    with_prereleases: bool = True


class Range:
    def __init__(self, spans: list[Span]) -> None:
        self.spans = spans

    def __contains__(self, version: Version) -> bool:
        return any(
            low <= version < end and (with_prereleases or version.released)
            for low, end, with_prereleases in self.spans
        )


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
    spans = []
    for group in text.split("||"):
        spelled_out = re.sub(r"([^\s,]+)\s+-\s+([^\s,]+)", r">=\1 <=\2", group).replace(",", " ")
        terms = _terms(spelled_out, _MASTERMINDS, text)
        named = any(prerelease for *_, prerelease in terms)
        spans += [Span(low, end, named) for low, end, _ in _all_of(terms, below_prereleases=True)]
    return Range(spans)


@functools.lru_cache(_CACHED)
def parse_range(text: str) -> Range:
    """Read `versionRange`, in the dialect of blang/semver, but allowing short versions."""
    groups = (_terms(group, _BLANG, text) for group in text.split("||"))
    return Range([span for terms in groups for span in _all_of(terms, below_prereleases=False)])


def parse_skip_range(text: str) -> Range | None:
    """Return None for a `skipRange` that OLM can't parse, since it would refuse that upgrade."""
    if not text or not all(map(_STRICT_WORD.fullmatch, text.split(" "))):
        return None
    try:
        return parse_range(text)
    except VersionError:
        return None


def first_named(constraint: str) -> Version:
    """Return the first version that a range mentions, to look for others near it."""
    match = _TERM.search(constraint)
    return _version(_numbers(match["numbers"]), match["prerelease"]) if match else Version(0)


def _terms(group: str, operators: dict[str, str], whole: str) -> list[_Term]:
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


def _all_of(terms: list[_Term], *, below_prereleases: bool) -> list[Span]:
    spans = [Span(_BELOW_ALL, _ABOVE_ALL)]
    for term in terms:
        allowed = _spans(*term, below_prereleases=below_prereleases)
        overlaps = (Span(max(a.low, b.low), min(a.end, b.end)) for a in spans for b in allowed)
        spans = [span for span in overlaps if span.low < span.end]
    return spans


def _spans(
    operator: str, numbers: list[int], prerelease: str | None, *, below_prereleases: bool
) -> list[Span]:
    """A term names the versions from `low` up to `end`; its operator says which side counts."""
    low = _version(numbers, prerelease)
    fixed = numbers
    if operator == "~":
        fixed = numbers[:2]
    elif operator == "^":
        fixed = numbers[: next((i + 1 for i, number in enumerate(numbers) if number), 3)]
    if not fixed:
        end = _ABOVE_ALL
    elif len(numbers) == 3 and operator not in "~^":
        # No real version sorts between `low` and this one.
        end = low._replace(prerelease=(*low.prerelease, (False, -1, "")))
    else:
        end = _version([*fixed[:-1], fixed[-1] + 1])._replace(released=not below_prereleases)
    below = Span(_BELOW_ALL, low)
    above = Span(end, _ABOVE_ALL)
    sides = {
        "<": [below],
        "<=": [Span(_BELOW_ALL, end)],
        ">": [above],
        ">=": [Span(low, _ABOVE_ALL)],
        "!=": [below, above],
    }
    return sides.get(operator, [Span(low, end)])
