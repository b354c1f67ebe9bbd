"""From a resolution and an installer's progress to an Operator's status."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import msgspec

from reconciler.model.objects import find
from reconciler.operators.catalogs.model import Bundle
from reconciler.operators.installers import ready
from reconciler.operators.installers.ready import Readiness
from reconciler.operators.installers.state import InstallState
from reconciler.operators.model import ObservedCondition, Operator, OperatorSpec, OperatorStatus
from reconciler.operators.resolution.resolve import Choice, Unresolved, allows
from reconciler.util.text import plural, storable

# What metav1.Condition allows.
MESSAGE_BYTES = 32768


@dataclass(frozen=True)
class Undecided:
    """There is no catalog to resolve in."""

    message: str
    # One is on its way, so whatever was said before may as well stand until then.
    loading: bool


@dataclass(frozen=True)
class Resolution:
    resolved: Readiness
    # None leaves the installer with what it was last asked for.
    bundle: Bundle | None = None
    provisional: bool = False


def conclude(
    spec: OperatorSpec,
    choice: Choice | Unresolved | Undecided,
    held: Bundle | None,
    obstacle: str | None,
) -> Resolution:
    """`held` is the installed bundle, where there is one that this Operator may keep."""
    if isinstance(choice, Undecided):
        verdict = Readiness("Unknown", "ResolutionUnknown", choice.message)
        return Resolution(verdict, provisional=choice.loading)
    if isinstance(choice, Unresolved):
        return Resolution(Readiness("False", choice.reason, choice.message))
    if obstacle and held and allows(spec, held):
        message = f"staying at {held.name}; the upgrade waits, since {obstacle}"
        return Resolution(Readiness("True", "UpgradeWaiting", _join(message, choice)), held)
    if obstacle:
        return Resolution(Readiness("False", "ResolutionFailed", _join(obstacle, choice)))
    message = f"resolved to {choice.bundle.name}"
    if choice.channel:
        message += f" in channel {choice.channel} of {choice.source}"
    if later := choice.path[1:]:
        message += f", with {plural(len(later), 'more step')} to {later[-1].version}"
    return Resolution(Readiness("True", "Success", _join(message, choice)), choice.bundle)


def judge(operator: Operator, outcome: Resolution, install_state: InstallState) -> Readiness:
    """Return Ready. A failure of our own outranks whatever the installer says."""
    resolved, progress = outcome.resolved, install_state.progress
    if resolved.status == "False":
        return resolved
    if install_state.blocker:
        return install_state.blocker
    if outcome.bundle and not outcome.bundle.same_as(install_state.requested):
        return ready.not_seen(outcome.bundle.name)
    if not (progress and install_state.requested):
        return ready.unknown(resolved.message)
    if progress.status == "True" and resolved.status == "Unknown":
        # The catalog that is on its way may call for another bundle, as a new channel would.
        premature = outcome.provisional and not _is_ready(operator)
        if premature or not allows(operator.spec, install_state.requested):
            return ready.unknown(resolved.message)
    return progress


def compose(
    operator: Operator,
    outcome: Resolution,
    install_state: InstallState,
    refusal: str | None,
    now: datetime,
) -> OperatorStatus:
    status, installed = operator.status, install_state.record.installed
    verdicts = {
        "Resolved": outcome.resolved,
        "Ready": ready.failed(refusal) if refusal else judge(operator, outcome, install_state),
    }
    resolved = (outcome.bundle.image, outcome.bundle.version) if outcome.bundle else ("", "")
    said = operator.current("Resolved")
    if outcome.provisional and said and said.status != "Unknown":
        resolved = status.resolved_bundle_resource, status.resolved_bundle_version
        del verdicts["Resolved"]
        nothing_new = not (install_state.blocker or install_state.requested or _is_ready(operator))
        if said.status == "False" or nothing_new:
            del verdicts["Ready"]
    conditions = {condition.type: condition for condition in status.conditions}
    for kind, verdict in verdicts.items():
        before = find(status.conditions, kind, verdict.status)
        conditions[kind] = ObservedCondition(
            kind,
            verdict.status,
            verdict.reason,
            storable(verdict.message, MESSAGE_BYTES),
            (before and before.last_transition_time) or now.replace(microsecond=0),
            operator.metadata.generation,
        )
    if installed:
        present = installed.image, installed.version
    elif (
        install_state.owned and not install_state.blocker
    ):  # a new object, which has installed nothing yet
        present = "", ""
    else:
        present = status.installed_bundle_resource, status.installed_bundle_version
    return OperatorStatus(tuple(conditions.values()), *resolved, *present)


def differences(old: OperatorStatus, new: OperatorStatus) -> set[str]:
    return {name for name in new.__struct_fields__ if getattr(old, name) != getattr(new, name)}


def merge_patch(status: OperatorStatus) -> dict[str, Any]:
    patch = {key: value or None for key, value in msgspec.to_builtins(status).items()}
    patch["conditions"] = [
        {key: value for key, value in condition.items() if value or key == "message"}
        for condition in patch["conditions"] or ()
    ]
    return patch


def news(old: OperatorStatus, new: OperatorStatus) -> Collection[ObservedCondition]:
    """Return the conditions worth an Event. One wait that follows another is not."""
    changed = []
    for kind in ("Resolved", "Ready"):
        before, after = find(old.conditions, kind), find(new.conditions, kind)
        if after and not (before and _gist(before) == _gist(after)):
            changed.append(after)
    return changed


def _is_ready(operator: Operator) -> bool:
    said = operator.current("Ready")
    return said is not None and said.status == "True"


def _gist(condition: ObservedCondition) -> tuple[str, ...]:
    message = "" if condition.status == "Unknown" else condition.message
    return condition.status, condition.reason, message


def _join(message: str, choice: Choice) -> str:
    return "; ".join([message, *choice.notes])
