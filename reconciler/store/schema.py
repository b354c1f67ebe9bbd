"""Brings the schema up to date."""

import re
from dataclasses import dataclass
from importlib.resources import files

from reconciler import __version__
from reconciler.store.connection import Connection, RejectedError, SetupError
from reconciler.store.grants import with_grants

# Any constant would do; it only has to be the same in every release.
_LOCK = 0x7265636F6E63
# A migration gets enough time to index a large table.
_MIGRATION_SECONDS = 600

_BOOTSTRAP = """
DO $$ BEGIN
    -- IF NOT EXISTS would want the right to create a schema even where it exists.
    IF to_regnamespace('reconciler') IS NULL THEN CREATE SCHEMA reconciler; END IF;
END $$;
CREATE TABLE IF NOT EXISTS reconciler.migrations (
    number         integer PRIMARY KEY,
    -- A program must know at least this many migrations to use the schema from here on.
    oldest_program integer NOT NULL,
    applied_by     text NOT NULL,
    applied_at     timestamptz NOT NULL DEFAULT now()
);
"""


@dataclass(frozen=True)
class Migration:
    number: int
    sql: str

    @property
    def oldest_program(self) -> int:
        """Migrations are additive, so any program will do, unless the script says otherwise."""
        found = re.search(r"^-- oldest program: (\d+)$", self.sql, re.MULTILINE)
        return int(found[1]) if found else 1


def known_migrations() -> list[Migration]:
    folder = files(__package__) / "migrations"
    scripts = sorted(file.name for file in folder.iterdir() if file.name.endswith(".sql"))
    return [Migration(int(name[:4]), (folder / name).read_text()) for name in scripts]


async def applied(connection: Connection) -> int:
    """Return the schema's version, or refuse a schema that this program is too old for."""
    return max(await _numbers_applied(connection), default=0)


async def _numbers_applied(connection: Connection) -> set[int]:
    if not await connection.value("SELECT to_regclass('reconciler.migrations') IS NOT NULL"):
        return set()
    rows = await connection.fetch(
        "SELECT number, oldest_program, applied_by FROM reconciler.migrations ORDER BY number"
    )
    for number, oldest_program, applied_by in rows:
        if oldest_program > known_migrations()[-1].number:
            raise SetupError(
                f"the schema (version {number}) is too new for reconciler {__version__}; "
                f"upgrade to {applied_by} or later"
            )
    return {number for number, _, _ in rows}


async def migrate(connection: Connection) -> int:
    """Apply what is missing and return how many that was. A current schema needs no DDL."""
    count = 0
    done = await _numbers_applied(connection)
    for migration in (each for each in known_migrations() if each.number not in done):
        try:
            await connection.script(_script(migration), _MIGRATION_SECONDS)
            count += 1
        except RejectedError:
            if migration.number not in await _numbers_applied(connection):  # else another was first
                raise
        except SetupError as error:
            remedy = (
                error.remedy or "run `reconciler migrate --grant-write ROLE` as a role that may"
            )
            raise SetupError(f"can't migrate the schema: {error.cause}", remedy) from None
    return count


def _script(migration: Migration) -> str:
    """The script is sent as one message, so a client that freezes halfway holds no lock."""
    return f"""
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        SELECT pg_advisory_xact_lock({_LOCK});
        {_BOOTSTRAP}
        INSERT INTO reconciler.migrations (number, oldest_program, applied_by)
        VALUES ({migration.number}, {migration.oldest_program}, '{__version__}');
        {with_grants(migration.sql)}
    """
