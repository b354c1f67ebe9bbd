"""Which failures make a run's crash loop, and what its message quotes."""

import pytest

from reconciler.util.log_marks import with_log
from tests.kinds.test_certainty import keep_failing
from tests.kinds.test_culprits import Logs
from tests.kinds.timeline import Timeline, ended, up
from tests.support.logs import complaint, own_error
from tests.support.objects import condition

BROKEN_DISK = own_error("OSError: [Errno 5] Input/output error: '/lustre/x'")


def causes_of(player):
    return [step.row.cause for step in player.transitions]


def replaced_in_turns(runs_for, waits=10, pods=1, turns=6, indexed=True):
    story = Timeline.of_job(pods, indexed, backoffLimit=1000)
    for turn in range(turns):
        start = turn * (runs_for + waits)
        end = start + runs_for
        names = [f"main-{n if indexed else f'x{n}'}-{turn}" for n in range(pods)]
        ready = up(start) | {"conditions": [condition("Ready", seconds=start)]}
        story.pods(start, ready, *names).says(start, failed=pods * turn, active=pods)
        story.pods(end, ended(1, end, since=start), *names).says(end, failed=pods * (turn + 1))
    return story


@pytest.mark.parametrize("apart", [0, 60, 420])
@pytest.mark.parametrize("after", [30, 7200])
def test_different_pods_that_fail_once_each_are_no_loop(after, apart):
    names = [f"main-x{n}-a" for n in range(10)]
    story = Timeline.of_job(10, indexed=False, backoffLimit=100).pods(0, up(), *names)
    for n in range(3):
        end = after + n * apart
        story.pods(end, ended(1, end), names[n]).says(end, failed=n + 1, active=9)
    assert "CrashLooping" not in causes_of(story.play(until=end + 20))


@pytest.mark.parametrize("pods", [1, 3, 40])
def test_a_job_without_indexes_loops_if_its_replacements_fail_too(pods):
    story = replaced_in_turns(5, pods=pods, turns=3, indexed=False)
    assert story.play().row.cause == "CrashLooping"


@pytest.mark.parametrize("runs_for", [600, 720, 890])
def test_pods_that_run_for_ten_minutes_are_no_loop(runs_for):
    assert "CrashLooping" not in causes_of(replaced_in_turns(runs_for).play())


@pytest.mark.parametrize("waits", [10, 360])
def test_pods_that_run_for_less_stay_stuck_whatever_the_back_off(waits):
    stuck = [step.row.stuck for step in replaced_in_turns(590, waits).play().transitions]
    assert stuck == sorted(stuck) and stuck[-1]


def test_a_loop_of_attempts_quotes_the_last_logs_that_were_read():
    player = keep_failing(21, 9, Logs(BROKEN_DISK, complaint()))
    for row in (player.row, player.restart().row):
        assert (row.cause, row.details.error_kind) == ("CrashLooping", "SYSTEM")
        assert "/lustre/x" in with_log(row.message) and "can't tell" not in row.message


def test_a_loop_of_pods_quotes_the_last_logs_that_were_read():
    row = replaced_in_turns(5, turns=12).play(lambda request, now: BROKEN_DISK).row
    assert (row.cause, row.details.error_kind) == ("CrashLooping", "SYSTEM")
    assert "/lustre/x" in with_log(row.message)


@pytest.mark.parametrize("pods", [1, 2])
def test_a_crash_whose_logs_were_skipped_is_nobodys_fault(pods):
    player = keep_failing(21, 9, Logs(BROKEN_DISK, complaint()), pods)
    for row in (player.row, player.restart().row):
        assert {failure.error_kind for failure in row.failures} == {"SYSTEM", None}
