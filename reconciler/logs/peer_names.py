"""The names by which ranks speak of each other, and which log each name means.

A name is an IP, a host's first label, `rank 3`, or TensorFlow's `task worker-3`.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache

from reconciler.logs.model import Ending, Role
from reconciler.logs.parse.lines import shape_of
from reconciler.logs.parse.places import HOST, rank_in_name
from reconciler.util.secrets import mask

_MAX_PEERS = 16
_MAX_OWN_RANKS = 128
_HOST = f"({HOST})"
_ADDRESS = r"([\w.:%-]{1,253})"
_PEER_HOSTS = re.compile(
    rf"(?:by peer|[Rr]ead error|[Ww]rite error|writev?|remote=) ?\[{_ADDRESS}\]"
    rf"|(?:peer|[Cc]onnect to|recv from) {_ADDRESS}<\d"
    rf"|(?:connect to|addresses of) \({_ADDRESS}, \d"
    rf"|(?:Remote daemon.{{0,60}} on node|with PID \d{{1,9}} on(?: node)?|RUNNING AT) {_HOST}"
    rf"|(?:ssh: connect to host|resolve hostname|[Nn]ode failure on) {_HOST}"
    rf"|srun: error: {_HOST}: task|: {_HOST} has been marked dead"
    rf"|pdsh@\S{{1,253}} {_HOST}: ssh"
    rf"|have bad TPUs are: {_HOST}|task with address {_HOST}:\d{{1,5}} missed"
)
_PEER_RANKS = re.compile(
    r"Ranks? ([\d, ]{1,200}) failed to pass|\[([\d, ]{1,200})\] finished collective"
    r"|process rank (\d{1,6})|rank (\d{1,6}) died"
    r"|invoked on rank (\d{1,6})\b(?! in communicator (?!MPI_COMM_WORLD))"
    r"|missing ranks: ([\d, ]{1,200})|\n(\d{1,6}): \["
    r"|Process name: \[(?:\[\d{1,9},\d\]|[^\s,]{1,300}),(\d{1,6})\]"
    r"|srun: error: \S{1,200} tasks? ([\d,-]{1,200}):|ncclUniqueId from \[(\d{1,6})\]"
)
_PEER_TASKS = re.compile(r"/job:(?:jax_)?(\w{1,30})/replica:0/task:(\d{1,6})")
_NOT_BLAMED = re.compile(r"first task at the barrier: \S{1,80}|from remote target \S{1,80}")
_OWN_HOSTS = {
    "host      :": re.compile(rf"host +: {_HOST}"),
    "addr=[": re.compile(rf"addr=\[{_ADDRESS}\]"),
    "NCCL INFO Bootstrap": re.compile(rf".{{20,22}} Using (?:\[0\])?[\w.-]{{1,20}}:{_ADDRESS}<"),
}
_NCCL_HOST = re.compile(rf"{_HOST}:\d{{1,9}}:\d{{1,9}} \[\d{{1,3}}\] ")
_IP = re.compile(r"(?:::ffff:)?(\d{1,3})[.-](\d{1,3})[.-](\d{1,3})[.-](\d{1,3})(?:$|\.)")
_NUMERIC = re.compile(r"rank \d{1,6}|\d{1,3}(?:\.\d{1,3}){3}")
_POD_SUFFIX = re.compile(r"(?<=\d)-[a-z0-9]{5}$")
_INDEX = re.compile(r"(?<!\d)\d{1,6}$")


@lru_cache(maxsize=1024)
def normal(host: str) -> str:
    if ip := _IP.match(host):
        return ".".join(ip.groups())
    return host.lower().partition("%" if ":" in host else ".")[0]


def is_address(name: str) -> bool:
    """Say whether a name is an IP or a host's, and not a rank's or a task's."""
    return " " not in name


def is_numeric(name: str) -> bool:
    """Say whether a name is a rank's number or an IP, and so can hold no other text of a log."""
    return _NUMERIC.fullmatch(name) is not None


def peers_in(complaint: str) -> tuple[str, ...]:
    return _peers_in(mask(complaint)) if _may_name_peers(shape_of(complaint)) else ()


@lru_cache(maxsize=64)
def _may_name_peers(shape: bytes) -> bool:
    """Victims complain in the same words, so most complaints are ruled out by an earlier one."""
    return bool(_peers_in(shape.decode()))


def _peers_in(complaint: str) -> tuple[str, ...]:
    hosts = [normal(match[match.lastindex or 0]) for match in _PEER_HOSTS.finditer(complaint)]
    names = [host for host in hosts if host not in ("localhost", "127.0.0.1", "::1")]
    for match in _PEER_RANKS.finditer(complaint):
        names += (f"rank {int(n)}" for n in re.findall(r"\d+", match[match.lastindex or 0]))
    if "/job:" in complaint:
        tasks = _PEER_TASKS.findall(_NOT_BLAMED.sub("", complaint))
        names += (f"task {job}-{index}" for job, index in tasks if job != "localhost")
    return tuple(dict.fromkeys(names))[:_MAX_PEERS]


def own_names(text: str, processes: Iterable[str]) -> list[str]:
    """Return the names that a log gives itself."""
    hosts = [
        match[1]
        for words, pattern in _OWN_HOSTS.items()
        if (found := text.rfind(words)) >= 0 and (match := pattern.match(text, found))
    ]
    if (found := text.rfind(" NCCL ")) >= 0:
        hosts += _NCCL_HOST.findall(text[max(0, found - 300) : found + 1])[-1:]
    ranks = [f"rank {process[4:]}" for process in processes if process.startswith("rank")]
    return [*map(normal, hosts), *sorted(ranks)[:_MAX_OWN_RANKS]]


class Directory:
    """Finds the log that a name means."""

    def __init__(self, endings: Sequence[Ending]) -> None:
        self._known: dict[str, list[Ending]] = defaultdict(list)
        self._indexed: dict[int, list[Ending]] = defaultdict(list)
        self._hosts_follow_index = self._ranks_follow_index = True
        sorts = [set(map(_sort, e.aliases)) for e in endings if e.role is not Role.IDLE]
        self._sorts_of_all = set.intersection(*sorts) if sorts else set()
        for ending in endings:
            stem = _POD_SUFFIX.sub("", normal(ending.name.rpartition("/")[2]))
            task = f"task {'-'.join(stem.split('-')[-2:])}"
            for name in {stem, task, *ending.aliases}:
                self._known[name].append(ending)
            index = _index(stem)
            if index is not None:
                self._indexed[index].append(ending)
            for name in ending.aliases:
                if _index(name) not in (index, None) and not re.search("[.:]", name):
                    self._hosts_follow_index &= not is_address(name)
                    self._ranks_follow_index &= is_address(name)

    def find(self, name: str) -> Ending | None:
        found = self._known.get(name) or self._by_index(name)
        return found[0] if len(found) == 1 else None

    def find_all(self, names: Iterable[str]) -> list[Ending]:
        """A rank's number is used only where no host is found, since it takes more guessing."""
        found = {name: ending for name in names if (ending := self.find(name))}
        exact = [e for name, e in found.items() if name in self._known]
        hosts = [e for name, e in found.items() if is_address(name)]
        return list({e.name: e for e in exact or hosts or found.values()}.values())

    def knows_all_like(self, name: str) -> bool:
        """Say whether we know every rank's IP, host or number, whichever of those the name is."""
        return _sort(name) in self._sorts_of_all

    def _by_index(self, name: str) -> list[Ending]:
        """Take `worker-2` or `rank 2` for `node2.log`, unless some log shows that they differ."""
        if is_address(name):
            fits = self._hosts_follow_index and bool(re.search(r"-(?:0|[1-9]\d*)$", name))
        else:
            fits = self._ranks_follow_index and name.startswith(("rank ", "task worker-"))
        index = _index(name)
        if not fits or index is None:
            return []
        found = self._indexed.get(index, [])
        return list(filter(_may_be_any_host, found)) if is_address(name) else found


def _may_be_any_host(ending: Ending) -> bool:
    """A rank's number is no host's, since a host may run eight ranks, or come after a master."""
    is_of_a_rank = rank_in_name(ending.name) is not None and ending.role is not Role.IDLE
    return not is_of_a_rank and "host" not in map(_sort, ending.aliases)


def _sort(name: str) -> str:
    return name[:4] if " " in name else "v6" if ":" in name else "v4" if "." in name else "host"


def _index(name: str) -> int | None:
    match = _INDEX.search(name)
    return int(match[0]) if match else None
