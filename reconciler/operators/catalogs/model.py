"""The parts of a file-based catalog that we keep in memory."""

import sys
from dataclasses import dataclass

import msgspec

from reconciler.util.decoding import Frozen
from reconciler.util.errors import ReconcilerError


class CatalogError(ReconcilerError):
    """A whole source can't be loaded."""


class EmptyCatalogError(CatalogError):
    """A source was read without any fault, and holds no packages."""


class Api(Frozen, frozen=True, order=True):
    group: str
    version: str
    kind: str

    def __post_init__(self) -> None:
        # Interning saves memory, because each bundle repeats the APIs of the one before it.
        for field in self.__struct_fields__:
            msgspec.structs.force_setattr(self, field, sys.intern(getattr(self, field)))

    def __str__(self) -> str:
        return f"{self.kind} ({self.group}/{self.version})".replace("(/", "(")


class BundleRequirement(Frozen, frozen=True):
    package_name: str
    version_range: str

    def __str__(self) -> str:
        return f"package {self.package_name} {self.version_range}"


class Constraint(Frozen, frozen=True):
    """One part of an `olm.constraint`: a package, an API, or a rule that we can't check."""

    # This is the `failureMessage` that the bundle's author wrote.
    message: str = ""
    package: BundleRequirement | None = None
    api: Api | None = None
    # If we can't check the rule, this says why.
    unchecked: str = ""


class Bundle(Frozen, frozen=True):
    name: str
    version: str
    image: str = ""
    media_type: str = ""
    provides: tuple[Api, ...] = ()
    required_packages: tuple[BundleRequirement, ...] = ()
    required_apis: tuple[Api, ...] = ()
    deprecation: str = ""
    # Newer catalogs number a version's rebuilds here, and not in its `+build` part.
    release: str = ""
    # The packages and APIs that these name are among the required ones too.
    constraints: tuple[Constraint, ...] = ()

    def same_as(self, other: "Bundle | None") -> bool:
        """Say whether an installer would be asked for the same thing for both bundles."""
        if other is None or other.name != self.name:
            return False
        same_content = self.image == other.image and self.media_type == other.media_type
        return same_content and self.version == other.version


class ChannelEntry(Frozen, frozen=True):
    name: str
    replaces: str = ""
    skips: tuple[str, ...] = ()
    skip_range: str = ""


class Channel(Frozen, frozen=True):
    name: str
    entries: tuple[ChannelEntry, ...]
    deprecation: str = ""


class Package(Frozen, frozen=True):
    name: str
    # This is empty if the package names no default and has several channels.
    default_channel: str
    channels: dict[str, Channel]
    bundles: dict[str, Bundle]
    files: tuple[str, ...] = ()
    deprecation: str = ""


class Catalog(Frozen, frozen=True):
    packages: dict[str, Package] = msgspec.field(default_factory=dict)
    # `broken` holds problems by package, and `unreadable` by file. Each message names the file.
    broken: dict[str, str] = msgspec.field(default_factory=dict)
    unreadable: dict[str, str] = msgspec.field(default_factory=dict)
    empty_files: tuple[str, ...] = ()

    @property
    def problems(self) -> list[str]:
        return list(dict.fromkeys([*self.unreadable.values(), *self.broken.values()]))

    def over(self, earlier: "Catalog") -> "Catalog":
        """Return this catalog, with the last good content of whatever has broken since."""
        packages = dict(self.packages)
        broken = dict(self.broken)
        # An empty file counts as broken, because a file is briefly empty while it is rewritten.
        empty = "the file is empty; delete it if that is meant"
        faults = {file: f"{file}: {empty}" for file in self.empty_files} | self.unreadable
        for name, package in earlier.packages.items():
            fault = next((faults[file] for file in package.files if file in faults), None)
            if problem := fault or broken.get(name):
                packages[name] = package
                broken[name] = problem
        return Catalog(packages, broken, self.unreadable, self.empty_files)


@dataclass(frozen=True)
class LoadedCatalog:
    """The current content of one catalog source, as the resolver sees it."""

    name: str
    # The catalog is None until the source has loaded once.
    catalog: Catalog | None
    # If the latest load failed, this says why.
    problem: str = ""
    # This is the name of the ClusterCatalog, and empty for a source that a flag names.
    cluster_name: str = ""
    # This is True while a ClusterCatalog has newer content than we have loaded, or may have.
    outdated: bool = False
