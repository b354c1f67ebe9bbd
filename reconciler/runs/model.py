"""The parts of a JobSet and its Jobs that the rules read, and what its row adds."""

from typing import Annotated

import msgspec

from reconciler.model.objects import Condition, LabelledObject, Object, Slim, find
from reconciler.pods.model import Pod, PodAnnotations, PodMetadata, text_field
from reconciler.pods.template import LARGEST_INTEGER, PodTemplate
from reconciler.runs.details import Rank

API_VERSION = "jobset.x-k8s.io/v1alpha2"

Count = Annotated[int, msgspec.Meta(ge=-LARGEST_INTEGER, le=LARGEST_INTEGER)]
JOBSET_PREFIX = "jobset.sigs.k8s.io/"
_COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"


class Labels(Slim):
    jobset_name: str = text_field(JOBSET_PREFIX + "jobset-name")
    jobset_uid: str = text_field(JOBSET_PREFIX + "jobset-uid")
    attempt: str = text_field(JOBSET_PREFIX + "restart-attempt")
    job_attempt: str = text_field(JOBSET_PREFIX + "job-restart-attempt")
    replicated_job: str = text_field(JOBSET_PREFIX + "replicatedjob-name")
    job_index: str = text_field(JOBSET_PREFIX + "job-index")
    completion_index: str = text_field(_COMPLETION_INDEX)


class Annotations(PodAnnotations):
    completion_index: str = text_field(_COMPLETION_INDEX)


class MemberMetadata(PodMetadata):
    labels: Labels = msgspec.field(default_factory=Labels)
    annotations: Annotations = msgspec.field(default_factory=Annotations)


class JobSetPod(Pod):
    metadata: MemberMetadata


class Present(Slim):
    """Only whether it is there matters."""


class JobSpec(Slim):
    parallelism: Count = 1
    completions: Count | None = None
    backoff_limit: Count | None = None
    pod_failure_policy: Present | None = None
    template: PodTemplate = msgspec.field(default_factory=PodTemplate)


class JobTemplate(Slim):
    spec: JobSpec = msgspec.field(default_factory=JobSpec)


class ReplicatedJob(Slim):
    name: str = ""
    replicas: Count = 1
    template: JobTemplate = msgspec.field(default_factory=JobTemplate)

    @property
    def pods(self) -> int:
        """How many run at once."""
        job = self.template.spec
        completions = job.parallelism if job.completions is None else job.completions
        return max(0, self.replicas) * max(0, min(job.parallelism, completions))

    @property
    def fails_with_first_pod(self) -> bool:
        job = self.template.spec
        return job.backoff_limit == 0 and job.pod_failure_policy is None


class FailureRule(Slim):
    name: str = ""
    action: str = ""
    on_job_failure_reasons: tuple[str, ...] = ()
    on_job_failure_message_patterns: tuple[str, ...] = ()
    target_replicated_jobs: tuple[str, ...] = ()


class FailurePolicy(Slim):
    max_restarts: Count = 0
    rules: tuple[FailureRule, ...] = ()


class Coordinator(Slim):
    replicated_job: str = ""
    job_index: int = 0
    pod_index: int = 0


class JobSetSpec(Slim):
    replicated_jobs: tuple[ReplicatedJob, ...] = ()
    failure_policy: FailurePolicy = msgspec.field(default_factory=FailurePolicy)
    coordinator: Coordinator | None = None
    suspend: bool = False
    managed_by: str = ""


class ReplicatedJobStatus(Slim):
    """It counts Jobs, not pods."""

    name: str = ""
    active: int = 0
    ready: int = 0
    succeeded: int = 0
    failed: int = 0
    job_restarts: tuple[Count, ...] = ()
    job_restarts_count_towards_max: tuple[Count, ...] = ()


class JobSetStatus(Slim):
    conditions: tuple[Condition, ...] = ()
    restarts: Count = 0
    restarts_count_towards_max: Count = 0
    replicated_jobs_status: tuple[ReplicatedJobStatus, ...] = ()


class JobSet(LabelledObject):
    spec: JobSetSpec = msgspec.field(default_factory=JobSetSpec)
    status: JobSetStatus = msgspec.field(default_factory=JobSetStatus)

    def condition(self, kind: str) -> Condition | None:
        return find(self.status.conditions, kind, "True")

    def replicated_job(self, name: str | None) -> ReplicatedJob | None:
        return next((job for job in self.spec.replicated_jobs if job.name == name), None)

    @property
    def pods(self) -> int:
        return min(LARGEST_INTEGER, sum(job.pods for job in self.spec.replicated_jobs))

    @property
    def gpus(self) -> int:
        jobs = self.spec.replicated_jobs
        return min(
            LARGEST_INTEGER, sum(job.pods * job.template.spec.template.spec.gpus for job in jobs)
        )

    @property
    def rank_zero(self) -> Rank:
        if coordinator := self.spec.coordinator:
            return coordinator.replicated_job, coordinator.job_index, coordinator.pod_index
        return next((job.name for job in self.spec.replicated_jobs), ""), 0, 0

    @property
    def runs_elsewhere(self) -> bool:
        """Another controller, such as MultiKueue, runs its pods where we can't see them."""
        return self.spec.managed_by not in ("", "jobset.sigs.k8s.io/jobset-controller")


class JobStatus(Slim):
    conditions: tuple[Condition, ...] = ()


class Job(Object):
    metadata: MemberMetadata
    status: JobStatus = msgspec.field(default_factory=JobStatus)

    @property
    def failure(self) -> Condition | None:
        """FailureTarget comes first, and Failed only when the last pod is gone."""
        conditions = self.status.conditions
        return find(conditions, "FailureTarget", "True") or find(conditions, "Failed", "True")


def number(label: str, default: int = 0) -> int:
    """Anyone can write a label."""
    return int(label) if label.isdecimal() and len(label) < 10 else default


def rank_of(meta: MemberMetadata) -> Rank:
    labels = meta.labels
    index = labels.completion_index or meta.annotations.completion_index
    return labels.replicated_job, number(labels.job_index), number(index, -1)
