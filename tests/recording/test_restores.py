"""What a kind does between the first of its streams' notices of a restore and the last."""

import asyncio

import pytest

from reconciler.model.objects import Change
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


@pytest.mark.parametrize(
    ("stale", "replayed"), [((), ["kept", "failed", "failed"]), (["pods"], ["kept"])]
)
def test_a_deleted_pod_is_replayed_unless_a_further_restore_may_have_undone_it(stale, replayed):
    events = EventsSinceRestore()
    events.begin("pods", ["kept"])
    for change in (Change.SEEN, Change.DELETED):
        events.note("pods", change, "failed")
    assert [item for *_, item in events.replay({"pods": ["kept"]}, stale)] == replayed
