"""Kubernetes label selectors."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

_NAME = r"[A-Za-z0-9](?:[-\w.]{0,61}[A-Za-z0-9])?"
_KEY = rf"(?:[a-z0-9](?:[-a-z0-9.]{{0,251}}[a-z0-9])?/)?{_NAME}"
_PRESENCE = re.compile(rf"(!?)\s*({_KEY})", re.ASCII)
_EQUALITY = re.compile(rf"({_KEY})\s*(==|=|!=)\s*({_NAME}|)", re.ASCII)
_ORDER = re.compile(rf"({_KEY})\s*([<>])\s*(\d{{1,18}})", re.ASCII)
_MEMBERSHIP = re.compile(rf"({_KEY})\s+(in|notin)\s*\(([^()]*)\)", re.ASCII)
_COMMA_OUTSIDE_PARENTHESES = re.compile(r",(?![^()]*\))")


@dataclass(frozen=True)
class Requirement:
    key: str
    operator: str  # exists, absent, in, notin, < or >
    values: tuple[str, ...] = ()

    def holds(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "exists" | "absent":
                return (value is None) == (self.operator == "absent")
            case "in" | "notin":
                return (value in self.values) == (self.operator == "in")
        if value is None or not value.isdecimal():
            return False
        bound = int(self.values[0])
        return int(value) < bound if self.operator == "<" else int(value) > bound


def parse_selector(text: str) -> list[Requirement]:
    if not text.strip():
        return []
    return [_parse_term(term.strip()) for term in _COMMA_OUTSIDE_PARENTHESES.split(text)]


def _parse_term(term: str) -> Requirement:
    if found := _PRESENCE.fullmatch(term):
        return Requirement(found[2], "absent" if found[1] else "exists")
    if found := _EQUALITY.fullmatch(term):
        return Requirement(found[1], "notin" if found[2] == "!=" else "in", (found[3],))
    if found := _ORDER.fullmatch(term):
        return Requirement(found[1], found[2], (found[3],))
    if found := _MEMBERSHIP.fullmatch(term):
        values = tuple(value.strip() for value in found[3].split(","))
        if all(re.fullmatch(f"{_NAME}|", value, re.ASCII) for value in values):
            return Requirement(found[1], found[2], values)
    raise ValueError(
        f"{term!r} is not a label selector; write key, !key, key=value or key in (a,b)"
    )
