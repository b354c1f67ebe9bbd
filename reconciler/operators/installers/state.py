"""Tracks an Operator's requested and installed bundles in the owned object's annotations."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from reconciler.model.objects import find
from reconciler.operators.catalogs.model import Bundle, Frozen
from reconciler.operators.catalogs.versions import VersionError, parse_range, parse_version
from reconciler.operators.installers import ready
from reconciler.operators.installers.apis import Installer, InstallRequest, covers, service_account
from reconciler.operators.installers.ready import Readiness
from reconciler.operators.model import ADOPT, INSTALLED, OPERATORS, REQUESTED, Operator, Owned

T = TypeVar("T")

# A bundle may provide thousands of APIs, but an object's annotations hold only 256 KiB in all.
_APIS_NOTED = 200


class Request(Frozen, frozen=True):
    """What an installer was asked for. We store it because the bundle may leave its catalog."""

    bundle: Bundle
    # This is the Operator's generation when we asked. Only a later one may abandon the step.
    generation: int = 0
    # We note the API version because a cluster may serve one BundleDeployment in two.
    api_version: str = ""
    namespace: str = ""
    # This bundle was installed when the owned object was deleted. The next install clears it.
    lost: Bundle | None = None


class InstallRecord(Frozen, frozen=True):
    request: Request | None = None
    installed: Bundle | None = None

    @property
    def origin(self) -> Bundle | None:
        """Return the bundle that upgrades start from, even if its object has been deleted."""
        return self.installed or (self.request.lost if self.request else None)


@dataclass(frozen=True)
class InstallState:
    installer: Installer | None
    owned: Owned | None
    record: InstallRecord
    # When this is set, nothing may be applied, and it says why.
    blocker: Readiness | None = None

    @property
    def requested(self) -> Bundle | None:
        return self.record.request.bundle if self.record.request else None

    @property
    def progress(self) -> Readiness | None:
        if self.blocker or not (self.installer and self.requested):
            return self.blocker
        return self.installer.judge(self.owned, self.requested)


def read_request(owned: Owned) -> Request | None:
    request = _decode(owned.metadata.annotations.requested, Request)
    valid = request and all(map(_is_valid, filter(None, (request.bundle, request.lost))))
    return request if valid else None


def is_ours(operator: Operator, owned: Owned) -> bool:
    controller = owned.metadata.controller
    if controller:
        return controller.uid == operator.metadata.uid
    return owned.metadata.annotations.adopt == "true"


def assess(
    operator: Operator,
    installer: Installer,
    owned: Owned | None,
    remembered: InstallRecord,
    known: Sequence[Bundle],
) -> InstallState:
    """Work out the state from the annotations, or else our memory, or else the catalogs."""
    if owned is None:
        if remembered.request:
            request: Request | None = replace(remembered.request, lost=remembered.origin)
        else:
            request = _from_status(operator, known)
        return InstallState(installer, None, _complete(InstallRecord(request), known))
    if not is_ours(operator, owned):
        return InstallState(installer, owned, InstallRecord(), _foreign(installer, owned))
    request = read_request(owned) or remembered.request
    if request is None:
        bundle = next((bundle for bundle in known if installer.asks_for(owned, bundle)), None)
        request = Request(bundle) if bundle else None
    installed = _decode(owned.metadata.annotations.installed, Bundle)
    if not (installed and _is_valid(installed)):
        installed = remembered.installed
    reported = owned.status.install.bundle
    if request and installer.judge(owned, request.bundle).status == "True":
        installed = request.bundle
    elif reported.version and not (installed and installed.version == reported.version):
        named = Bundle(reported.name, reported.version)
        installed = next(
            (b for b in known if b.name == named.name), named if _is_valid(named) else None
        )
    if installed and not request:
        request = Request(installed)
    return InstallState(installer, owned, _complete(InstallRecord(request, installed), known))


def ask_for(
    operator: Operator, state: InstallState, bundle: Bundle, namespace: str
) -> InstallRecord:
    """Return the record as it is once `bundle` has been applied."""
    installer, owned, earlier = state.installer, state.owned, state.record.request
    assert installer
    # The first namespace is kept, so that a changed --install-namespace moves nothing.
    settled = (earlier and earlier.namespace) or (owned and installer.namespace(owned))
    generation = operator.metadata.generation
    request = Request(
        bundle,
        earlier.generation if earlier and bundle.same_as(earlier.bundle) else generation,
        installer.resource.api_version,
        operator.spec.install_namespace or settled or namespace,
        None if state.record.installed else state.record.origin,
    )
    return InstallRecord(request, state.record.installed)


def manifest(
    operator: Operator, state: InstallState, record: InstallRecord, account: str
) -> dict[str, Any] | None:
    """Return the object to apply, or None if the one in the cluster already matches it."""
    installer, owned, request = state.installer, state.owned, record.request
    assert installer and request
    account = (owned and service_account(owned)) or account  # OLM lets nobody change it.
    spec = installer.spec(InstallRequest(operator.spec, request.bundle, request.namespace, account))
    lost = _brief(request.lost) if request.lost else None
    requested = _encode(replace(request, bundle=_brief(request.bundle), lost=lost))
    installed = _encode(_brief(record.installed)) if record.installed else ""
    if owned and owned.metadata.controller and covers(owned.spec, spec):
        noted = owned.metadata.annotations
        if (noted.requested, noted.installed) == (requested, installed):
            return None
    owner = {
        "apiVersion": OPERATORS.api_version,
        "kind": OPERATORS.kind,
        "name": operator.metadata.name,
        "uid": operator.metadata.uid,
        "controller": True,
        "blockOwnerDeletion": True,
    }
    metadata = {
        "name": operator.metadata.name,
        "annotations": {REQUESTED: requested, INSTALLED: installed},
        "ownerReferences": [owner],
        # The server ignores resourceVersion when an apply creates the object. No object has
        # version 1, so if one exists that our cache hasn't seen, the apply fails as a conflict.
        "resourceVersion": owned.metadata.resource_version if owned else "1",
    }
    if owned:
        metadata["uid"] = owned.metadata.uid
    resource = installer.resource
    return {
        "apiVersion": resource.api_version,
        "kind": resource.kind,
        "metadata": metadata,
        "spec": spec,
    }


def _foreign(installer: Installer, owned: Owned) -> Readiness:
    what = f"{installer.resource.kind} {owned.metadata.name}"
    if controller := owned.metadata.controller:
        return ready.failed(
            f"{what} belongs to another {controller.kind}, {controller.name};"
            " delete it, or give this Operator another name"
        )
    return ready.failed(
        f"{what} exists and is not ours; annotate it {ADOPT}=true to have it adopted,"
        " and deleted with this Operator"
    )


def _from_status(operator: Operator, known: Sequence[Bundle]) -> Request | None:
    """Recover the request from the status, for an object deleted while we weren't running."""
    image, said = operator.status.installed_bundle_resource, operator.status.conditions
    resolved = find(said, "Resolved")
    bundle = next((bundle for bundle in known if image and bundle.image == image), None)
    if not (bundle and resolved):
        return None
    return Request(bundle, resolved.observed_generation, lost=bundle)


def _complete(record: InstallRecord, known: Sequence[Bundle]) -> InstallRecord:
    """Replace the record's bundles with the catalog's, which have what `_brief` leaves out."""
    request, installed = record.request, record.installed
    if request:
        request = replace(
            request, bundle=next(filter(request.bundle.same_as, known), request.bundle)
        )
    if installed:
        installed = next(filter(installed.same_as, known), installed)
    return InstallRecord(request, installed)


def _brief(bundle: Bundle) -> Bundle:
    """Shorten a bundle for an annotation. Its APIs stay, as it owns them while installed."""
    return replace(bundle, provides=bundle.provides[:_APIS_NOTED], deprecation="")


def _is_valid(bundle: Bundle) -> bool:
    try:
        parse_version(bundle.version)
        for requirement in bundle.required_packages:
            parse_range(requirement.version_range)
    except VersionError:
        return False
    return True


def _encode(value: Frozen) -> str:
    return msgspec.json.encode(value).decode()


def _decode(text: str, shape: type[T]) -> T | None:
    try:
        return msgspec.json.decode(text, type=shape)
    except (ValueError, RecursionError):
        return None
