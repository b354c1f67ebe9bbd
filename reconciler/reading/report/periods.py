"""Which time and which objects a report covers."""

from dataclasses import dataclass
from datetime import datetime

from reconciler.reading.access import Access, as_json, by_kind
from reconciler.util.errors import ReconcilerError
from reconciler.util.times import format_time

# A year's report reads millions of intervals.
QUERY_SECONDS = 120
# This SQL says whether a row of `cluster`, `namespace`, `kind` and `created_at` is covered.
# $1 to $5 are `Coverage.arguments`. The planner drops a test whose argument is NULL.
IN_CLUSTER = "($3::text IS NULL OR cluster = $3)"
IS_COVERED = f"""{IN_CLUSTER} AND ($4::text[] IS NULL
    OR namespace = ANY($4) AND created_at >= ($5::jsonb -> kind ->> namespace)::timestamptz)"""


@dataclass(frozen=True)
class Coverage:
    since: datetime
    until: datetime
    # None means all clusters.
    cluster: str | None = None
    # Only these objects are counted. None means all.
    allowed: Access | None = None

    def __post_init__(self) -> None:
        if self.since >= self.until:
            raise ReconcilerError(
                f"the period is empty: it begins at {format_time(self.since)}, "
                f"and ends at {format_time(self.until)}"
            )

    @property
    def arguments(self) -> tuple[object, ...]:
        if self.allowed is None:
            return self.since, self.until, self.cluster, None, None
        namespaces = sorted({namespace for namespace, _ in self.allowed})
        times = as_json(by_kind(self.allowed))
        return self.since, self.until, self.cluster, namespaces, times
