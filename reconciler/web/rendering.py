"""The templates, and the small functions that they call."""

import hashlib
from datetime import datetime
from importlib.resources import files
from urllib.parse import quote, urlencode

import jinja2
from markupsafe import Markup

from reconciler.model.kinds import ViewRow
from reconciler.util.text import plural, printable
from reconciler.util.times import format_duration, format_time, utcnow
from reconciler.web import states
from reconciler.web.caller import KIND_OF

STATIC = {file.name: file.read_text() for file in (files(__package__) / "static").iterdir()}
# This is part of each static file's address, so a browser may keep the file for ever.
_STATIC_VERSION = hashlib.sha256(repr(sorted(STATIC.items())).encode()).hexdigest()[:12]


def render(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(template).render(**values)


def _shown(value: object) -> object:
    """Escaping HTML leaves control characters and those that reorder text, so we spell them out."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return printable(value)
    return "" if value is None else value


def _address(row: ViewRow) -> str:
    """A name may be used again, so the link holds the UID."""
    parts = ["namespaces", row["namespace"]] if row["namespace"] else []
    parts += (KIND_OF[row["kind"]].resource.plural, row["name"])
    query = {"uid": row["uid"]} | (
        {} if row["cluster"] == "default" else {"cluster": row["cluster"]}
    )
    return "/".join(quote(part, safe="") for part in parts) + "?" + urlencode(query)


def number(value: float) -> str:
    """Round an amount for people, without letting a small one look like none."""
    if abs(value) >= 100 or value == int(value):
        return f"{value:,.0f}"
    if value < 0.005:
        return "<0.01"
    return f"{value:.{1 if value >= 1 else 2}f}".rstrip("0").removesuffix(".")


def _age(instant: datetime) -> str:
    return format_duration(utcnow() - instant)


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    finalize=_shown,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals["static_version"] = _STATIC_VERSION
_TEMPLATES.filters |= {
    "address": _address,
    "age": _age,
    "clock": lambda instant: format_time(instant).replace("T", " ").removesuffix("Z"),
    "duration": format_duration,
    "instant": format_time,
    "number": number,
    "plural": plural,
    "tone": states.tone,
    "word": states.word,
}
