"""The security settings of a database URL. One that the driver can't honour is an error."""

import configparser
import os
import ssl
from collections.abc import Mapping
from pathlib import Path

from reconciler.util.errors import ReconcilerError

# The driver lacks these settings of libpq and JDBC. Each is given with the values that demand
# nothing. Names are in lower case and without underscores, as in libpq's variables.
_LACKING = {
    "channelbinding": ("disable", "prefer"),
    "gssencmode": ("disable", "allow", "prefer"),
    "requireauth": (),
    "requirepeer": (),
    "requiressl": ("0",),
    "sslcertmode": ("allow",),
    "sslcrldir": (),
}
# Any other unknown setting of TLS may be a misspelt demand, but these only tune it.
_HARMLESS = ("sslcompression", "sslsni", "sslresponsetimeout")


def refuse_lacking(ignored: Mapping[str, str]) -> None:
    """Check the parameters that would be ignored, and libpq's variables."""
    variables = (f"PG{name.upper()}" for name in _LACKING)
    for key, value in ({name: os.getenv(name, "") for name in variables} | dict(ignored)).items():
        name = key.removeprefix("PG").lower().replace("_", "")
        is_about_security = name in _LACKING or (name.startswith("ssl") and name not in _HARMLESS)
        if value and is_about_security and value not in _LACKING.get(name, ()):
            raise ReconcilerError(
                f"the database driver can't honour the security setting {key}; "
                "remove it, and use sslmode=verify-full to authenticate the server"
            )


def settings_of_service(name: str) -> dict[str, str]:
    """Read libpq's service file. The driver would connect without a service that it can't find."""
    file = os.getenv("PGSERVICEFILE") or Path.home() / ".pg_service.conf"
    services = configparser.ConfigParser(interpolation=None)
    try:
        services.read(file)
        return dict(services[name])
    except KeyError:
        raise ReconcilerError(
            f"no database service {name!r} in {file}; set PGSERVICEFILE"
        ) from None
    except (configparser.Error, ValueError):  # its text may quote a password
        raise ReconcilerError(f"can't read {file}; write [NAME] and KEY=VALUE lines") from None


def system_roots(given: Mapping[str, str]) -> dict[str, str]:
    """Return what `sslrootcert=system` stands for in libpq, if it was asked for."""
    if given.get("sslrootcert", os.getenv("PGSSLROOTCERT")) != "system":
        return {}
    if given.get("sslmode", os.getenv("PGSSLMODE", "verify-full")) != "verify-full":
        raise ReconcilerError(
            "anyone can get a certificate that sslrootcert=system trusts; use sslmode=verify-full"
        )
    if not (bundle := ssl.get_default_verify_paths().cafile):
        raise ReconcilerError("sslrootcert=system finds no CA file; set SSL_CERT_FILE")
    return {"sslmode": "verify-full", "sslrootcert": bundle}
