"""Reads a ClusterExtension's status, by the rules of the table in docs/operators.md."""

import re

from reconciler.model.objects import find
from reconciler.operators.catalogs.model import Bundle
from reconciler.operators.catalogs.versions import VersionError, parse_version
from reconciler.operators.installers import ready
from reconciler.operators.installers.ready import Readiness, Tentative
from reconciler.operators.model import ObservedCondition, Owned
from reconciler.operators.resolution.upgrades import build_order, is_same_version

# OLM retries for a few seconds after any change, so a retry counts only once it has lasted.
RETRY_SECONDS = 10.0
# Downloading a changed catalog or rolling out a revision takes OLM longer than one retry.
TRANSITION_SECONDS = 30.0

_CATALOG_UNREADABLE = "error walking catalogs"
# The message of the Installed condition is the only place where OLM names the image.
_IMAGE = re.compile(r"Installed bundle (\S+) successfully")

_Conditions = tuple[ObservedCondition, ...]


def deployed_bundle(owned: Owned) -> Bundle | None:
    """Return what OLM says is installed. The image is empty if OLM doesn't name it just now."""
    reported = owned.status.install.bundle
    version = reported.version
    if reported.release and "+" not in version:
        version += f"+{reported.release}"
    try:
        parse_version(version)
    except VersionError:
        return None
    installed = find(owned.status.conditions, "Installed", "True")
    image = _IMAGE.fullmatch(installed.message) if installed else None
    return Bundle(reported.name, version, image[1] if image else "", release=reported.release)


def is_deployed(bundle: Bundle, deployed: Bundle) -> bool:
    if not is_same_version(bundle, deployed):
        return False
    if bundle.image and deployed.image:
        return bundle.image == deployed.image
    return bundle.name == deployed.name


def judge_extension(owned: Owned, bundle: Bundle, settled: int = 0) -> Readiness | Tentative:
    """`settled` is a generation whose status still counts while OLM has yet to see the next."""
    conditions = _conditions_of(owned, owned.metadata.generation)
    if not conditions and settled and owned.metadata.generation == settled + 1:
        conditions = _conditions_of(owned, settled)
    if not conditions:
        return ready.not_seen(bundle.name)
    installed, progressing = find(conditions, "Installed"), find(conditions, "Progressing")
    # Installed stays True through a failed upgrade, so only the bundle tells how far OLM is.
    deployed = deployed_bundle(owned) if installed and installed.status == "True" else None
    arrived = _arrived(bundle, deployed) if deployed else None
    if progressing and (progressing.status == "False" or progressing.reason == "Blocked"):
        return ready.failed(ready.words(progressing))
    if progressing and progressing.reason == "Retrying":
        return _retrying(bundle, ready.words(progressing), arrived)
    if installed and installed.reason == "Failed":
        return ready.failed(ready.words(installed))
    if rollout := _rollout(owned, bundle, conditions, arrived):
        return rollout
    if deployed and arrived:
        # OLM prefers the newest rebuild, so it is probably about to replace an older one.
        older = not is_deployed(bundle, deployed) and build_order(deployed) <= build_order(bundle)
        return Tentative(_installing(bundle), arrived, TRANSITION_SECONDS) if older else arrived
    if deployed and progressing:
        # The experimental runtime reports success for a moment before it starts an upgrade.
        problem = f"OLM reports success, but has {_describe(deployed)} and not {_describe(bundle)}"
        return Tentative(_installing(bundle), ready.failed(problem), TRANSITION_SECONDS)
    return _installing(bundle)


def _conditions_of(owned: Owned, generation: int) -> _Conditions:
    return tuple(c for c in owned.status.conditions if c.observed_generation == generation)


def _arrived(bundle: Bundle, deployed: Bundle) -> Readiness | None:
    """Return the success to report, if OLM has the bundle or another rebuild of its version."""
    if is_deployed(bundle, deployed):
        return ready.succeeded(bundle.name)
    if not is_same_version(bundle, deployed) or deployed.name == bundle.name:
        return None
    success = ready.succeeded(deployed.name)
    note = f"OLM chose that rebuild in place of {bundle.name}, since it ignores the +build part"
    return success._replace(message=f"{success.message}; {note}")


def _retrying(bundle: Bundle, words: str, arrived: Readiness | None) -> Readiness | Tentative:
    if _CATALOG_UNREADABLE in words:
        meanwhile = arrived or _installing(bundle, words)
        return Tentative(meanwhile, ready.failed(words), TRANSITION_SECONDS)
    return (
        Tentative(arrived, ready.failed(words), RETRY_SECONDS) if arrived else ready.failed(words)
    )


def _rollout(
    owned: Owned, bundle: Bundle, conditions: _Conditions, arrived: Readiness | None
) -> Readiness | Tentative | None:
    """Judge what only the experimental runtime reports: revisions, and their availability."""
    progressing, revisions = find(conditions, "Progressing"), owned.status.active_revisions
    said = [progressing.message] if progressing and progressing.reason != "Succeeded" else []
    if unavailable := find(conditions, "Available", "False"):
        words = " ".join([*said, ready.words(unavailable)])
        if arrived:
            return ready.failed(words)
        # The old revision fails its probes for a while in a healthy upgrade too.
        return Tentative(_installing(bundle, words), ready.failed(words), TRANSITION_SECONDS)
    if not said and len(revisions) <= 1:
        return None
    if revisions and (probe := find(revisions[-1].conditions, "Available", "False")):
        said.append(probe.message)
    return _installing(bundle, " ".join(said))


def _installing(bundle: Bundle, words: str = "") -> Readiness:
    return ready.unknown(f"{bundle.name} is being installed" + (f": {words}" if words else ""))


def _describe(bundle: Bundle) -> str:
    return f"{bundle.name} ({bundle.image})" if bundle.image else bundle.name
