"""Reads a database URL the way people paste it."""

import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote, urlencode

from reconciler.store.security import refuse_lacking, settings_of_service, system_roots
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
        "host",
        "port",
        "dbname",
        "database",
        "user",
        "password",
        "passfile",
        "service",
        "sslmode",
        "sslcert",
        "sslkey",
        "sslrootcert",
        "sslcrl",
        "sslpassword",
        "sslnegotiation",
        "ssl_min_protocol_version",
        "ssl_max_protocol_version",
        "target_session_attrs",
        "krbsrvname",
        "gsslib",
        "application_name",
        "options",
    }
)
_LIBPQ_VARIABLES = ("PGHOST", "PGPORT", "PGDATABASE", "PGUSER", "PGSERVICE")
_HOST = re.compile(r"\[?(?P<name>.*?)\]?(?::(?P<port>\d+))?")

# A server's name, and its port if one was given.
Host = tuple[str, int | None]


@dataclass(frozen=True)
class DatabaseUrl:
    # Whatever this leaves out comes from the PG* variables.
    dsn: str = field(repr=False)
    # Safe to show.
    place: str
    secrets: tuple[str, ...] = field(repr=False)
    connect_seconds: float = 5
    application_name: str = "reconciler"
    # Parameters that were given, and have no effect.
    ignored: tuple[str, ...] = ()
    # If there are several servers, all connections try them in this order, and keep it up to date.
    hosts: list[Host] = field(default_factory=list, compare=False)
    # This file is read for each new connection, so that its password can be rotated.
    password_file: Path | None = None

    def redact(self, text: str) -> str:
        for secret in self.secrets:
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", text)
        return text


def parse_url(url: str | None) -> DatabaseUrl:
    if not url:
        if not any(map(os.getenv, _LIBPQ_VARIABLES)):
            raise ReconcilerError("no database; pass --database-url, or set DATABASE_URL or PGHOST")
        place = f"{os.getenv('PGHOST', 'localhost')}/{os.getenv('PGDATABASE', '')}"
        return replace(parse_url("postgresql://"), place=place)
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
    given = _parameters(found["query"] or "")
    if ssl := given.pop("ssl", None):
        given.setdefault("sslmode", {"true": "verify-full", "false": "disable"}.get(ssl, ssl))
    seconds = given.pop("connect_timeout", "")
    # The driver reads PGSERVICE too late to use it, so we pass it on as a parameter.
    if service := given.get("service") or os.getenv("PGSERVICE"):
        given["service"] = service
        theirs = settings_of_service(service)
        refuse_lacking({key: theirs[key] for key in theirs.keys() - _UNDERSTOOD - given.keys()})
    given |= system_roots(given)
    for key in given.keys() & {"sslrootcert", "sslcert", "sslkey", "password_file"}:
        if not os.access(given[key], os.R_OK):
            raise ReconcilerError(f"can't read {given[key]}; check {key} in the database URL")
    password_file = given.pop("password_file", "")
    kept = {key: value for key, value in given.items() if key in _UNDERSTOOD}
    ignored = {key: value for key, value in given.items() if key not in kept}
    refuse_lacking(ignored)
    user = unquote(found["user"] or "")
    password = unquote(found["password"] or "")
    login = quote(user, safe="") + (f":{quote(password, safe='')}" if password else "")
    place = found["hosts"] + (found["path"] or "")
    secrets = (password, kept.get("password"), kept.get("sslpassword"), os.getenv("PGPASSWORD"))
    place_shown = place if found["hosts"] else kept.get("host", "") + place
    if hosts := _hosts(unquote(found["hosts"]), kept):
        kept.pop("port", None)  # each server is given its own
    return DatabaseUrl(
        dsn=f"postgresql://{login and login + '@'}{place}?{urlencode(kept)}",
        place=place_shown,
        secrets=tuple(filter(None, secrets)),
        connect_seconds=(seconds.isdecimal() and int(seconds)) or DatabaseUrl.connect_seconds,
        application_name=kept.get("application_name", DatabaseUrl.application_name),
        ignored=tuple(sorted(ignored)),
        hosts=hosts,
        password_file=Path(password_file) if password_file else None,
    )


def _parameters(query: str) -> dict[str, str]:
    """SQLAlchemy lists several servers by repeating `host`. Of other parameters the last counts."""
    given: dict[str, str] = {}
    for key, value in parse_qsl(query.replace("+", "%2B")):
        given[key] = f"{given[key]},{value}" if key in given and key in ("host", "port") else value
    return given


def _hosts(listed: str, given: dict[str, str]) -> list[Host]:
    """Return the servers if there are several. A single one is left to the driver."""
    names = (listed or given.get("host") or os.getenv("PGHOST", "")).split(",")
    if len(names) == 1:
        return []
    ports = (given.get("port") or os.getenv("PGPORT", "")).split(",")
    ports *= len(names) if len(ports) == 1 else 1
    if len(ports) != len(names) or not all(names) or not re.fullmatch(r"\d*", "".join(ports)):
        raise ReconcilerError(
            "the database's hosts and ports don't match; write HOST:PORT,HOST:PORT"
        )
    hosts: list[Host] = []
    for found, default in zip(map(_HOST.fullmatch, names), ports, strict=True):
        assert found
        port = found["port"] or default
        hosts.append((found["name"], int(port) if port else None))
    return hosts
