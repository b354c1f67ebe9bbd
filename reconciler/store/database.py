"""The database as the controller sees it: up or down, and maybe not the one that it was."""

import asyncio
from collections.abc import Awaitable, Callable

import structlog

from reconciler.store import schema
from reconciler.store.connection import Connection, DatabaseError, SetupError, UnavailableError
from reconciler.store.url import DatabaseUrl
from reconciler.telemetry.metrics import Metrics
from reconciler.util.backoff import Backoff

log = structlog.get_logger()

# The waits are short, so that rows catch up within seconds of the database's return.
RETRY = Backoff(first=0.1, longest=2)
# Standbys and idle leaders write nothing, so they ping to learn whether the database is up.
PING_SECONDS = 5
# An outage logs this many different causes. An error may hold a number that differs each time.
_MOST_CAUSES = 20

# The answer changes with a restart or a failover, and when the rows' table is replaced or emptied.
_INCARNATION = """
SELECT pg_postmaster_start_time(), pg_relation_filenode(to_regclass('reconciler.objects'))
"""

# Raises an error if this process may not write to the database.
Admit = Callable[[Connection], Awaitable[None]]


class Database:
    def __init__(self, url: DatabaseUrl, metrics: Metrics, admit: Admit | None = None) -> None:
        self.url = url
        self.prepared = asyncio.Event()
        # This is set by the first failure, and stays set.
        self.has_failed = asyncio.Event()
        # These are called when the rows may no longer be those that were written.
        self.on_replaced: list[Callable[[], None]] = []
        self._admit = admit
        self._incarnation: tuple[object, ...] | None = None
        self._has_seen_schema = self._lacks_schema = False
        self._migration_count = len(schema.known_migrations())
        # What each user of the database is failing with, and what this outage has logged.
        self._failures: dict[object, str] = {}
        self._causes: set[str] = set()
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
        if self.prepared.is_set() and not self._lacks_schema:
            return None
        return self._failures.get(self, "not prepared yet")

    def note_failure(self, user: object, error: DatabaseError) -> None:
        cause = self._failures[user] = str(error)
        self.has_failed.set()
        if cause not in self._causes and len(self._causes) < _MOST_CAUSES:
            self._causes.add(cause)
            log.error("can't use the database; will keep watching and trying", error=cause)

    def note_success(self, user: object) -> None:
        if self._failures.pop(user, None) and not self._failures:
            self._causes.clear()
            log.info("the database works again")

    async def run(self) -> None:
        if self.url.ignored:
            log.warning("ignoring parameters of the database URL", names=self.url.ignored)
        async with Connection(self.url) as connection:
            await self._wait_for_first_use(connection)
            while True:
                await asyncio.sleep(RETRY.longest if self._failures else PING_SECONDS)
                try:
                    await self._ping(connection)
                    self.note_success(self)
                except DatabaseError as error:
                    self.note_failure(self, error)

    async def _wait_for_first_use(self, connection: Connection) -> None:
        """Wait for a server that is away. One that refuses us ends the program."""
        failures = 0
        while not self.prepared.is_set():
            try:
                await self._prepare(connection)
            except UnavailableError as error:
                self.note_failure(self, error)
                await asyncio.sleep(RETRY.delay(failures))
                failures += 1
            else:
                self.note_success(self)
                self.prepared.set()

    async def _prepare(self, connection: Connection) -> None:
        count = await schema.migrate(connection)
        if count or not self._has_seen_schema:
            self._has_seen_schema = True
            log.info("the schema is in place", database=self.url.place, migrations=count)
        incarnation = tuple(*await connection.fetch(_INCARNATION))
        if self._admit:
            await self._admit(connection)
        self._incarnation = incarnation
        self._lacks_schema = False

    async def _ping(self, connection: Connection) -> None:
        unchanged = tuple(*await connection.fetch(_INCARNATION)) == self._incarnation
        if unchanged and not self._failures:
            return
        if await schema.applied(connection) < self._migration_count and not self._lacks_schema:
            # We look twice before migrating, so as not to get in the way of a `pg_restore`.
            self._lacks_schema = True
            raise SetupError(f"the schema at {self.url.place} is gone or has been rolled back")
        if self._lacks_schema or not unchanged:
            await self._prepare(connection)
            for callback in self.on_replaced:
                callback()
