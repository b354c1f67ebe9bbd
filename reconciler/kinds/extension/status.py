"""What OLM's status says. The recorded kind and the Operator controller both read it here."""

import re

import msgspec

from reconciler.model.objects import Condition, Slim, find

# OLM retries for a few seconds after any change, so a retry counts only once it has lasted.
RETRY_SECONDS = 10.0
# Downloading a changed catalog or rolling out a revision takes OLM longer than one retry.
TRANSITION_SECONDS = 30.0

CATALOG_UNREADABLE = "error walking catalogs"
# The message of the Installed condition is the only place where OLM names the image.
_IMAGE = re.compile(r"Installed bundle (\S+) successfully")


class ObservedCondition(Condition):
    observed_generation: int = 0


Conditions = tuple[ObservedCondition, ...]


class _InstalledBundle(Slim):
    name: str = ""
    version: str = ""
    release: str = ""


class _Revision(Slim):
    conditions: Conditions = ()


class _Install(Slim):
    bundle: _InstalledBundle = msgspec.field(default_factory=_InstalledBundle)


class ExtensionStatus(Slim):
    conditions: Conditions = ()
    install: _Install = msgspec.field(default_factory=_Install)
    # Only OLM's experimental runtime lists revisions. It has several during a rollout.
    active_revisions: tuple[_Revision, ...] = ()

    @property
    def installed_version(self) -> str:
        bundle = self.install.bundle
        has_own_release = bundle.release and "+" not in bundle.version
        return f"{bundle.version}+{bundle.release}" if has_own_release else bundle.version

    @property
    def installed_image(self) -> str:
        """The image is empty if OLM doesn't name it just now."""
        installed = find(self.conditions, "Installed", "True")
        image = _IMAGE.fullmatch(installed.message) if installed else None
        return image[1] if image else ""

    def conditions_of(self, generation: int) -> Conditions:
        return tuple(c for c in self.conditions if c.observed_generation == generation)


def failure_among(conditions: Conditions) -> ObservedCondition | None:
    """Find the condition that says why OLM has given up, or is trying again."""
    installed = find(conditions, "Installed")
    progressing = find(conditions, "Progressing")
    if progressing and (
        progressing.status == "False" or progressing.reason in ("Blocked", "Retrying")
    ):
        return progressing
    return installed if installed and installed.reason == "Failed" else None


def is_retry(failure: Condition) -> bool:
    return failure.reason == "Retrying" and failure.status != "False"


def rollout_words(status: ExtensionStatus, conditions: Conditions) -> str | None:
    """Return what OLM says of a rollout, which may be nothing, or None if none is under way."""
    progressing = find(conditions, "Progressing")
    revisions = status.active_revisions
    said = [progressing.message] if progressing and progressing.reason != "Succeeded" else []
    if not said and len(revisions) <= 1:
        return None
    unavailable = find(conditions, "Available", "False")
    if probe := unavailable or (revisions and find(revisions[-1].conditions, "Available", "False")):
        said.append(words(probe))
    return " ".join(said)


def words(condition: Condition) -> str:
    return condition.message or f"the installer reports {condition.reason or 'a failure'}"
