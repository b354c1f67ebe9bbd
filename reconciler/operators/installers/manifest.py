"""Builds the object that asks an installer for a bundle, with our record in its annotations."""

from typing import Any

import msgspec
from msgspec.structs import replace

from reconciler.operators.catalogs.model import Bundle
from reconciler.operators.installers.apis import InstallRequest, covers, service_account
from reconciler.operators.installers.state import InstallRecord, InstallState, RecordedRequest
from reconciler.operators.model import INSTALLED, OPERATORS, REQUESTED, Operator
from reconciler.operators.resolution.placement import InstallPlace
from reconciler.util.decoding import Frozen

# A bundle may provide thousands of APIs, but an object's annotations hold only 256 KiB in all.
_APIS_NOTED = 200


def ask_for(
    operator: Operator,
    state: InstallState,
    bundle: Bundle,
    namespace: str,
    placement: InstallPlace | None = None,
) -> InstallRecord:
    """Return the record as it is once `bundle` has been applied."""
    installer = state.installer
    owned = state.owned
    earlier = state.record.request
    assert installer
    # The first namespace is kept, so that a changed --install-namespace moves nothing.
    first_namespace = (earlier and earlier.namespace) or (owned and installer.namespace(owned))
    generation = operator.metadata.generation
    request = RecordedRequest(
        bundle=bundle,
        generation=earlier.generation if earlier and bundle.same_as(earlier.bundle) else generation,
        api_version=installer.resource.api_version,
        namespace=operator.spec.install_namespace or first_namespace or namespace,
        lost=None if state.record.installed else state.record.origin,
        placement=placement,
        settled=_settled(state, bundle, placement),
    )
    return InstallRecord(request, state.record.installed)


def manifest(
    operator: Operator, state: InstallState, record: InstallRecord, account: str
) -> dict[str, Any] | None:
    """Return the object to apply, or None if the one in the cluster already matches it."""
    installer = state.installer
    owned = state.owned
    request = record.request
    assert installer and request
    account = (owned and service_account(owned)) or account  # OLM lets nobody change it.
    spec = installer.spec(
        InstallRequest(operator.spec, request.bundle, request.namespace, account, request.placement)
    )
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


def _settled(state: InstallState, bundle: Bundle, placement: InstallPlace | None) -> int:
    """Return the generation at which the bundle was found installed, if it needs no install."""
    earlier = state.record.request
    progress = state.progress
    if not (earlier and state.owned and bundle.same_as(state.record.installed)):
        return 0
    if bundle.same_as(earlier.bundle) and placement == earlier.placement:
        return earlier.settled
    return state.owned.metadata.generation if progress and progress.status == "True" else 0


def _brief(bundle: Bundle) -> Bundle:
    """Shorten a bundle for an annotation. Its APIs stay, as it owns them while installed."""
    return replace(bundle, provides=bundle.provides[:_APIS_NOTED], deprecation="", constraints=())


def _encode(value: Frozen) -> str:
    return msgspec.json.encode(value).decode()
