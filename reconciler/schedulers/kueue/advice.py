"""The kubectl command that helps most with what Kueue holds."""

from reconciler.schedulers.kueue.model import JOB_UID_LABEL


def command_for(cause: str, queue: str | None, job_uid: str | None) -> list[str]:
    """`job_uid` is given if the Workload is the job's own, and not its parent's or a pod's."""
    if cause == "QueueUnavailable":
        return ["get", "localqueues"]
    if cause == "ExceedsQuota" and queue:
        return ["describe", "localqueue", queue]
    selector = ["-l", f"{JOB_UID_LABEL}={job_uid}"] if job_uid else []
    return ["describe", "workloads.kueue.x-k8s.io", *selector]
