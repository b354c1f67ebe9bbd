"""Who is to blame for an attempt, where more is known than the order of its pods' exits."""

from enum import IntEnum
from typing import Final

from reconciler.model.rows import Culprit, Value

ONE: Final = "one"
ALL: Final = "all"
UNKNOWN: Final = "unknown"


class Basis(IntEnum):
    """What a finding rests on. A stored finding yields only to one whose basis is no lower."""

    EXITS = 0
    TERMINATION_MESSAGES = 1
    LOGS = 2
    CLUSTER = 3


class Finding(Value, frozen=True, kw_only=True):
    culprit: Culprit
    scope: str
    why: str | None
    basis: Basis
    summary: str | None = None
    excerpt: str = ""
