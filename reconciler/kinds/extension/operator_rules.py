"""An Operator's phase and cause, from the conditions that the Operator controller has written."""

from reconciler.kinds.extension import model
from reconciler.kinds.extension.model import (
    ExtensionDetails,
    ExtensionVerdict,
    Install,
    OperatorReport,
    Reading,
)
from reconciler.model.objects import find

_CONTROLLER = "the operator controller"


def read(operator: OperatorReport) -> Install:
    spec = operator.spec
    status = operator.status
    details = ExtensionDetails(
        package=spec.package_name or None,
        requested_version=spec.version or None,
        installed_version=status.installed_bundle_version or None,
        install_namespace=spec.install_namespace or None,
    )
    reading = model.being_deleted(operator.metadata, "the garbage collector") or _ready(operator)
    return Install(reading, details, status.installed_bundle_resource)


def _ready(operator: OperatorReport) -> Reading:
    meta = operator.metadata
    status = operator.status
    version = status.installed_bundle_version
    ready = find(status.conditions, "Ready")
    resolved = find(status.conditions, "Resolved")
    if ready is None or ready.observed_generation not in (0, meta.generation):
        return model.not_taken_up(meta, version, _CONTROLLER)
    reason = ready.reason
    message = ready.message
    since = ready.last_transition_time
    if ready.status == "False":
        verdict = ExtensionVerdict(
            model.DEGRADED if version else model.FAILED, reason, message, reason
        )
        return Reading(verdict=verdict, episode="failure", dated=since)
    if resolved and resolved.status == ready.status == "Unknown":
        message = resolved.message  # nothing else is certain until a catalog can be read
    elif resolved and resolved.reason != "Success":
        message += f"; {resolved.message}"  # it says what holds up an upgrade
    if ready.status == "True":
        return Reading(verdict=ExtensionVerdict(model.INSTALLED, reason, message), dated=since)
    verdict = ExtensionVerdict(model.UPDATING if version else model.INSTALLING, reason, message)
    if resolved and resolved.status == "Unknown":
        return model.slow(verdict, resolved.reason, "check that catalog", since)
    return model.slow(verdict, reason, "check that OLM or rukpak is running", since)
