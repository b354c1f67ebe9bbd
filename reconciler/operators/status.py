"""Builds an Operator's status from its resolution and its installer's progress."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import msgspec

from reconciler.kinds.extension.model import OperatorStatus
from reconciler.kinds.extension.status import ObservedCondition
from reconciler.model.objects import find
from reconciler.operators.catalogs.model import Bundle
from reconciler.operators.installers import ready
from reconciler.operators.installers.ready import Readiness
from reconciler.operators.installers.state import InstallState, has_other_package
from reconciler.operators.model import Operator, OperatorSpec
from reconciler.operators.resolution.resolve import Choice, Unresolved, allows
from reconciler.operators.resolution.waiting import Undecided
from reconciler.util.text import plural, sanitize

# Kubernetes limits a condition's message to this length.
MESSAGE_BYTES = 32768


@dataclass(frozen=True)
class Resolution:
    resolved: Readiness
    # When this is None, the installer keeps the bundle that it was last asked for.
    bundle: Bundle | None = None
    provisional: bool = False


def conclude(
    spec: OperatorSpec,
    choice: Choice | Unresolved | Undecided,
    held: Bundle | None,
    obstacle: str | None,
) -> Resolution:
    """Decide the Resolved condition. `held` is the installed bundle, if it may be kept."""
    if isinstance(choice, Undecided):
        readiness = Readiness("Unknown", "ResolutionUnknown", choice.message)
        return Resolution(readiness, provisional=choice.loading)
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


def judge(operator: Operator, resolution: Resolution, state: InstallState) -> Readiness:
    """Decide the Ready condition. Our own failures come before the installer's report."""
    resolved = resolution.resolved
    progress = state.progress
    if resolved.status == "False":
        return resolved
    if state.blocker:
        return state.blocker
    if resolution.bundle and not resolution.bundle.same_as(state.requested):
        return ready.not_seen(resolution.bundle.name)
    if not (progress and state.requested):
        return ready.unknown(resolved.message)
    if progress.status == "True" and resolved.status == "Unknown":
        # Ready must not turn True yet, because the loading catalog may lead to another bundle.
        premature = resolution.provisional and not _is_ready(operator)
        if premature or not allows(operator.spec, state.requested):
            return ready.unknown(resolved.message)
    # Ready may stay True while OLM retries for a moment, but it doesn't turn True then.
    retrying = state.tentative if state.recheck_in and progress.status == "True" else None
    if retrying and not find(operator.status.conditions, "Ready", "True"):
        return ready.unknown(f"{progress.message}, but OLM is retrying: {retrying.lasting.message}")
    return progress


def compose(
    operator: Operator,
    resolution: Resolution,
    state: InstallState,
    refusal: str | None,
    now: datetime,
) -> OperatorStatus:
    status = operator.status
    installed = state.record.installed
    wanted = {
        "Resolved": resolution.resolved,
        "Ready": ready.failed(refusal) if refusal else judge(operator, resolution, state),
    }
    resolved = (
        (resolution.bundle.image, resolution.bundle.version) if resolution.bundle else ("", "")
    )
    said = operator.current("Resolved")
    if resolution.provisional and said and said.status != "Unknown":
        resolved = status.resolved_bundle_resource, status.resolved_bundle_version
        del wanted["Resolved"]
        nothing_new = not (state.blocker or state.requested or _is_ready(operator))
        if said.status == "False" or nothing_new:
            del wanted["Ready"]
    conditions = {condition.type: condition for condition in status.conditions}
    for kind, readiness in wanted.items():
        before = find(status.conditions, kind, readiness.status)
        conditions[kind] = ObservedCondition(
            type=kind,
            status=readiness.status,
            reason=readiness.reason,
            message=sanitize(readiness.message, MESSAGE_BYTES),
            last_transition_time=(before and before.last_transition_time)
            or now.replace(microsecond=0),
            observed_generation=operator.metadata.generation,
        )
    if installed:
        present = installed.image, installed.version
    elif state.owned and (not state.blocker or has_other_package(operator, state.owned)):
        # The object is new or is another package's, so it has installed nothing of ours.
        present = "", ""
    else:
        present = status.installed_bundle_resource, status.installed_bundle_version
    bundles = map(sanitize, (*resolved, *present))
    return OperatorStatus(tuple(conditions.values()), *bundles)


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
    """Return the changed conditions that get an Event. A new message on Unknown gets none."""
    changed = []
    for kind in ("Resolved", "Ready"):
        before = find(old.conditions, kind)
        after = find(new.conditions, kind)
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
