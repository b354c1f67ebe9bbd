"""Builds packages from a catalog's documents. An error affects only its own file or package."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeVar

from msgspec.structs import replace

from reconciler.operators.catalogs.files import catalog_files
from reconciler.operators.catalogs.model import (
    Bundle,
    Catalog,
    CatalogError,
    Channel,
    ChannelEntry,
    EmptyCatalogError,
    Package,
)
from reconciler.operators.catalogs.properties import read_bundle
from reconciler.operators.catalogs.versions import VersionError
from reconciler.util.decoding import Frozen, UndecodableError, convert
from reconciler.util.documents import Document, DocumentError, read_documents
from reconciler.util.text import plural


class _PackageDocument(Frozen, frozen=True):
    name: str
    default_channel: str = ""


class _Reference(Frozen, frozen=True):
    schema: str
    name: str = ""


class _Deprecation(Frozen, frozen=True):
    reference: _Reference
    message: str = ""


class _Deprecations(Frozen, frozen=True):
    entries: tuple[_Deprecation, ...] = ()


class _Definition(NamedTuple):
    """The fields that we keep of one document, or the error that it caused."""

    package: str
    content: _PackageDocument | Channel | Bundle | _Deprecations | DocumentError
    file: str
    line: int


Named = TypeVar("Named", _PackageDocument, Channel, Bundle)
_SCHEMAS = ("olm.package", "olm.channel", "olm.bundle", "olm.deprecations")


def read_path(root: Path) -> Catalog:
    parts: list[_Definition] = []
    unreadable: dict[str, str] = {}
    empty = []
    for path in catalog_files(root):
        name = os.fsencode(path).decode(errors="backslashreplace")  # Names needn't be UTF-8.
        try:
            with path.open("rb") as file:
                found = list(_definitions(file, name))
        except OSError as error:
            unreadable[name] = f"{name}: {error.strerror}"
        except DocumentError as error:
            unreadable[name] = str(error)
        else:
            parts += found
            if not found:
                empty.append(name)
    return _assemble(str(root), parts, unreadable, empty)


def read_stream(file: IO[bytes], source: str) -> Catalog:
    return _assemble(source, list(_definitions(file, source)), {}, [])


def _definitions(file: IO[bytes], source: str) -> Iterator[_Definition]:
    for document in read_documents(file, source):
        # `jq --slurp` puts the documents in a list.
        for value in document.value if isinstance(document.value, list) else [document.value]:
            if part := _definition(value, document):
                yield part


def _definition(value: Any, document: Document) -> _Definition | None:
    file = document.source
    line = document.line
    schema = value.get("schema") if isinstance(value, dict) else None
    if not schema or not isinstance(schema, str):
        raise DocumentError(file, "not a catalog, or cut off: a document has no schema", line)
    if schema not in _SCHEMAS:
        return None
    key = "name" if schema == "olm.package" else "package"
    package = value.get(key)
    if not package or not isinstance(package, str):
        raise DocumentError(file, f"an {schema} has no {key}", line)
    try:
        return _Definition(package, _content(schema, value), file, line)
    except (UndecodableError, VersionError) as error:
        what = f"{schema} {value.get('name') or package}"
        return _Definition(package, DocumentError(file, f"{what}: {error}", line), file, line)


def _content(schema: str, value: Any) -> _PackageDocument | Channel | Bundle | _Deprecations:
    if schema == "olm.package":
        return convert(value, _PackageDocument)
    if schema == "olm.deprecations":
        return convert(value, _Deprecations)
    if schema == "olm.bundle":
        return read_bundle(value)
    entries = convert(value.get("entries") or [], tuple[ChannelEntry, ...])
    return Channel(convert(value, _PackageDocument).name, entries)


def _assemble(
    source: str, parts: Iterable[_Definition], unreadable: dict[str, str], empty: list[str]
) -> Catalog:
    by_package: dict[str, list[_Definition]] = defaultdict(list)
    for part in parts:
        by_package[part.package].append(part)
    if not by_package and not unreadable:
        raise EmptyCatalogError(f"{source}: not a catalog: it holds no packages")
    if not by_package:
        first, *others = unreadable.values()
        more = f" (and {plural(len(others), 'more file')})" if others else ""
        raise CatalogError(first + more)
    packages = {}
    broken = {}
    for name, own in by_package.items():
        try:
            packages[name] = _package(name, own)
        except DocumentError as error:
            broken[name] = str(error)
    return Catalog(packages, broken, unreadable, tuple(empty))


def _package(name: str, parts: list[_Definition]) -> Package:
    deprecations = {}
    for part in parts:
        if isinstance(part.content, DocumentError):
            raise part.content
        if isinstance(part.content, _Deprecations):
            for item in part.content.entries:
                schema = item.reference.schema
                about = "" if schema == "olm.package" else item.reference.name
                deprecations[schema, about] = " ".join(item.message.split()) or "no reason given"
    heads = _by_name(parts, _PackageDocument)
    channels = _by_name(parts, Channel)
    bundles = _by_name(parts, Bundle)
    if not heads or not channels:
        lacking = "olm.channel" if heads else "olm.package"
        problem = f"package {name} has no {lacking}; is it cut off, or its name spelt two ways?"
        raise DocumentError(parts[0].file, problem)
    default = heads[name].default_channel or (next(iter(channels)) if len(channels) == 1 else "")
    for part in parts:
        if fault := _dangling(part, bundles):
            raise DocumentError(part.file, f"package {name}: {fault}", part.line)
    return Package(
        name=name,
        default_channel=default,
        channels=_marked(channels, "olm.channel", deprecations),
        bundles=_marked(bundles, "olm.bundle", deprecations),
        files=tuple(sorted({part.file for part in parts})),
        deprecation=deprecations.get(("olm.package", ""), ""),
    )


def _by_name(parts: list[_Definition], shape: type[Named]) -> dict[str, Named]:
    found: dict[str, Named] = {}
    for package, content, file, line in parts:
        if isinstance(content, shape) and found.setdefault(content.name, content) != content:
            problem = f"package {package}: {content.name} is defined twice, and differently"
            raise DocumentError(file, problem, line)
    return found


def _dangling(part: _Definition, bundles: dict[str, Bundle]) -> str | None:
    """Find a reference to something missing, which shows that valid YAML has been cut off."""
    content = part.content
    if isinstance(content, Channel):
        if not content.entries:
            return f"channel {content.name} has no entries"
        for entry in content.entries:
            if entry.name not in bundles:
                return f"channel {content.name} lists {entry.name}, which is missing; cut off?"
    return None


def _marked(
    items: dict[str, Named], schema: str, deprecations: dict[tuple[str, str], str]
) -> dict[str, Named]:
    return {
        name: replace(item, deprecation=deprecations.get((schema, name), ""))
        for name, item in items.items()
    }
