"""The way in: digest each log with `read_ending`, then hand the endings to `diagnose`."""

from collections.abc import Sequence

from msgspec.structs import replace

from reconciler.logs.compare import Comparison, in_order, weigh
from reconciler.logs.model import Diagnosis, Ending, Role
from reconciler.logs.one_process.ending import read_ending
from reconciler.logs.peer_names import Directory, is_address, is_numeric
from reconciler.model.causes import error_kind
from reconciler.util.text import printable

__all__ = ["diagnose", "named_peers", "read_ending"]

# Several logs share this many relayed ranks between them.
_MOST_RELAYED = 1024
_LEAST_SHARE = 16


def diagnose(endings: Sequence[Ending], *, complete: bool = True) -> Diagnosis | None:
    """Return None when no log shows a failure. `complete` says that every rank's log was read."""
    endings = _bounded(endings)
    complete = complete and not any(ending.may_lack_ranks for ending in endings)
    ranks, holders = _ranks(endings)
    if not any(rank.shows_error and rank.role is not Role.IDLE for rank in ranks):
        return None
    verdict = weigh(ranks, complete)
    culprit = verdict.culprit.name if verdict.culprit else None
    label = None
    if culprit in holders:
        culprit, label = holders[culprit], culprit
        if len(endings) > 1:
            who = label if is_numeric(label) else "A process"
            why = f"{who} failed, but nothing says which of the workers ran it."
            verdict = verdict._replace(scope="unknown", why=why)
            culprit = None
    return Diagnosis(
        verdict.scope,
        culprit,
        verdict.cause,
        error_kind(verdict.cause, verdict.scope),
        _summary(verdict),
        verdict.quoted.excerpt,
        printable(verdict.why),
        label,
    )


def named_peers(endings: Sequence[Ending]) -> list[str]:
    """Return the IPs and the short host names that are blamed, the earliest complaint's first."""
    parts = [part for each in _bounded(endings) for part in (each, *each.relayed) if part.peers]
    peers = (peer for part in in_order(parts) for peer in part.peers)
    return list(dict.fromkeys(filter(is_address, peers)))


def _bounded(endings: Sequence[Ending]) -> Sequence[Ending]:
    """Where many logs each relay many ranks, keep the first of each, which are its strongest."""
    merged = sum(bool(ending.relayed) for ending in endings)
    if merged < 2:
        return endings
    share = max(_LEAST_SHARE, _MOST_RELAYED // merged)
    return [
        ending
        if len(ending.relayed) <= share
        else replace(
            ending,
            relayed=ending.relayed[:share],
            may_lack_ranks=ending.may_lack_ranks or not ending.relayed[share].victim,
        )
        for ending in endings
    ]


def _ranks(endings: Sequence[Ending]) -> tuple[list[Ending], dict[str, str]]:
    """Credit what a launcher relays to the worker that printed it.

    Returns one ending for each rank. Where a worker has no log of its own, the ending is named by
    its label, and the dictionary gives the log that holds it.
    """
    workers = [e for e in endings if e.role in (Role.IDLE, Role.QUIET) and not e.relayed]
    launched = any(worker.role is Role.IDLE for worker in workers)
    directory = Directory(workers)
    holders: dict[str, str] = {}
    ranks: list[Ending] = []
    for ending in endings:
        if ending.role in (Role.FAULT, Role.SUSPECT) and ending.peers and workers:
            # The launcher relayed this error without a label, and then said whose it was.
            named = directory.find_all(filter(is_address, ending.peers))
            if len(named) == 1:
                ending = _moved(ending, named[0])
            elif launched:
                holders[ending.peers[-1]] = ending.name
                ending = replace(ending, name=ending.peers[-1], name_is_quoted=True)
        for part in ending.relayed:
            # A launcher's report gives the host of the rank that it names.
            reported = ending.peers if part.name in ending.peers else ()
            named = directory.find_all(filter(is_address, (*part.aliases, *reported)))
            if len(named) == 1:
                ranks.append(_moved(part, named[0]))
            elif launched or len(endings) == 1:
                holders[part.name] = ending.name
                ranks.append(part)
            else:
                ranks.append(_moved(part, ending))
        ranks.append(ending)
    strongest: dict[str, Ending] = {}
    for rank in sorted(ranks, key=lambda rank: (rank.role, not rank.shows_error)):
        strongest.setdefault(rank.name, rank)
    return list(strongest.values()), holders


def _moved(ending: Ending, to: Ending) -> Ending:
    aliases = (*to.aliases, *ending.aliases)
    return replace(ending, name=to.name, aliases=aliases, name_is_quoted=False)


def _summary(verdict: Comparison) -> str:
    quoted = verdict.quoted
    if verdict.culprit and verdict.culprit is not quoted:
        return f"It printed no error. Another log says: {quoted.summary}"
    return quoted.summary or f"It exited with code {quoted.exit_code}, and printed no error."
