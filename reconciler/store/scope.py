"""One scope's statements. Each one that writes checks the fence itself."""

import uuid
from collections.abc import AsyncIterator, Callable, Sequence
from datetime import datetime, timedelta
from typing import Any, Generic

from reconciler import __version__
from reconciler.model.rows import D, Row, Stored, Write
from reconciler.store.batch import WRITE, arguments, listed
from reconciler.store.connection import Connection
from reconciler.util.decoding import Decoder, UndecodableError, convert, parse
from reconciler.util.times import parse_time, utcnow

# A statement has enough rows to be worth its commit, and too few to hold up the event loop.
BATCH_SIZE = 1000
# A scope that is silent for this long had its flags changed, and won't be back.
ABANDONED_AFTER = timedelta(days=1)

_ROW_COLUMNS = [name for name in Row.__struct_fields__ if name != "failures"]
_RECORD_TIMES = ("since", "changed_at")
_ROW_TIMES = ("created_at", "deleted_at", "last_failure_at")

_OUR_SCOPE = "(SELECT id FROM reconciler.scopes WHERE cluster = $1 AND md5(scope) = md5($2))"
_LOAD = f"""
SELECT json_build_object(
    'record', json_build_object(
        'row', json_build_object(
            {listed(_ROW_COLUMNS, "'{0}', o.{0}")},
            'failures', ARRAY(
                SELECT f FROM reconciler.failures AS f
                WHERE f.uid = o.uid AND f.cluster = o.cluster ORDER BY f.attempt)),
        {listed((*_RECORD_TIMES, "version"), "'{0}', o.{0}")}),
    'seq', o.seq, 'revision', o.revision,
    'ours', coalesce(o.scope_id = {_OUR_SCOPE}, false))::text
FROM reconciler.objects AS o
"""
_LOAD_LIVE = f"""{_LOAD}
WHERE scope_id = {_OUR_SCOPE} AND deleted_at IS NULL AND uid > $3 ORDER BY uid LIMIT {BATCH_SIZE}
"""
_LOAD_THESE = f"{_LOAD} WHERE cluster = $1 AND uid = ANY($3)"
_LOAD_ABANDONED = f"""{_LOAD}
WHERE deleted_at IS NULL AND scope_id = ANY(ARRAY(
    SELECT id FROM reconciler.scopes
    WHERE cluster = $1 AND scope <> $2 AND kind = $3 AND last_seen_at < now() - $4::interval))
LIMIT {BATCH_SIZE}
"""

_CLAIM = """
INSERT INTO reconciler.scopes AS old
    (cluster, scope, kind, token, version, claimed_at, last_seen_at)
VALUES ($1, $2, $3, $4, $5, now(), now())
ON CONFLICT (cluster, md5(scope)) DO UPDATE
    SET token = excluded.token, version = excluded.version, claimed_at = now()
    WHERE old.token = $6
RETURNING pg_postmaster_start_time()
"""
_IS_TENDED = """
SELECT greatest(claimed_at, last_seen_at) > now() - $3::interval
FROM reconciler.scopes WHERE cluster = $1 AND md5(scope) = md5($2)
"""
_COUNT_LIVE = f"""
SELECT count(*) FROM reconciler.objects WHERE scope_id = {_OUR_SCOPE} AND deleted_at IS NULL
"""
_HEARTBEAT = """
UPDATE reconciler.scopes SET last_seen_at = now() WHERE token = $1
RETURNING pg_postmaster_start_time()
"""


class FencedError(Exception):
    """Another process has taken over the scope, and nothing was written."""


class ScopeStore(Generic[D]):
    def __init__(
        self, connection: Connection, cluster: str, scope: str, kind: str, details: type[D]
    ) -> None:
        self.connection = connection
        self.token: uuid.UUID | None = None
        self._scope = (cluster, scope)
        self._kind = kind
        self._server_started: datetime | None = None
        parameter: Any = details
        self._shape: type[Stored[D]] = Stored[parameter]
        self._decoder = Decoder(self._shape)

    async def claim(self, entitled: Callable[[], bool]) -> bool:
        """Take the scope over from whoever has it.

        Entitlement is checked between reading the old token and replacing it. So a leader that
        freezes after the check finds, on waking, that its successor's token is not the one it read.
        """
        sql = "SELECT token FROM reconciler.scopes WHERE cluster = $1 AND md5(scope) = md5($2)"
        current = await self.connection.value(sql, *self._scope)
        if not entitled():
            return False
        self.token = uuid.uuid4()
        self._server_started = await self.connection.value(
            _CLAIM, *self._scope, self._kind, self.token, __version__, current
        )
        return self._server_started is not None

    async def heartbeat(self) -> bool:
        """Return whether the server is still the same; a pooler can hide a failover."""
        started = await self.connection.value(_HEARTBEAT, self.token)
        if started is None:
            raise FencedError
        return bool(started == self._server_started)

    async def is_tended(self, within: timedelta) -> bool:
        """Say whether whoever has the scope has given a sign of life lately."""
        return bool(await self.connection.value(_IS_TENDED, *self._scope, within))

    async def count_live(self) -> int:
        return int(await self.connection.value(_COUNT_LIVE, *self._scope))

    async def write(self, batch: Sequence[Write[D]]) -> list[str]:
        """Commit a batch, and return the UIDs left out because their rows weren't as expected."""
        [(allowed, conflicts, _)] = await self.connection.fetch_often(
            WRITE, self.token, *arguments(batch)
        )
        if not allowed:
            raise FencedError
        return list(conflicts)

    async def load_live(self) -> AsyncIterator[Stored[D]]:
        after = ""
        while page := await self._load(_LOAD_LIVE, after):
            for stored in page:
                yield stored
            after = page[-1].record.row.uid

    async def load(self, uids: Sequence[str]) -> AsyncIterator[Stored[D]]:
        for start in range(0, len(uids), BATCH_SIZE):
            for stored in await self._load(_LOAD_THESE, uids[start : start + BATCH_SIZE]):
                yield stored

    async def load_abandoned(self) -> list[Stored[D]]:
        return await self._load(_LOAD_ABANDONED, self._kind, ABANDONED_AFTER)

    async def _load(self, sql: str, *arguments: object) -> list[Stored[D]]:
        rows = await self.connection.fetch(sql, *self._scope, *arguments)
        return [self._decode(row[0].encode()) for row in rows]

    def _decode(self, data: bytes) -> Stored[D]:
        try:
            return self._decoder.decode(data)
        except UndecodableError:
            # If the row's details can't be read, we drop them and judge from the cluster alone.
            value = parse(data)
            record, row = value["record"], value["record"]["row"]
            row |= {"details": {}, "failures": [], "labels": {}}
            for holder, keys in ((record, _RECORD_TIMES), (row, _ROW_TIMES)):
                for key in keys:
                    holder[key] = holder[key] and (parse_time(holder[key]) or utcnow())
            return convert(value, self._shape)
