"""Tracks an Operator's requested and installed bundles in the owned object's annotations."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from reconciler.model.objects import find
from reconciler.operators.catalogs.model import Bundle
from reconciler.operators.catalogs.versions import VersionError, parse_range, parse_version
from reconciler.operators.installers import ready
from reconciler.operators.installers.apis import Installer, package_name
from reconciler.operators.installers.extension import deployed_bundle, is_deployed
from reconciler.operators.installers.ready import Readiness, Tentative
from reconciler.operators.model import ADOPT, Operator, Owned
from reconciler.operators.resolution.placement import InstallPlace
from reconciler.util.decoding import Frozen
from reconciler.util.text import sanitize

T = TypeVar("T")

# An annotation is read at every plan, and changes only once for each step.
_CACHED_ANNOTATIONS = 1024


class RecordedRequest(Frozen, frozen=True):
    """What an installer was asked for. We store it because the bundle may leave its catalog."""

    bundle: Bundle
    # This is the Operator's generation when we asked. Only a later one may abandon the step.
    generation: int = 0
    # We note the API version because a cluster may serve one BundleDeployment in two.
    api_version: str = ""
    namespace: str = ""
    # This bundle was installed when the owned object was deleted. The next install clears it.
    lost: Bundle | None = None
    placement: InstallPlace | None = None
    # The bundle was already installed at this generation of the object, when we changed only how
    # the spec names it. That generation's status still counts, so Ready doesn't flap.
    settled: int = 0


class InstallRecord(Frozen, frozen=True):
    request: RecordedRequest | None = None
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
    # The installer's report has been tentative for this many seconds.
    waited: float = 0
    # If the installer reports a failure, this may name the way out.
    remedy: str = ""

    @property
    def requested(self) -> Bundle | None:
        return self.record.request.bundle if self.record.request else None

    @property
    def progress(self) -> Readiness | None:
        report = self._report
        if isinstance(report, Tentative):
            report = report.meanwhile if self.recheck_in else report.lasting
        if report and report.status == "False" and self.remedy:
            return report._replace(message=f"{report.message}; {self.remedy}")
        return report

    @property
    def tentative(self) -> Tentative | None:
        return self._report if isinstance(self._report, Tentative) else None

    @property
    def recheck_in(self) -> float | None:
        """Return the seconds until a tentative report will have lasted long enough to count."""
        left = self.tentative.seconds - self.waited if self.tentative else 0
        return left if left > 0 else None

    @cached_property
    def _report(self) -> Readiness | Tentative | None:
        request = self.record.request
        if self.blocker or not (self.installer and request):
            return self.blocker
        return self.installer.judge(self.owned, request.bundle, request.settled)


def read_request(owned: Owned) -> RecordedRequest | None:
    return _parse_request(owned.metadata.annotations.requested)


def is_ours(operator: Operator, owned: Owned) -> bool:
    controller = owned.metadata.controller
    if controller:
        return controller.uid == operator.metadata.uid
    return owned.metadata.annotations.adopt == "true"


def has_other_package(operator: Operator, owned: Owned) -> bool:
    return package_name(owned) not in ("", operator.spec.package_name)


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
            request: RecordedRequest | None = replace(remembered.request, lost=remembered.origin)
        else:
            request = _from_status(operator, known)
        return InstallState(installer, None, _complete(InstallRecord(request), known))
    if blocker := _foreign(operator, installer, owned):
        return InstallState(installer, owned, InstallRecord(), blocker)
    request = read_request(owned) or remembered.request
    if request is None:
        bundle = next((bundle for bundle in known if installer.asks_for(owned, bundle)), None)
        request = RecordedRequest(bundle) if bundle else None
    installed = _parse_bundle(owned.metadata.annotations.installed) or remembered.installed
    if deployed := deployed_bundle(owned):
        # The same name may be in several catalogs, so without an image the noted bundle is best.
        asked = request.bundle if request else None
        guesses = (asked, *known, installed) if deployed.image else (installed, asked, *known)
        installed = next((b for b in guesses if b and is_deployed(b, deployed)), deployed)
    elif request and installer.judge(owned, request.bundle) == ready.succeeded(request.bundle.name):
        installed = request.bundle
    if installed and not request:
        request = RecordedRequest(installed)
    return InstallState(installer, owned, _complete(InstallRecord(request, installed), known))


def _foreign(operator: Operator, installer: Installer, owned: Owned) -> Readiness | None:
    what = f"{installer.resource.kind} {owned.metadata.name}"
    if has_other_package(operator, owned):
        return ready.failed(
            f"{what} installs another package, {package_name(owned)}, and that can't be changed;"
            " give this Operator another name"
        )
    if is_ours(operator, owned):
        return None
    if controller := owned.metadata.controller:
        return ready.failed(
            f"{what} belongs to another {controller.kind}, {controller.name};"
            " delete it, or give this Operator another name"
        )
    return ready.failed(
        f"{what} exists and is not ours; annotate it {ADOPT}=true to have it adopted,"
        " and deleted with this Operator"
    )


def _from_status(operator: Operator, known: Sequence[Bundle]) -> RecordedRequest | None:
    """Recover the request from the status, for an object deleted while we weren't running."""
    image = operator.status.installed_bundle_resource
    said = operator.status.conditions
    resolved = find(said, "Resolved")
    bundle = next((each for each in known if image and sanitize(each.image) == image), None)
    if not (bundle and resolved):
        return None
    return RecordedRequest(bundle, resolved.observed_generation, lost=bundle)


def _complete(record: InstallRecord, known: Sequence[Bundle]) -> InstallRecord:
    """Replace the record's bundles with the catalog's, since the annotations are shortened."""
    request = record.request
    installed = record.installed
    if request:
        request = replace(
            request, bundle=next(filter(request.bundle.same_as, known), request.bundle)
        )
    if installed:
        installed = next(filter(installed.same_as, known), installed)
    return InstallRecord(request, installed)


@lru_cache(_CACHED_ANNOTATIONS)
def _parse_request(text: str) -> RecordedRequest | None:
    request = _decode(text, RecordedRequest)
    valid = request and all(map(_is_valid, filter(None, (request.bundle, request.lost))))
    return request if valid else None


@lru_cache(_CACHED_ANNOTATIONS)
def _parse_bundle(text: str) -> Bundle | None:
    bundle = _decode(text, Bundle)
    return bundle if bundle and _is_valid(bundle) else None


def _is_valid(bundle: Bundle) -> bool:
    try:
        parse_version(bundle.version)
        for requirement in bundle.required_packages:
            parse_range(requirement.version_range)
    except VersionError:
        return False
    return True


def _decode(text: str, shape: type[T]) -> T | None:
    try:
        return msgspec.json.decode(text, type=shape)
    except (ValueError, RecursionError):
        return None
