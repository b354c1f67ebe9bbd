from datetime import datetime, timedelta

import pytest

from reconciler.sandbox.replay import load_recording
from tests.support.endings import JOBSETS, check_jobset_history, ending_of, recording_names
from tests.support.playback import explain, skewed
from tests.support.stories import STORIES


def test_every_recording_has_an_ending():
    known = (*JOBSETS, *STORIES, "pytorch/slow-exit")  # the demo checks the last
    assert recording_names("jobset") == sorted(f"jobset/{name}" for name in known)


@pytest.mark.parametrize("name", JOBSETS)
@pytest.mark.slow
def test_ends_right_with_the_streams_up_to_two_seconds_apart(name):
    """Each line is judged, so the transitions hold the phase after every one."""
    for lines in skewed(load_recording(f"jobset/{name}"), ("JobSet", "Job", "Pod")):
        items = explain(lines)
        assert ending_of(items[-1]) == JOBSETS[name]
        for item in items:
            check_jobset_history(name, [step["phase"] for step in item["transitions"]])
            assert [failure["others"] for failure in item["failures"] if failure["others"]] == []


def test_the_fast_fail_does_not_wait_for_the_teardown():
    [item] = explain(load_recording("jobset/v0.12/slow-teardown"))
    early, final = item["transitions"][-2:]
    assert (early["phase"], early["final"], final["final"]) == ("RetryableFailure", False, True)
    assert (final["at"] - early["at"]).total_seconds() > 22
    assert (item["primary_pod"], item["primary_container"]) == (item["failures"][0]["pod"], "main")


def test_one_pod_that_cannot_pull_fails_the_run_when_its_grace_is_over():
    lines = load_recording("jobset/v0.12/image-pull-one-replica")
    assert "train-evaluator-0-0" in explain(lines)[0]["message"]
    [item] = explain(lines, datetime.fromisoformat(lines[0]["time"]) + timedelta(minutes=4))
    assert (item["phase"], item["reason"]) == ("RetryableFailure", "ImagePullBackOff")
    assert item["last_failure_reason"] == "ImagePullBackOff"
    assert item["primary_pod"].startswith("train-evaluator-0-0")


def test_a_name_used_again_is_another_run():
    first, second = explain(load_recording("jobset/v0.12/deleted-and-recreated"))
    assert (*ending_of(first), first["final"]) == ("Aborted", "Deleted", 0, [], True)
    assert second["deleted_at"] is None


def test_a_run_that_is_removed_when_it_ends_keeps_its_phase():
    [item] = explain(load_recording("jobset/v0.12/ttl-zero"))
    assert item["phase"] == "Success" and item["deleted_at"] >= item["finished_at"]


def test_suspension():
    [item] = explain(load_recording("jobset/v0.12/suspended-then-resumed"))
    reasons = [step["reason"] for step in item["transitions"]]
    assert reasons == ["Suspended", "Initializing", "Running", "Requeued", "Running", "Completed"]
