"""What goes into a diagnosis, and what comes out."""

from datetime import datetime
from enum import IntEnum
from typing import Literal

from msgspec import Struct

from reconciler.model.causes import error_kind

Scope = Literal["one", "all", "unknown"]


class RankLog(Struct, frozen=True):
    """The end of one pod's log or of one file, and what else is known of that rank."""

    name: str
    text: str
    aliases: tuple[str, ...] = ()  # These are the IPs and host names by which peers may name it.
    exited_at: datetime | None = None
    exit_code: int | None = None
    running: bool = False  # It was still alive when its peers had failed.


class Role(IntEnum):
    """What a log's ending says about its rank. A lower role is stronger evidence."""

    FAULT = 0  # It ends in an error of its own.
    SUSPECT = 1  # It died, but of something that a peer's failure can also bring about.
    VICTIM = 2  # It complains of a peer.
    STALLED = 3  # It says that it wasn't taking part in the collective that its peers waited in.
    STOPPED = 4  # It was told to stop.
    QUIET = 5  # It just ends.
    IDLE = 6  # It is no rank's own output, as with an sshd that a launcher logs in to.


class Ending(Struct, frozen=True):
    """The digest of one log. Its texts are masked, and hold no control characters."""

    name: str
    role: Role
    cause: str = "Unknown"
    summary: str = ""
    excerpt: str = ""
    shows_error: bool = False
    doubtful: bool = False  # Its complaint could also be an error of its own.
    peers: tuple[str, ...] = ()  # These are the names in its first complaint; see `peer_names.py`.
    aliases: tuple[str, ...] = ()  # These are its own names, both given and found in the log.
    process: str = ""  # This is the process that failed, such as "rank 3", if the log says.
    collective: tuple[str, str] | None = None  # These are the position and the kind of operation.
    absent_share: float | None = None  # This share of the ranks missed the rendezvous.
    failed_at: datetime | None = None  # This is the kubelet's stamp on the error.
    printed_at: datetime | None = None  # This is the program's own time; its year is made up.
    last_line_at: datetime | None = None
    exited_at: datetime | None = None
    exit_code: int | None = None
    running: bool = False
    relayed: tuple["Ending", ...] = ()  # A launcher's log holds the output of these ranks.
    may_lack_ranks: bool = False  # The log holds several ranks, and some may not have been found.
    name_is_quoted: bool = False  # Its name is a log's text, which not everyone may read.

    @property
    def public_name(self) -> str:
        return "a rank" if self.name_is_quoted else self.name

    @property
    def victim(self) -> bool:
        return self.role is Role.VICTIM

    @property
    def error_kind(self) -> str | None:
        return error_kind(self.cause, "one")


class Diagnosis(Struct, frozen=True):
    scope: Scope
    culprit: str | None
    cause: str
    error_kind: str | None
    summary: str
    excerpt: str
    why: str  # It quotes nothing of a log but numbers of ranks and IPs.
    label: str | None = None  # In a log that merges many ranks, this is the culprit's prefix.
