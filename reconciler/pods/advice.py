"""The kubectl command that helps most with each cause."""

from reconciler.pods import diagnosis, events, troubles


def command_for(
    cause: str,
    reason: str,
    subject: tuple[str, str],
    pod: str | None,
    container: str | None,
    node: str | None,
) -> list[str]:
    """`subject` is the kind and name of the pod's owner. `pod` is given only if it still exists."""
    if node and cause in (troubles.NODE_DOWN, diagnosis.NODE_FAULT):
        return ["describe", "node", node]
    if cause == events.REFUSED:
        return ["get", "events", "--field-selector", "type=Warning", "--sort-by", "lastTimestamp"]
    if pod is None:
        return ["describe", *subject]
    containers = ["-c", container] if container else ["--all-containers"]
    if cause == troubles.CRASH_LOOP:
        return ["logs", pod, "--all-containers", "--previous", "--ignore-errors"]
    ran_and_failed = reason in diagnosis.CRASHES and cause != events.PROBE_FAILED
    return ["logs", pod, *containers] if ran_and_failed else ["describe", "pod", pod]
