"""Where a period's GPU time went, as data. `report` and the web pages show it."""

import json
from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, date, datetime, timedelta
from typing import Any

import msgspec

from reconciler.model import usage
from reconciler.reading import usage_sql
from reconciler.reading.nodes import nodes
from reconciler.reading.periods import QUERY_SECONDS, Coverage
from reconciler.reading.queries import STALE_AFTER
from reconciler.reading.suspects import NodeRecord
from reconciler.store.connection import Connection
from reconciler.util.times import LONG_AGO, utcnow

GROUPINGS = ("namespace", "team", "user", "kind", "queue")
UPPER_BOUNDS = (
    "We can't see checkpoints, so the time in failed attempts is the most that can have been lost, "
    "and running / held is the most that goodput can be."
)
# Objects that have no team, user, queue or label are grouped under this name.
NO_NAME = "(none)"

_DAY_SECONDS = 86400
_HOUR_SECONDS = 3600


class Hours(msgspec.Struct, kw_only=True):
    """GPU-hours. The six states add up to `held`; the last two figures stand beside them."""

    held: float = 0
    running: float = 0
    starting: float = 0
    recovering: float = 0
    stuck: float = 0
    idle: float = 0
    leftover: float = 0
    queued: float = 0
    in_failed_attempts: float = 0

    def add(self, figure: str, seconds: float) -> None:
        for name in (figure, "held") if figure in usage.STATES else (figure,):
            setattr(self, name, getattr(self, name) + seconds / _HOUR_SECONDS)


class Group(Hours):
    name: str


class Day(Hours):
    """A day in UTC. It has no `in_failed_attempts`."""

    day: date


class Waster(Hours):
    cluster: str
    kind: str
    namespace: str
    name: str
    uid: str
    team: str | None
    # All but `starting` and the `running` time of attempts that didn't fail.
    wasted: float = 0


class Cost(msgspec.Struct):
    cause: str
    error_kind: str | None
    failures: int = 0
    recovering: float = 0
    stuck: float = 0


class Gap(msgspec.Struct):
    """A time in which no controller watched these kinds."""

    cluster: str
    kinds: list[str]
    since: datetime
    until: datetime


class Report(msgspec.Struct, kw_only=True):
    since: datetime
    until: datetime
    by: str
    # When the first interval of all began. It is None if there has never been one.
    data_since: datetime | None
    unwatched: list[Gap]
    # These objects claimed devices through Dynamic Resource Allocation, which aren't counted.
    objects_with_claims: int
    note: str = UPPER_BOUNDS
    total: Hours
    groups: list[Group]
    days: list[Day]
    causes: list[Cost]
    runs: list[Waster]
    nodes: list[NodeRecord]

    @property
    def is_empty(self) -> bool:
        return not (self.groups or self.causes)


def check_grouping(by: str) -> str:
    """Return a grouping unchanged, or raise a ValueError that lists the choices."""
    key = by.removeprefix("label:")
    if by in GROUPINGS or (key and key != by and key.isascii() and key.isprintable()):
        return by
    raise ValueError(f"can't group by {by!r}; choose from {', '.join(GROUPINGS)} or label:KEY")


async def report(connection: Connection, coverage: Coverage, by: str = "namespace") -> Report:
    label = check_grouping(by).removeprefix("label:") if by not in GROUPINGS else None
    sql = usage_sql.REPORT.format(group=usage_sql.GROUP_NAMES.get(by, "labels ->> $6"))
    [(text,)] = await connection.fetch(sql, *coverage.arguments, label, seconds=QUERY_SECONDS)
    found = json.loads(text)
    groups: dict[str, Group] = {}
    total = Hours()
    for name, figure, seconds in found["groups"]:
        groups.setdefault(name or NO_NAME, Group(name=name or NO_NAME)).add(figure, seconds)
        total.add(figure, seconds)
    data_since = await connection.value(usage_sql.DATA_SINCE, coverage.cluster)
    return Report(
        since=coverage.since,
        until=coverage.until,
        by=by,
        data_since=data_since,
        unwatched=await _gaps(connection, coverage, data_since),
        objects_with_claims=found["with_claims"],
        total=total,
        groups=sorted(groups.values(), key=lambda group: (-group.held, -group.queued, group.name)),
        days=_days(found["days"]),
        causes=_costs(found["failures"], found["costs"]),
        runs=list(map(_waster, found["wasters"])),
        nodes=await nodes(connection, coverage),
    )


def _days(spans: Iterable[list[Any]]) -> list[Day]:
    """Spread sums of intervals over their days, given the time in their first and last day."""
    days: dict[int, Day] = {}

    def add(number: int, state: str, seconds: float) -> None:
        if number not in days:
            days[number] = Day(day=(LONG_AGO + timedelta(days=number)).date())
        days[number].add(state, seconds)

    # The GPUs that are held all day long change by these steps.
    steps: dict[int, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for state, first, last, gpus, in_first, seconds in spans:
        add(first, state, in_first)
        if last > first:
            add(last, state, seconds - in_first - gpus * (last - first - 1) * _DAY_SECONDS)
            steps[first + 1][state] += gpus
            steps[last][state] -= gpus
    all_day: dict[str, float] = defaultdict(float)
    for number in range(min(days), max(days) + 1) if days else ():
        for state in (*usage.STATES, usage.QUEUED):
            all_day[state] = max(0, round(all_day[state] + steps[number][state], 6))
            add(number, state, all_day[state] * _DAY_SECONDS)
    return [days[number] for number in sorted(days)]


def _costs(failures: Iterable[list[Any]], costs: Iterable[list[Any]]) -> list[Cost]:
    found = {(cause, kind): Cost(cause, kind, count) for cause, kind, count in failures}
    for cause, kind, state, seconds in costs:
        # An object may be stuck for a cause that has failed only others, or nobody.
        kinds = [theirs for other, theirs in found if other == cause]
        key = cause, kind or (kinds[0] if len(kinds) == 1 else None)
        cost = found.setdefault(key, Cost(*key))
        setattr(cost, state, getattr(cost, state) + seconds / _HOUR_SECONDS)
    return sorted(found.values(), key=lambda c: (-c.recovering - c.stuck, -c.failures, c.cause))


def _waster(values: dict[str, Any]) -> Waster:
    figures, wasted = values.pop("figures"), values.pop("wasted")
    waster = Waster(**values, wasted=wasted / _HOUR_SECONDS)
    for figure, seconds in figures:
        waster.add(figure, seconds)
    return waster


async def _gaps(
    connection: Connection, coverage: Coverage, data_since: datetime | None
) -> list[Gap]:
    """Join the gaps of one cluster's kinds where they overlap, as a restart makes one for each."""
    since, until = max(coverage.since, data_since or LONG_AGO), min(coverage.until, utcnow())
    kinds = None if coverage.allowed is None else list({kind for _, kind in coverage.allowed})
    arguments = (since, until, coverage.cluster, kinds, STALE_AFTER)
    gaps: list[Gap] = []
    for cluster, kind, start, end in await connection.fetch(usage_sql.GAPS, *arguments):
        last = gaps[-1] if gaps and gaps[-1].cluster == cluster else None
        if last and abs(start - last.since) + abs(end - last.until) < STALE_AFTER:
            last.kinds = sorted({*last.kinds, kind})
            last.until = max(last.until, end.astimezone(UTC))
        else:
            gaps.append(Gap(cluster, [kind], start, end))
    return gaps
