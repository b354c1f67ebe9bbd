"""What a kind does between the first of its streams' notices of a restore and the last."""

import asyncio

import pytest

from reconciler.kube.relist import Intact
from reconciler.model.objects import Change, Identity, Object
from reconciler.recording.restores import LONGEST_PAUSE_SECONDS, EventsSinceRestore, Pause
from tests.support.waiting import run_on_virtual_time


@pytest.mark.parametrize(
    ("stale_for", "waited"), [(0, 1), (20, 21), (1000, LONGEST_PAUSE_SECONDS + 1)]
)
def test_verdicts_wait_for_stale_streams_but_not_for_ever(stale_for, waited):
    async def measure():
        clock = asyncio.get_running_loop().time
        pause = Pause(lambda: clock() < stale_for)
        await pause.wait()
        assert clock() == 0
        pause.begin(clock())
        await pause.wait()
        return clock()

    assert run_on_virtual_time(measure()) == pytest.approx(waited, abs=0.3)


def thing(name, version):
    return Object(Identity(name=name, uid=name, namespace="a", resource_version=str(version)))


KEPT = thing("kept", 1)
WHOLE = ["SEEN failed", "DELETED failed", "SEEN kept"]


def with_a_failed_pod():
    events = EventsSinceRestore()
    events.begin("pods", [KEPT], Intact(0))
    events.note("pods", Change.SEEN, thing("failed", 5))
    events.note("pods", Change.DELETED, thing("failed", 7))
    return events


def replayed(events, cached, stale=(), intact_until=0):
    found = events.replay({"pods": cached}, stale, intact_until)
    return [f"{change.name} {item.metadata.name}" for _, change, item in found]


def test_a_watch_that_is_back_is_replayed_whole():
    assert replayed(with_a_failed_pod(), [KEPT]) == ["SEEN kept", "SEEN failed", "DELETED failed"]


@pytest.mark.parametrize(
    ("intact_until", "expected"),
    [(4, ["SEEN kept"]), (5, ["SEEN failed", "VANISHED failed", "SEEN kept"]), (7, WHOLE)],
)
def test_a_deleted_pod_is_replayed_as_far_as_a_further_restore_has_left_it(intact_until, expected):
    events = with_a_failed_pod()
    assert replayed(events, [KEPT], ["pods"], intact_until) == expected
    assert replayed(events, [KEPT]) == expected
    events = with_a_failed_pod()
    events.begin("pods", [KEPT], Intact(intact_until))
    assert replayed(events, [KEPT]) == expected


def test_a_list_of_another_namespace_takes_nothing_back():
    events = with_a_failed_pod()
    events.begin("pods", [KEPT], Intact(0, "b"))
    assert replayed(events, [KEPT]) == WHOLE


def test_a_pod_that_a_restore_has_brought_back_is_not_replayed_as_deleted():
    events = with_a_failed_pod()
    cached = [KEPT, thing("failed", 2)]
    events.begin("pods", cached, Intact(9))
    assert replayed(events, cached) == ["SEEN kept", "SEEN failed"]
