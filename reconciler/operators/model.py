"""The fields that we read from Operators, their installer objects and ClusterCatalogs."""

from typing import Any

import msgspec

from reconciler.kinds.extension.model import OperatorStatus
from reconciler.kinds.extension.status import ExtensionStatus, ObservedCondition
from reconciler.model.objects import (
    Condition,
    Identity,
    Object,
    OwnerReference,
    Resource,
    Slim,
    find,
)
from reconciler.util.decoding import Frozen

ADOPT = "reconciler/adopt"
INSTALLED = "reconciler/installed-bundle"
REQUESTED = "reconciler/requested-bundle"


class OperatorSpec(Frozen, frozen=True):
    package_name: str
    channel: str = ""
    version: str = ""
    upgrade_constraint_policy: str = "Enforce"
    install_namespace: str = ""

    @property
    def ignores_edges(self) -> bool:
        return self.upgrade_constraint_policy == "Ignore"


class _Generational(Identity):
    generation: int = 0


class _Exact(Object):
    """Its fields are compared with what we would write, or are addresses, so they stay as sent.

    Only administrators write these objects. What we quote of them is sanitized in the status.
    """

    def __post_init__(self) -> None:
        """Leave every field as it is."""


class Operator(_Exact):
    metadata: _Generational
    spec: OperatorSpec
    status: OperatorStatus = msgspec.field(default_factory=OperatorStatus)

    def current(self, kind: str) -> ObservedCondition | None:
        """Return the condition, unless it was written for an earlier generation of the spec."""
        condition = find(self.status.conditions, kind)
        fresh = condition and condition.observed_generation == self.metadata.generation
        return condition if fresh else None


class _Annotations(Slim):
    adopt: str = msgspec.field(name=ADOPT, default="")
    installed: str = msgspec.field(name=INSTALLED, default="")
    requested: str = msgspec.field(name=REQUESTED, default="")


class _OwnedMetadata(_Generational):
    annotations: _Annotations = msgspec.field(default_factory=_Annotations)
    owner_references: tuple[OwnerReference, ...] = ()

    @property
    def controller(self) -> OwnerReference | None:
        return next((owner for owner in self.owner_references if owner.controller), None)


class _OwnedStatus(ExtensionStatus):
    # Only BundleDeployments have this. Of the rest, they have only the conditions.
    observed_generation: int = 0


class Owned(_Exact):
    """The BundleDeployment or ClusterExtension that installs an Operator's bundle."""

    metadata: _OwnedMetadata
    # The spec stays untyped, because we only compare it with the one that we would apply.
    spec: dict[str, Any] = msgspec.field(default_factory=dict)
    status: _OwnedStatus = msgspec.field(default_factory=_OwnedStatus)


class _CatalogSpec(Slim):
    priority: int = 0
    availability_mode: str = "Available"


class _Urls(Slim):
    base: str = ""


class _Image(Slim):
    ref: str = ""


class _ResolvedSource(Slim):
    image: _Image = msgspec.field(default_factory=_Image)


class _CatalogStatus(Slim):
    conditions: tuple[Condition, ...] = ()
    urls: _Urls = msgspec.field(default_factory=_Urls)
    resolved_source: _ResolvedSource = msgspec.field(default_factory=_ResolvedSource)


class ClusterCatalog(_Exact):
    spec: _CatalogSpec = msgspec.field(default_factory=_CatalogSpec)
    status: _CatalogStatus = msgspec.field(default_factory=_CatalogStatus)

    @property
    def enabled(self) -> bool:
        """Say whether the catalog is meant to be used, even if it isn't serving just now."""
        return self.spec.availability_mode != "Unavailable" and not self.metadata.deletion_timestamp

    @property
    def url(self) -> str | None:
        """Return the address of the content, or None if the catalog isn't serving."""
        base = self.status.urls.base
        serving = find(self.status.conditions, "Serving", "True")
        return f"{base.rstrip('/')}/api/v1/all" if base and serving else None

    @property
    def delay(self) -> str:
        """Say why the catalog isn't serving, in catalogd's words if it has given any."""
        progressing = find(self.status.conditions, "Progressing")
        failing = progressing and progressing.reason != "Succeeded" and progressing.message
        return f"it isn't serving yet: {failing}" if failing else "it isn't serving yet"

    @property
    def content(self) -> tuple[str, str]:
        """Return a value that changes when there is new content to fetch, or a new delay."""
        return self.url or self.delay, self.status.resolved_source.image.ref


OPERATORS = Resource("operators.operatorframework.io/v1alpha1", "Operator", "operators", Operator)
CLUSTER_CATALOGS = Resource(
    "olm.operatorframework.io/v1", "ClusterCatalog", "clustercatalogs", ClusterCatalog
)
