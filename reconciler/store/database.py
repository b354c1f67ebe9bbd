"""The database as the controller sees it: prepared once, then up or down."""

import asyncio

import structlog

from reconciler.store.connection import Connection, DatabaseError, UnavailableError
from reconciler.store.schema import migrate
from reconciler.store.url import DatabaseUrl
from reconciler.telemetry.metrics import Metrics
from reconciler.util.backoff import Backoff

log = structlog.get_logger()

# The waits are short, so that rows catch up within seconds of the database's return.
RETRY = Backoff(first=0.1, longest=2)
# Standbys and idle leaders write nothing, so they ping to learn whether the database is up.
PING_SECONDS = 5


class Database:
    def __init__(self, url: DatabaseUrl, metrics: Metrics) -> None:
        self.url = url
        self.prepared = asyncio.Event()
        # What each user of the database is failing with.
        self._failures: dict[object, str] = {}
        metrics.gauge(
            "reconciler_database_up",
            "1 while PostgreSQL answers and takes our writes.",
            lambda: self.is_up,
        )

    @property
    def is_up(self) -> bool:
        return self.prepared.is_set() and not self._failures

    def problem(self) -> str | None:
        """An outage after the schema is in place doesn't make us unready: we keep watching."""
        return None if self.prepared.is_set() else self._failures.get(self, "not prepared yet")

    def note_failure(self, user: object, error: DatabaseError) -> None:
        if not self._failures:
            log.error("can't use the database; will keep watching and trying", error=str(error))
        self._failures[user] = str(error)

    def note_success(self, user: object) -> None:
        if self._failures.pop(user, None) and not self._failures:
            log.info("the database works again")

    async def run(self) -> None:
        if self.url.ignored:
            log.warning("ignoring parameters of the database URL", names=self.url.ignored)
        async with Connection(self.url) as connection:
            await self._prepare(connection)
            while True:
                await asyncio.sleep(RETRY.longest if self._failures else PING_SECONDS)
                try:
                    await connection.script("SELECT")
                    self.note_success(self)
                except DatabaseError as error:
                    self.note_failure(self, error)

    async def _prepare(self, connection: Connection) -> None:
        """Wait for a server that is away. One that refuses us ends the program."""
        failures = 0
        while not self.prepared.is_set():
            try:
                count = await migrate(connection)
            except UnavailableError as error:
                self.note_failure(self, error)
                await asyncio.sleep(RETRY.delay(failures))
                failures += 1
            else:
                self.note_success(self)
                log.info("the schema is in place", database=self.url.place, migrations=count)
                self.prepared.set()
