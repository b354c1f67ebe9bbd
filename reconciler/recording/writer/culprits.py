"""Saves the culprits that a standby saw while the leader's watch was down."""

from collections import defaultdict
from itertools import islice
from typing import Any

from reconciler.engine.buffer import RowBuffer
from reconciler.model.rows import Failure
from reconciler.store import culprits
from reconciler.store.connection import Connection
from reconciler.store.database import Database
from reconciler.store.scope import BATCH_SIZE

_Attempt = tuple[str, int]  # a run's UID, and the attempt's number


class MissedCulprits:
    def __init__(self, buffer: RowBuffer[Any], database: Database, cluster: str) -> None:
        self._buffer = buffer
        self._url = database.url
        self._cluster = cluster
        # The database is known to name a pod for these attempts.
        self._settled: set[_Attempt] = set()
        database.on_replaced.append(self._settled.clear)

    async def save(self) -> None:
        known = {
            (uid, failure.attempt): failure
            for uid, entry in self._buffer.entries.items()
            for failure in entry.record.row.failures
            if failure.pod
        }
        self._settled &= known.keys()
        unsettled = iter(known.keys() - self._settled)
        async with Connection(self._url) as connection:
            while batch := set(islice(unsettled, BATCH_SIZE)):
                offer: dict[str, list[Failure]] = defaultdict(list)
                for uid, attempt in batch:
                    offer[uid].append(known[uid, attempt])
                awaited = await culprits.add_missing(connection, self._cluster, offer)
                self._settled |= batch - awaited
