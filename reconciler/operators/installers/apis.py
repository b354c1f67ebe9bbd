"""Describes each installer API: the spec that we write, and how we read its status."""

import abc
import re
from dataclasses import dataclass
from typing import Any

from reconciler.model.objects import Resource
from reconciler.operators.catalogs.model import Bundle
from reconciler.operators.installers import ready
from reconciler.operators.installers.extension import judge_extension
from reconciler.operators.installers.ready import Readiness, Tentative
from reconciler.operators.model import OperatorSpec, Owned
from reconciler.operators.resolution.placement import InstallPlace
from reconciler.operators.resolution.resolve import PROVISIONERS

# catalogd gives every ClusterCatalog this label, with its name as the value.
_CATALOG_NAME_LABEL = "olm.operatorframework.io/metadata.name"
# Catalogs allow any channel name, but the ClusterExtension CRD takes only these.
_VALID_CHANNEL = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")


@dataclass(frozen=True)
class InstallRequest:
    """The values from which an installer object's spec is built."""

    spec: OperatorSpec
    bundle: Bundle
    namespace: str
    service_account: str = ""
    placement: InstallPlace | None = None


class Installer(abc.ABC):
    flag: str
    resource: Resource[Owned]
    cluster_catalogs_only = False
    # The field of the spec that names the namespace to install in, if there is one.
    namespace_field = ""

    @abc.abstractmethod
    def spec(self, request: InstallRequest) -> dict[str, Any]:
        """Return the fields that we own."""

    @abc.abstractmethod
    def asks_for(self, owned: Owned, bundle: Bundle) -> bool:
        """Say whether an object's spec names this bundle."""

    @abc.abstractmethod
    def _judge_status(
        self, owned: Owned, bundle: Bundle, settled: int
    ) -> Readiness | Tentative: ...

    def namespace(self, owned: Owned) -> str:
        return _text_at(owned.spec, self.namespace_field) if self.namespace_field else ""

    def judge(self, owned: Owned | None, bundle: Bundle, settled: int = 0) -> Readiness | Tentative:
        if owned is None or not self.asks_for(owned, bundle):
            return ready.not_seen(bundle.name)
        if owned.metadata.deletion_timestamp:
            return ready.unknown(f"{bundle.name} is being removed, and will be installed again")
        return self._judge_status(owned, bundle, settled)


class BundleDeploymentV1alpha1(Installer):
    flag = "bundledeployment"
    resource = Resource("core.rukpak.io/v1alpha1", "BundleDeployment", "bundledeployments", Owned)

    def spec(self, request: InstallRequest) -> dict[str, Any]:
        template = {"spec": _unpacking(request.bundle)}
        return {"provisionerClassName": "core-rukpak-io-plain", "template": template}

    def asks_for(self, owned: Owned, bundle: Bundle) -> bool:
        return covers(owned.spec, {"template": {"spec": {"source": _source(bundle)}}})

    def _judge_status(self, owned: Owned, bundle: Bundle, settled: int) -> Readiness:
        return ready.judge_deployment(owned, bundle.name)


class BundleDeploymentV1alpha2(Installer):
    flag = "bundledeployment"
    resource = Resource("core.rukpak.io/v1alpha2", "BundleDeployment", "bundledeployments", Owned)
    namespace_field = "installNamespace"

    def spec(self, request: InstallRequest) -> dict[str, Any]:
        return _unpacking(request.bundle) | {"installNamespace": request.namespace}

    def asks_for(self, owned: Owned, bundle: Bundle) -> bool:
        return covers(owned.spec, {"source": _source(bundle)})

    def _judge_status(self, owned: Owned, bundle: Bundle, settled: int) -> Readiness:
        return ready.judge_deployment(owned, bundle.name, keeps_old_failures=True)


class OwnedExtension(Installer):
    flag = "clusterextension"
    resource = Resource(
        "olm.operatorframework.io/v1", "ClusterExtension", "clusterextensions", Owned
    )
    cluster_catalogs_only = True
    namespace_field = "namespace"

    def spec(self, request: InstallRequest) -> dict[str, Any]:
        policy = "SelfCertified" if request.spec.ignores_edges else "CatalogProvided"
        catalog: dict[str, Any] = {
            "packageName": request.spec.package_name,
            "version": request.bundle.version,
            "upgradeConstraintPolicy": policy,
        }
        if placement := request.placement:
            valid = _VALID_CHANNEL.fullmatch(placement.channel)
            catalog["channels"] = [placement.channel] if valid else []
            catalog["selector"] = {"matchLabels": {_CATALOG_NAME_LABEL: placement.catalog}}
        spec = {
            "namespace": request.namespace,
            "source": {"sourceType": "Catalog", "catalog": catalog},
        }
        account = {"serviceAccount": {"name": request.service_account}}
        return spec | account if request.service_account else spec

    def asks_for(self, owned: Owned, bundle: Bundle) -> bool:
        return covers(owned.spec, {"source": {"catalog": {"version": bundle.version}}})

    def _judge_status(self, owned: Owned, bundle: Bundle, settled: int) -> Readiness | Tentative:
        return judge_extension(owned, bundle, settled)


# `--installer auto` tries the installers in this order, which puts the newest first.
INSTALLERS: tuple[Installer, ...] = (
    OwnedExtension(),
    BundleDeploymentV1alpha2(),
    BundleDeploymentV1alpha1(),
)


def covers(actual: Any, wanted: Any) -> bool:
    """Installers and CRDs add defaults to a spec, so only the fields that we set are compared."""
    if not isinstance(wanted, dict):
        return bool(actual == wanted or (actual is None and wanted == []))
    # A selector is compared whole, because any term that is added to it selects other catalogs.
    return isinstance(actual, dict) and all(
        actual.get(key) == value if key == "selector" else covers(actual.get(key), value)
        for key, value in wanted.items()
    )


def package_name(owned: Owned) -> str:
    """Return a ClusterExtension's package. A BundleDeployment names none."""
    return _text_at(owned.spec, "source", "catalog", "packageName")


def service_account(owned: Owned) -> str:
    return _text_at(owned.spec, "serviceAccount", "name")


def _text_at(value: Any, *keys: str) -> str:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return str(value or "")


def _source(bundle: Bundle) -> dict[str, Any]:
    return {"type": "image", "image": {"ref": bundle.image}}


def _unpacking(bundle: Bundle) -> dict[str, Any]:
    provisioner = PROVISIONERS.get(bundle.media_type, PROVISIONERS[""])
    return {"provisionerClassName": provisioner, "source": _source(bundle)}
