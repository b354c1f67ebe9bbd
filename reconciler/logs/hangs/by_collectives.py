"""Lines up the collectives of the ranks' flight records, and finds who is missing from one."""

import re
from collections import Counter
from contextlib import suppress
from pathlib import PurePosixPath

import msgspec

from reconciler.logs.hangs.frames import as_excerpt, shown
from reconciler.logs.model import Diagnosis, Scope
from reconciler.logs.parse.flight_recorder import Collective, FlightRecord
from reconciler.logs.parse.stack_dumps import StackFrame
from reconciler.model.causes import NO_PROGRESS, error_kind
from reconciler.util.text import plural

# These operations take tensors of the same size from every rank.
_SAME_SIZE = ("all_reduce", "broadcast")
_RANKS_SHOWN = 8


class RankRecord:
    """What matters of one rank's dump, so that the rest can be dropped."""

    def __init__(self, source: str, record: FlightRecord) -> None:
        self.source = source
        # Only the file's name says whose dump it is.
        number = re.search(r"(?<!\d)\d{1,6}$", PurePosixPath(source).name.partition(".")[0])
        self.rank = int(number[0]) if number else None
        collectives = [entry for entry in record.entries if not entry.is_p2p]
        self.last = {entry.process_group[0]: entry for entry in collectives}
        pending = [entry for entry in reversed(collectives) if entry.is_pending]
        self.waits_in = {entry.process_group[0]: entry for entry in pending}
        self.is_waiting = any(entry.is_pending for entry in record.entries)
        self.members = {group: record.members(group) for group in self.waits_in}

    @property
    def name(self) -> str:
        return shown(self.source) if self.rank is None else f"rank {self.rank}"


def diagnose_collectives(records: list[RankRecord]) -> Diagnosis:
    groups = sorted({group for record in records for group in record.waits_in})
    if not groups:
        outside = len(records) > 1 and not any(record.is_waiting for record in records)
        summary = f"None of the {plural(len(records), 'rank')} waits in a collective."
        why = "If the run is stuck, it is outside collectives. Stack dumps show where."
        return _answer("all" if outside else "unknown", summary, why)
    absent = {record: group for group in groups for record in _absent_from(group, records)}
    if len(absent) == 1:
        record, group = absent.popitem()
        summary = f"{_waiting(group, records)}; {record.name} has not entered it"
        why = "It is the only rank that is behind, and it waits for nobody."
        return _answer("one", summary, why, record, record.last.get(group))
    for group in groups if not absent else ():
        if mismatch := _mismatch(group, records):
            return mismatch
    members = {rank for record in records for ranks in record.members.values() for rank in ranks}
    missing = sorted(members - {record.rank for record in records})
    why = "No one rank is behind the others."
    if absent:
        why = f"{len(absent)} ranks are behind, and wait for nobody."
    elif missing:
        why = f"There is no dump of rank {', '.join(map(str, missing[:_RANKS_SHOWN]))}."
    return _answer("unknown", _waiting(groups[0], records), why)


def _first_pending(group: str, records: list[RankRecord]) -> dict[RankRecord, Collective]:
    waiting = {record: record.waits_in[group] for record in records if group in record.waits_in}
    first = min(entry.collective_seq_id for entry in waiting.values())
    return {record: entry for record, entry in waiting.items() if entry.collective_seq_id == first}


def _absent_from(group: str, records: list[RankRecord]) -> list[RankRecord]:
    """A rank that is held up in another group's collective is a victim too."""
    witness, awaited = _first_pending(group, records).popitem()
    return [
        record
        for record in records
        if not record.is_waiting
        and (group in record.last or record.rank in witness.members[group])
        and record.last.get(group, Collective()).collective_seq_id < awaited.collective_seq_id
    ]


def _mismatch(group: str, records: list[RankRecord]) -> Diagnosis | None:
    pending = _first_pending(group, records)
    counts = Counter(map(_signature, pending.values()))
    if len(counts) == 1:
        return None
    rarest = min(pending, key=lambda record: counts[_signature(pending[record])])
    others = [record for record in pending if record is not rarest]
    summary = f"{_waiting(group, others)}; {rarest.name} is in {_signature(pending[rarest])}"
    if len(pending) < 3 or sorted(counts.values()) != [1, len(others)]:
        why = "The ranks disagree on a collective, and no majority shows."
        return _answer("unknown", summary, why, cause="CollectiveMismatch")
    why = "It ran a different collective from the one that the others agree on."
    return _answer("one", summary, why, rarest, pending[rarest], cause="CollectiveMismatch")


def _signature(entry: Collective) -> str:
    sizes = f" of {entry.input_sizes}" if entry.operation in _SAME_SIZE else ""
    return shown(entry.operation + sizes)


def _waiting(group: str, records: list[RankRecord]) -> str:
    pending = _first_pending(group, records)
    entry = next(iter(pending.values()))
    who = f"{len(pending)} ranks wait" if len(pending) > 1 else "1 rank waits"
    return f"{who} in {_signature(entry)}, number {entry.collective_seq_id} of group {shown(group)}"


def _answer(
    scope: Scope,
    summary: str,
    why: str,
    culprit: RankRecord | None = None,
    last: Collective | None = None,
    cause: str = NO_PROGRESS,
) -> Diagnosis:
    excerpt = ""
    with suppress(msgspec.ValidationError):
        if last and last.frames:
            frames = as_excerpt(msgspec.convert(last.frames, list[StackFrame])[:40])
            excerpt = f"Its last collective was started here:\n{frames}"
    return Diagnosis(
        scope=scope,
        culprit=culprit.source if culprit else None,
        cause=cause,
        error_kind=error_kind(cause, scope),
        summary=summary,
        excerpt=excerpt,
        why=why,
        global_rank=culprit.rank if culprit else None,
    )
