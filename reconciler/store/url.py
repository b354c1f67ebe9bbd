"""Reads a database URL the way people paste it."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, quote, unquote, urlencode

from reconciler.util.errors import ReconcilerError

_URL = re.compile(
    r"(?:jdbc:)?postgres(?:ql)?(?:\+\w+)?://"
    r"(?:(?P<user>[^:/?]*)(?::(?P<password>.*))?@)?"
    r"(?P<hosts>[^/?@]*)(?P<path>/[^?@]*)?(?:\?(?P<query>.*))?",
    re.DOTALL,
)
# asyncpg sends whatever else it finds to the server as a setting, where it is refused.
_UNDERSTOOD = frozenset(
    {
        *("host", "port", "dbname", "database", "user", "password", "passfile", "service"),
        *("sslmode", "sslcert", "sslkey", "sslrootcert", "sslcrl", "sslpassword"),
        *("sslnegotiation", "ssl_min_protocol_version", "ssl_max_protocol_version"),
        *("target_session_attrs", "krbsrvname", "gsslib", "application_name", "options"),
    }
)
_LIBPQ_VARIABLES = ("PGHOST", "PGPORT", "PGDATABASE", "PGUSER", "PGSERVICE")


@dataclass(frozen=True)
class DatabaseUrl:
    # None leaves everything to the PG* variables.
    dsn: str | None = field(repr=False)
    # Safe to show.
    place: str
    secrets: tuple[str, ...] = field(repr=False)
    connect_seconds: float = 5
    application_name: str = "reconciler"
    # Parameters that were given, and have no effect.
    ignored: tuple[str, ...] = ()

    def redact(self, text: str) -> str:
        for secret in self.secrets:
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", text)
        return text


def parse_url(url: str | None) -> DatabaseUrl:
    if not url:
        return _from_environment()
    url = url.strip()
    # JDBC puts the credentials among the parameters, where they may hold an @.
    head, mark, tail = url.partition("?")
    if re.match(r"\w+=", tail) and not ("@" in head and re.search(r"@[\w.:-]+/", tail)):
        url = head + mark + tail.replace("@", "%40")
    found = _URL.fullmatch(url)
    # What is shown of a URL must not be a misplaced password.
    misplaced = found and re.search("[=;&]", found["hosts"] + (found["path"] or ""))
    if (
        not found
        or misplaced
        or not re.fullmatch(r"(?:(?:\[[^\]]+\]|[^:,]*)(?::\d+)?(?:,|$))*", found["hosts"])
    ):
        raise ReconcilerError(
            "the database URL can't be read; write postgresql://USER:PASSWORD@HOST:PORT/DATABASE"
        )
    given = dict(parse_qsl((found["query"] or "").replace("+", "%2B")))
    if ssl := given.pop("ssl", None):
        given.setdefault("sslmode", {"true": "verify-full", "false": "disable"}.get(ssl, ssl))
    seconds = given.pop("connect_timeout", "")
    kept = {key: value for key, value in given.items() if key in _UNDERSTOOD}
    for key in kept.keys() & {"sslrootcert", "sslcert", "sslkey"}:
        if not os.access(kept[key], os.R_OK):
            raise ReconcilerError(f"can't read {kept[key]}; check {key} in the database URL")
    user, password = unquote(found["user"] or ""), unquote(found["password"] or "")
    login = quote(user, safe="") + (f":{quote(password, safe='')}" if password else "")
    place = found["hosts"] + (found["path"] or "")
    secrets = (password, kept.get("password"), kept.get("sslpassword"), os.getenv("PGPASSWORD"))
    return DatabaseUrl(
        dsn=f"postgresql://{login and login + '@'}{place}?{urlencode(kept)}",
        place=place if found["hosts"] else kept.get("host", "") + place,
        secrets=tuple(filter(None, secrets)),
        connect_seconds=(seconds.isdecimal() and int(seconds)) or DatabaseUrl.connect_seconds,
        application_name=kept.get("application_name", DatabaseUrl.application_name),
        ignored=tuple(sorted(given.keys() - kept.keys())),
    )


def _from_environment() -> DatabaseUrl:
    if not any(map(os.getenv, _LIBPQ_VARIABLES)):
        raise ReconcilerError("no database; pass --database-url, or set DATABASE_URL or PGHOST")
    place = f"{os.getenv('PGHOST', 'localhost')}/{os.getenv('PGDATABASE', '')}"
    return DatabaseUrl(None, place, tuple(filter(None, [os.getenv("PGPASSWORD")])))
