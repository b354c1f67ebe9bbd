"""Lists objects of several kinds at once, a page at a time."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

from reconciler.model.kinds import RUNS_VIEW, ViewRow
from reconciler.reading import places
from reconciler.reading.places import Place
from reconciler.reading.queries import Conditions, Filter, plain
from reconciler.reading.snapshots import FOR_LISTS, snapshot
from reconciler.store.connection import Connection

# A row's place in the API's order: its cluster, namespace, name and UID.
Key = tuple[str, str, str, str]

# A run that is deleted as soon as it fails would otherwise never be seen on the page.
FAILURES_LINGER = timedelta(days=1)
# The groups that the page Now sorts objects into. `all` holds the other two, and the rest.
GROUPS = ("trouble", "waiting", "all")

_KEY = "cluster, namespace, name, uid"
# The C collation folds only ASCII letters, in a fraction of the time.
_HAS_WORD = """
strpos(lower(concat_ws(' ', v.namespace || '/' || v.name, v.created_by, v.team, v.cause)
             COLLATE "C"), lower({} COLLATE "C")) > 0
"""
# Nearly all objects are well. Counting every one of those would take longer than all the rest.
_WELL_COUNTED = 1000
_WORST_FIRST = """
WITH found AS ({found})
SELECT * FROM (
    SELECT count(*) FILTER (WHERE class = 'trouble'), count(*) FILTER (WHERE class = 'waiting'),
           count(*) FILTER (WHERE class = 'all'),
           coalesce(sum(held) FILTER (WHERE class = 'trouble'), 0)
    FROM found) AS totals
LEFT JOIN (
    SELECT * FROM found WHERE $1 IN (class, 'all')
    ORDER BY class <> 'trouble', held DESC, stuck DESC, since DESC, uid
    OFFSET {offset:d} LIMIT {limit:d}) AS page ON true
ORDER BY class <> 'trouble', held DESC, stuck DESC, since DESC, uid
"""


@dataclass(frozen=True)
class Search:
    # Unlike in other queries, its kinds may be any mix.
    wanted: Filter
    # Each of these words is part of the name, the namespace, the user, the team or the cause.
    words: Sequence[str] = ()
    team: str | None = None
    # Only rows in these places are found. None means everywhere.
    places: Collection[Place] | None = None


@dataclass(frozen=True)
class Sizes:
    trouble: int
    waiting: int
    all: int
    # Counting stopped early, so `all` is only the least that there are.
    is_cut: bool
    # These are held by the objects that are in trouble.
    gpus: float


async def in_order(
    connection: Connection, search: Search, after: Key | None, limit: int
) -> tuple[list[ViewRow], Key | None]:
    """Return the rows that follow `after`, each with its `kind`, and the last key if more do."""
    arguments: list[object] = []
    parts, first = [], f"ORDER BY {_KEY} LIMIT {limit + 1:d}"
    for wanted, where in _parts(search, arguments):
        if not wanted.deleted:
            where.add("v.deleted_at IS NULL")
        if after:
            where.add(f"({_KEY}) > ({{}}, {{}}, {{}}, {{}})", *after)
        for kind in wanted.kinds:  # an index has each kind's rows in order
            one = where.bind("v.kind = {}", kind.title) if wanted.kinds[1:] else "true"
            parts.append(f"(SELECT {_KEY} FROM {wanted.view} AS v WHERE {where} AND {one} {first})")
    query = f"SELECT * FROM ({' UNION ALL '.join(parts)}) AS every_kind {first}"
    keys = await connection.fetch(query, *arguments)
    last = tuple(keys[limit - 1]) if keys[limit:] else None
    return await _whole_rows(connection, search, keys[:limit]), last


async def worst_first(
    connection: Connection, search: Search, group: str, offset: int, limit: int
) -> tuple[list[ViewRow], Sizes]:
    """Return one page of a group, and the sizes of all groups."""
    arguments: list[object] = [group]
    every, unwell, well = [], [], []
    for wanted, where in _parts(search, arguments):
        failed = where.bind("v.phase = ANY({})", wanted.presentation.failed_phases)
        if not wanted.deleted:
            lingers = f"{failed} AND v.deleted_at > now() - {{}}::interval"
            where.add(f"(v.deleted_at IS NULL OR {lingers})", FAILURES_LINGER)
        trouble = f"v.stuck OR {failed}"
        is_unwell = f"({trouble} OR v.cause IS NOT NULL AND v.deleted_at IS NULL)"
        held = "0::float8" if wanted.kinds[0].cluster_scoped else "gpus_held"
        rest = f"{held} AS held, cluster, uid, since, stuck FROM {wanted.view} AS v WHERE {where}"
        sort = f"CASE WHEN {trouble} THEN 'trouble' WHEN {is_unwell} THEN 'waiting' ELSE 'all' END"
        every.append(f"SELECT {sort} AS class, {rest}")
        unwell.append(f"{every[-1]} AND {is_unwell}")
        well.append(f"SELECT 'all', {rest} AND {is_unwell} IS NOT TRUE")
    most = _WELL_COUNTED + 1
    capped = [*unwell, f"({' UNION ALL '.join(well)} LIMIT {most:d})"]
    # A search, or a page of all, has to read every row, and so does that only once.
    parts = every if search.words or group == "all" else capped
    query = _WORST_FIRST.format(found=" UNION ALL ".join(parts), offset=offset, limit=limit)
    async with snapshot(connection, FOR_LISTS):
        found = await connection.fetch(query, *arguments)
        rows = await _whole_rows(connection, search, [row for row in found if row["uid"]])
    troubled, waiting, others, gpus = found[0][:4]
    is_cut = parts is capped and others == most
    return rows, Sizes(troubled, waiting, troubled + waiting + others, is_cut, gpus)


def _by_view(wanted: Filter) -> Iterator[Filter]:
    if runs := [kind for kind in wanted.kinds if kind.is_run]:
        yield replace(wanted, kinds=runs)
    yield from (replace(wanted, kinds=[kind]) for kind in wanted.kinds if not kind.is_run)


def _parts(search: Search, arguments: list[object]) -> Iterator[tuple[Filter, Conditions]]:
    for wanted in _by_view(search.wanted):
        where = Conditions(wanted, "v", arguments)
        for word in search.words:
            where.add(_HAS_WORD, word)
        if search.team:
            where.add("v.team = {}", search.team)
        if search.places is not None:
            titles = {kind.title for kind in wanted.kinds}
            allowed = [place for place in search.places if place[1] in titles]
            if wanted.view == f"reconciler.{RUNS_VIEW}":
                form, values = places.condition(allowed, "v")
                where.add(form, *values)
            else:
                where.add("v.namespace = ANY({})", [namespace for namespace, _ in allowed])
        yield wanted, where


async def _whole_rows(connection: Connection, search: Search, keys: list[ViewRow]) -> list[ViewRow]:
    """Sorting keys and then fetching a page of rows is far cheaper than sorting whole rows."""
    order = [(key["cluster"], key["uid"]) for key in keys]
    rows = {}
    for wanted in _by_view(search.wanted) if order else ():
        query = f"""SELECT * FROM {wanted.view}
                    WHERE (cluster, uid) IN (SELECT * FROM unnest($1::text[], $2::text[]))"""
        for row in await connection.fetch(query, *zip(*order, strict=True)):
            rows[row["cluster"], row["uid"]] = {"kind": wanted.title} | plain(row)
    return [rows[key] for key in order if key in rows]
