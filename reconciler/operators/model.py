"""What we read of Operators, of the objects that install them, and of ClusterCatalogs."""

from typing import Any

import msgspec

from reconciler.model.objects import (
    Condition,
    Identity,
    Object,
    OwnerReference,
    Resource,
    Slim,
    find,
)
from reconciler.operators.catalogs.model import Frozen

ADOPT = "reconciler/adopt"
INSTALLED = "reconciler/installed-bundle"
REQUESTED = "reconciler/requested-bundle"


class ObservedCondition(Condition):
    observed_generation: int = 0


class OperatorSpec(Frozen, frozen=True):
    package_name: str
    channel: str = ""
    version: str = ""
    upgrade_constraint_policy: str = "Enforce"
    install_namespace: str = ""

    @property
    def ignores_edges(self) -> bool:
        return self.upgrade_constraint_policy == "Ignore"


class OperatorStatus(Slim):
    conditions: tuple[ObservedCondition, ...] = ()
    resolved_bundle_resource: str = ""
    resolved_bundle_version: str = ""
    installed_bundle_resource: str = ""
    installed_bundle_version: str = ""


class _Generational(Identity):
    generation: int = 0


class Operator(Object):
    metadata: _Generational
    spec: OperatorSpec
    status: OperatorStatus = msgspec.field(default_factory=OperatorStatus)

    def current(self, kind: str) -> ObservedCondition | None:
        """Return a condition if it speaks of the spec as it is now."""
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


class _InstalledBundle(Slim):
    name: str = ""
    version: str = ""


class _Install(Slim):
    bundle: _InstalledBundle = msgspec.field(default_factory=_InstalledBundle)


class _OwnedStatus(Slim):
    conditions: tuple[ObservedCondition, ...] = ()
    # BundleDeployments have the first, and ClusterExtensions the second.
    observed_generation: int = 0
    install: _Install = msgspec.field(default_factory=_Install)


class Owned(Object):
    """A BundleDeployment or a ClusterExtension."""

    metadata: _OwnedMetadata
    # Plain values, since it is only ever compared with what we would apply.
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


class ClusterCatalog(Object):
    spec: _CatalogSpec = msgspec.field(default_factory=_CatalogSpec)
    status: _CatalogStatus = msgspec.field(default_factory=_CatalogStatus)

    @property
    def url(self) -> str | None:
        """Where its content is, for as long as it is to be used."""
        base = self.status.urls.base
        serving = find(self.status.conditions, "Serving", "True")
        if base and serving and self.spec.availability_mode != "Unavailable":
            return f"{base.rstrip('/')}/api/v1/all"
        return None

    @property
    def content(self) -> tuple[str | None, str]:
        """Changes when there is something new to fetch."""
        return self.url, self.status.resolved_source.image.ref


OPERATORS = Resource("operators.operatorframework.io/v1alpha1", "Operator", "operators", Operator)
CLUSTER_CATALOGS = Resource(
    "olm.operatorframework.io/v1", "ClusterCatalog", "clustercatalogs", ClusterCatalog
)
