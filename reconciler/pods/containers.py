"""Finds the container of a pod whose log is wanted."""

from reconciler.pods.model import ContainerStatus, Pod


def main_container(pod: Pod, preferred: str | None = None) -> str:
    names = [status.name for status in all_statuses(pod)]
    if preferred in names:
        return preferred or ""
    first = pod.spec.containers[0].name if pod.spec.containers else next(iter(names), "")
    return pod.metadata.default_container or first


def status_of(pod: Pod, container: str) -> ContainerStatus | None:
    return next((status for status in all_statuses(pod) if status.name == container), None)


def all_statuses(pod: Pod) -> tuple[ContainerStatus, ...]:
    return pod.status.container_statuses + pod.status.init_container_statuses
