"""A transition keeps the message that its state had for long, and not one of a moment."""

import pytest

from reconciler.sandbox.replay import load_recording
from tests.kinds.timeline import UNPLACED, Timeline, ended, up
from tests.support.objects import condition, pod_status, waiting
from tests.support.playback import explain

CREATING = pod_status(waiting("ContainerCreating"))


def last_message(story):
    return story.play().transitions[-1].row.message


def test_a_recorded_run_is_not_said_to_be_starting_for_all_its_life():
    items = explain(load_recording("jobset/kueue/quota-wait"))
    steps = [step for item in items for step in item["transitions"]]
    assert {s["message"] for s in steps if s["phase"] == "Running"} == {
        "running (restart attempt 0)"
    }


@pytest.mark.parametrize("late", [5, 600])
def test_starting_is_replaced_once_all_ranks_run(late):
    story = Timeline.of_job(2, suspend=True)
    story.spec = story.spec | {"suspend": False}
    story.says(10).pods(10, CREATING, "main-0-a", "main-1-a").pods(11, up(11), "main-0-a")
    assert last_message(story) == "starting: 1 of 2 ranks running"
    assert last_message(story.pods(11 + late, up(11 + late), "main-1-a")) == "running"


def test_a_shorter_message_wins_only_in_the_first_minute():
    story = Timeline.of_job(4).pods(0, CREATING, "main-0-a", "main-1-a")
    story.pods(0, UNPLACED, "main-2-a", "main-3-a").pods(1, up(1), "main-0-a")
    lasting = last_message(story.pods(2, up(2), "main-1-a"))
    assert lasting.startswith("2 of 4 ranks run")
    terse = pod_status(conditions=[condition("PodScheduled", "False", "Unschedulable", 0, "no")])
    assert last_message(story.pods(90, terse, "main-2-a", "main-3-a")) == lasting


def test_a_state_with_no_cause_is_reworded_too():
    story = Timeline.of_job(1).pods(1, CREATING, "main-0-a")
    assert last_message(story) == "waiting for its pods to start"


def test_a_failure_is_not_dated_back_to_the_start_of_the_run():
    story = Timeline.of_job(2, backoffLimit=0).pods(0, up(), "main-0-a", "main-1-a")
    story.pods(30, ended(1, 30), "main-0-a")
    steps = story.play().transitions
    assert [step.row.message for step in steps if step.row.reason == "Running"] == ["running"]


def test_a_wait_for_a_check_is_not_reworded_by_its_end():
    items = explain(load_recording("jobset/kueue/admission-check"))
    steps = [step for item in items for step in item["transitions"]]
    waits = [step["message"] for step in steps if step["cause"] == "AdmissionCheck"]
    assert waits and all("admission-check-capacity" in message for message in waits)
