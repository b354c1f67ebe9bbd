"""The form of one entry in the tables of messages."""

from enum import Enum, auto

from msgspec import Struct


class Marks(Enum):
    """What a message says about the process that prints it."""

    FAULT = auto()  # The error is its own.
    CLUE = auto()  # The message ends no process, but it explains a failure that follows.
    DEATH = auto()  # It died at once, which may be only the last step of an earlier error.
    COMPLAINT = auto()  # A peer let it down.
    REPORT = auto()  # It is a launcher, and says how a process ended on another host.
    EXIT = auto()  # It is a launcher, and says how its own child ended.
    STALL = auto()  # It was outside the collective in which its peers waited.
    STOP = auto()  # It was told to stop.
    IDLE = auto()  # It only serves a launcher's logins.
    NOTHING = auto()  # The message only looks like an error, or wraps the real one.


class Signature(Struct, frozen=True, eq=False):
    """Messages that mean the same.

    `patterns` holds one regular expression a line, in lower case. Each begins with at least three
    literal characters, and has no unbounded repeat. A `vague` message yields to a more exact one
    nearby. A group named `code` holds an exit code or a signal, which then gives the cause.
    """

    cause: str
    marks: Marks
    patterns: str
    vague: bool = False
    quotes_peer: bool = False  # An error in the rest of its line is the peer's, and not its own.
