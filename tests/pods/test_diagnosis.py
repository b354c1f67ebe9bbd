import pytest

from reconciler.pods import diagnosis, starting
from reconciler.pods.model import Pod
from reconciler.pods.template import TemplateSpec
from reconciler.util.decoding import convert
from tests.support.objects import (
    READY_POD,
    condition,
    container,
    crashed,
    exited,
    pod,
    pod_status,
    running,
    stamp,
    waiting,
)

GOING = {"deletionTimestamp": stamp(9)}


def target(reason, seconds=3):
    return [condition("DisruptionTarget", "True", reason, seconds)]


def killed(conditions=(), **more):
    return pod_status(exited(143, 5), "Failed", conditions, **more)


def summary(trouble):
    return trouble and (trouble.reason, trouble.error_kind, trouble.exit_code)


BLAME = [
    (pod(crashed(3)), ("ContainerFailed", "USER", 3)),
    (pod(crashed(137, reason="OOMKilled")), ("OOMKilled", "USER", 137)),
    (pod(pod_status(exited(3))), ("ContainerFailed", "USER", 3)),
    (pod(killed(), **GOING), None),
    (pod(READY_POD), None),
    (pod(pod_status(exited(143), last=exited(9)), **GOING), ("ContainerFailed", "USER", 9)),
    (pod(killed(target("PreemptionByScheduler")), **GOING), ("Preempted", "SYSTEM", 143)),
    (pod(killed(target("TerminationByKubelet"), reason="Evicted")), ("Evicted", "SYSTEM", 143)),
    (pod(killed(reason="Evicted")), ("Evicted", "USER", 143)),
    (pod(killed(target("DeletionByTaintManager")), **GOING), ("HostMaintenance", "SYSTEM", 143)),
    (
        pod(killed(target("TerminationByKubelet", 6), reason="Terminated")),
        ("HostMaintenance", "SYSTEM", 143),
    ),
    (
        pod(pod_status(phase="Failed", reason="UnexpectedAdmissionError")),
        ("HostMaintenance", "SYSTEM", None),
    ),
    (pod(pod_status(running(), conditions=target("EvictionByEvictionAPI"))), None),
    (
        pod(pod_status(running(), conditions=target("EvictionByEvictionAPI")), **GOING),
        ("Evicted", "SYSTEM", None),
    ),
    (pod(killed(target("EvictionByEvictionAPI", 60))), ("ContainerFailed", "USER", 143)),
    (pod(pod_status(exited(0), initContainerStatuses=[container(exited(143), "sidecar")])), None),
    (
        pod(
            pod_status(
                waiting("PodInitializing"), initContainerStatuses=[container(exited(4), "setup")]
            )
        ),
        ("ContainerFailed", "USER", 4),
    ),
    (pod(pod_status(phase="Failed", reason="OutOfcpu")), ("OutOfResources", "SYSTEM", None)),
]


@pytest.mark.parametrize(("item", "expected"), BLAME)
def test_culprits_and_victims(item, expected):
    assert summary(diagnosis.blame(convert(item, Pod))) == expected


@pytest.mark.parametrize(
    ("reason", "words", "expected"),
    [
        ("ErrImagePull", "not found", ("ImagePullBackOff", "USER", None)),
        ("ErrImagePull", "429 Too Many Requests", ("ImagePullBackOff", "SYSTEM", None)),
        ("ImagePullBackOff", "toomanyrequests: slow down", ("ImagePullBackOff", "SYSTEM", None)),
        ("ImagePullBackOff", 'pulling "model:429"', ("ImagePullBackOff", None, None)),
        ("InvalidImageName", "bad", ("InvalidImageName", "USER", None)),
        ("CreateContainerError", "bad", ("CreateContainerError", "USER", None)),
        ("ContainerCreating", "", None),
    ],
)
def test_containers_that_cannot_start(reason, words, expected):
    trouble = starting.cannot_start(convert(pod(pod_status(waiting(reason, words))), Pod))
    assert summary(trouble) == expected
    assert not trouble or (words in trouble.message and "container main" in trouble.message)


def test_a_crash_loop_takes_its_cause_from_the_last_state():
    last = exited(137, reason="OOMKilled", message="x" * 9000)
    trouble = diagnosis.crashed(
        convert(pod(pod_status(waiting("CrashLoopBackOff"), last=last)), Pod)
    )
    assert summary(trouble) == ("OOMKilled", "USER", 137)
    assert trouble.message.endswith(": " + "x" * 1024 + " ... " + "x" * 3072)


def test_an_init_container_that_has_completed_is_forgiven():
    init = [container(exited(0), "setup", last=exited(1))]
    status = pod_status(waiting("PodInitializing"), initContainerStatuses=init)
    assert diagnosis.crashed(convert(pod(status), Pod)) is None


def asks(**limits):
    return {"resources": {"limits": {k.replace("_", "/"): v for k, v in limits.items()}}}


@pytest.mark.parametrize(
    ("spec", "gpus"),
    [
        ({"containers": [asks(amd_gpu=2), asks(intel_gpu="1", cpu="4")]}, 3),
        ({"containers": [{"resources": {"requests": {"nvidia.com/mig-1g.5gb": "2"}}}]}, 2),
        ({"containers": [asks(a_gpu="1000m")], "initContainers": [asks(a_gpu=4)]}, 4),
        (
            {
                "containers": [asks(a_gpu=1)],
                "initContainers": [asks(a_gpu=1) | {"restartPolicy": "Always"}],
            },
            2,
        ),
        ({"containers": [asks(a_gpu="many")]}, 0),
        ({"containers": [asks(a_gpu="9e30")]}, 2**31 - 1),
    ],
)
def test_gpus(spec, gpus):
    assert convert(spec, TemplateSpec).gpus == gpus
