"""Turns an installer's status into Ready, by the rules of the table in docs/operators.md."""

from datetime import datetime
from typing import NamedTuple

from reconciler.model.objects import Condition, find
from reconciler.operators.model import Owned
from reconciler.util.times import LONG_AGO

_UNPACKING = ("UnpackPending", "Unpacking")
_UNPACK_TYPES = ("HasValidBundle", "Unpacked")


class Readiness(NamedTuple):
    status: str
    reason: str
    message: str


def unknown(message: str) -> Readiness:
    return Readiness("Unknown", "InstallationStatusUnknown", message)


def failed(message: str) -> Readiness:
    return Readiness("False", "InstallationFailed", message)


def succeeded(bundle: str) -> Readiness:
    return Readiness("True", "InstallationSucceeded", f"{bundle} is installed")


def not_seen(bundle: str) -> Readiness:
    return unknown(f"waiting for the installer to take up {bundle}")


def judge_deployment(owned: Owned, bundle: str, *, keeps_old_failures: bool = False) -> Readiness:
    if owned.status.observed_generation != owned.metadata.generation:
        return not_seen(bundle)
    conditions = owned.status.conditions
    if keeps_old_failures:
        conditions = tuple(c for c in conditions if not _outdated(c, find(conditions, "Installed")))
    # rukpak updates observedGeneration before it unpacks, while Installed still describes the
    # previous bundle. So the unpacking is checked first.
    if any(c.type in _UNPACK_TYPES and c.reason in _UNPACKING for c in conditions):
        return unknown(f"{bundle} is being unpacked")
    for kind in (*_UNPACK_TYPES, "Installed"):
        if failure := find(conditions, kind, "False"):
            return failed(_words(failure))
    if find(conditions, "Installed", "True"):
        return succeeded(bundle)
    return unknown(f"{bundle} is being installed")


def judge_extension(owned: Owned, bundle: str, version: str) -> Readiness:
    generation = owned.metadata.generation
    conditions = tuple(c for c in owned.status.conditions if c.observed_generation == generation)
    installed, progressing = find(conditions, "Installed"), find(conditions, "Progressing")
    # Installed stays True through a failed upgrade, so the installed version must match too.
    if installed and installed.status == "True" and owned.status.install.bundle.version == version:
        return succeeded(bundle)
    if progressing and progressing.reason in ("Retrying", "Blocked"):
        return failed(_words(progressing))
    if installed and installed.reason == "Failed":
        return failed(_words(installed))
    return unknown(f"{bundle} is being installed") if conditions else not_seen(bundle)


def _outdated(condition: Condition, installed: Condition | None) -> bool:
    """Say whether a later install has outdated HasValidBundle=False, which v1alpha2 keeps."""
    if (condition.type, condition.status) != ("HasValidBundle", "False") or installed is None:
        return False
    return installed.status != "Unknown" and _since(installed) > _since(condition)


def _since(condition: Condition) -> datetime:
    return condition.last_transition_time or LONG_AGO


def _words(condition: Condition) -> str:
    return condition.message or f"the installer reports {condition.reason or 'a failure'}"
