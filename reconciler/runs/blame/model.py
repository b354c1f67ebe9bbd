"""Who is to blame for an attempt, where more is known than the order of its pods' exits."""

from typing import Final

from reconciler.model.rows import Basis, Culprit, Value

ONE: Final = "one"
ALL: Final = "all"
UNKNOWN: Final = "unknown"

# What became of a failure's logs. Where neither holds, they weren't asked for or couldn't be had.
LOGS_READ: Final = "read"
LOGS_SKIPPED: Final = "skipped"


class Blame(Value, frozen=True, kw_only=True):
    culprit: Culprit
    scope: str
    why: str | None
    basis: Basis
    summary: str | None = None
    excerpt: str = ""
    global_rank: int | None = None
    gpu_index: int | None = None


def how_it_ended(culprit: Culprit) -> str:
    if culprit.exit_code is None:
        return f"container {culprit.container} outlived its peers"
    return f"container {culprit.container} exited with code {culprit.exit_code}"
