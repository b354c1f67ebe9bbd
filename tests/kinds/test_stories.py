"""Recordings of runs that wait or are stuck, and inputs rebuilt from public bug reports."""

import io
import json
import lzma
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from reconciler.explain.files import judge
from reconciler.sandbox.replay import load_recording
from reconciler.settings import Settings
from reconciler.util.documents import read_documents
from reconciler.util.times import parse_time, utcnow
from tests.support.endings import JOBSETS, NOTEBOOKS
from tests.support.playback import delayed, explain
from tests.support.stories import STORIES, check_story

REPORTED = json.loads(
    lzma.decompress(Path(__file__).with_name("reported_faults.json.xz").read_bytes())
)
# The cause of each reported fault, if it isn't the reason. A trailing ! means that it is stuck.
CAUSES = {
    "dependson-initializer-is-rank-zero": None,
    "image-inspect-error": "ImagePullBackOff!",
    "inplace-healthy-after-restarts": None,
    "js-child-suspended": "NoPod!",
    "js-exclusive-leader": "Unschedulable!",
    "js-generate-name": None,
    "js-job-invalid": "FailedCreate!",
    "js-kueue-deactivated": "Deactivated!",
    "js-name-reserved": "CreateContainerError!",
    "js-node-notready": "NodeNotReady",
    "js-nvidia-hook": "GpuUnavailable",
    "js-one-rank-never-starts": "FailedMount!",
    "js-pull-disk-full": "ImagePullBackOff!",
    "js-quota": "FailedCreate!",
    "js-restart-blocked": "StuckTerminating!",
    "nb-attach-then-timeout": "FailedAttachVolume!",
    "nb-liveness-kill": "ProbeFailed",
    "nb-no-pod-for-a-day": "NoPod!",
    "nb-odh-lock-for-a-day": "NoPod!",
    "nb-sandbox-cni": "SandboxFailed!",
    "nb-sidecar-unready": "NotReady!",
    "nb-stop-stuck": "StuckTerminating!",
    "notebook-registry-unavailable": "ImagePullBackOff!",
    "scheduling-gated": "SchedulingGated!",
    "signature-failure-resets-grace": "ImagePullBackOff!",
}


def end_of(lines):
    return datetime.fromisoformat(lines[-1]["time"])


def snapshot_of(lines):
    last = {line["object"]["metadata"]["uid"]: line for line in lines}
    return [line["object"] for line in last.values() if line["type"] != "DELETED"]


@pytest.mark.parametrize("name", REPORTED)
def test_a_reported_fault(name):
    case = REPORTED[name]
    documents = read_documents(io.BytesIO(case["input"].encode()), name)
    items, _ = judge.explain(documents, Settings(), utcnow(), parse_time(case.get("at")))
    [item] = [item for item in items if item["name"] == case["name"]]
    message = item["message"].lower()
    assert item["phase"] in case.get("phase", [item["phase"]])
    assert case.get("columns", {}).items() <= item.items()
    assert case.get("message_contains", "").lower() in message
    assert case.get("message_lacks", "\0") not in message
    assert item["reason"] != case.get("reason_not")
    assert (item["cause"] and item["cause"] + "!" * item["stuck"]) == CAUSES.get(
        name, item["reason"]
    )


@pytest.mark.parametrize("name", STORIES)
@pytest.mark.slow
def test_a_recording_tells_its_story_with_any_stream_two_seconds_late(name):
    lines = load_recording(f"jobset/{name}")
    for slow in (None, *sorted({line["object"]["kind"] for line in lines})):
        items = {item["name"]: item for item in explain(delayed(lines, {slow: 2}))}
        assert items.keys() == STORIES[name].keys()
        for run, story in STORIES[name].items():
            check_story(story, items[run])
            messages = [step["message"] for step in (*items[run]["transitions"], items[run])]
            assert slow or all(any(words in m for m in messages) for words in story.words), messages


@pytest.mark.parametrize("name", STORIES)
def test_a_snapshot_agrees_with_a_controller_that_watched_it_all(name):
    lines = load_recording(f"jobset/{name}")
    later = end_of(lines) + timedelta(hours=1)
    for watched, seen in zip(
        explain(lines, later), explain(snapshot_of(lines), later), strict=True
    ):
        for column in ("name", "phase", "cause", "stuck", "preemptions", "queue"):
            assert watched[column] == seen[column], column
        assert abs(watched["since"] - seen["since"]) < timedelta(seconds=15)
        if watched["stuck"]:
            assert abs(watched["cause_since"] - seen["cause_since"]) < timedelta(seconds=15)


@pytest.mark.parametrize(
    ("name", "stuck"),
    [
        *((name, True) for name in STORIES if name.startswith("stuck/")),
        ("kueue/clusterqueue-inactive", True),
        ("kueue/equivalent-pending", False),
        ("kueue/admission-check-reasons", False),
    ],
)
def test_what_an_hour_more_of_waiting_makes_stuck(name, stuck):
    lines = load_recording(f"jobset/{name}")
    items = explain(lines, end_of(lines) + timedelta(hours=1))
    assert {item["stuck"] for item in items if item["name"] != "refused"} == {stuck}


@pytest.mark.parametrize(
    "name",
    [
        *(
            f"notebook/{name}"
            for name, (phase, _) in NOTEBOOKS.items()
            if phase in ("running", "stopped")
        ),
        *(f"jobset/{name}" for name, (phase, *_) in JOBSETS.items() if phase == "Success"),
    ],
)
def test_no_healthy_recording_is_ever_stuck(name):
    lines = load_recording(name)
    for item in explain(lines, end_of(lines) + timedelta(days=1)):
        assert item["cause"] is None
        assert not any(step["stuck"] for step in item["transitions"])


def test_a_start_timeout_keeps_the_cause_of_the_pods_that_it_deletes():
    [item] = explain(load_recording("jobset/kueue/pods-ready-timeout"))
    timeouts = [step for step in item["transitions"] if step["cause"] == "StartTimeout"]
    assert len(timeouts) == 2
    assert all("Insufficient nvidia.com/gpu" in step["message"] for step in timeouts)


def test_a_preemptor_of_another_tenant_is_not_named():
    borrower, owner = explain(load_recording("jobset/kueue/preempted-cohort"))
    assert borrower["preempted_by"] == owner["uid"]
    assert not [step for step in borrower["transitions"] if "owner" in step["message"]]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("quota-wait", "insufficient unused quota"),
        ("admission-check", "Waiting for 2 nodes to be provisioned"),
        ("admission-check", "No capacity in this zone"),
    ],
)
def test_the_history_keeps_the_reason_that_kueue_gives_a_moment_later(name, words):
    items = explain(load_recording(f"jobset/kueue/{name}"))
    assert any(words in step["message"] for item in items for step in item["transitions"])
