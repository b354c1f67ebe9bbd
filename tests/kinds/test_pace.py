"""Silence is judged by the run's own pace. A seeded simulation counts the false alarms."""

import random
from bisect import bisect_right
from datetime import timedelta
from types import SimpleNamespace

import msgspec
import pytest

from reconciler.pods.model import Pod
from reconciler.runs.blame.hangs import Silence
from tests.support.objects import READY_POD, at, worker

MINUTE = 60
HOUR = 3600
RANK_ZERO = [(msgspec.convert(worker(0, READY_POD), Pod), SimpleNamespace(rank=("w", 0, 0)))]


def alarms(times, until, silent_after=None):
    """Return when each silence was first reported, for a run that prints at these seconds."""
    silence = Silence(silent_after, lambda: RANK_ZERO)
    silence.start_over(at(0))
    raised = {}
    while (now := silence.look_at) < at(until):
        second = (now - at(0)).total_seconds()
        end = bisect_right(times, second)
        for request in silence.next_requests(now):
            tail = times[max(0, end - request.lines) : end]
            silence.note_log(request, "".join(f"{at(t).isoformat()} x\n" for t in tail), now)
        if silence.since:
            raised.setdefault(silence.since, second)
    return list(raised.values())


@pytest.mark.parametrize(
    ("every", "lasts", "silent_after", "minutes"),
    [
        (5, HOUR, None, 15),
        (5, 10 * MINUTE, None, 30),
        (20 * MINUTE, 4 * HOUR, None, 40),
        (5, HOUR, timedelta(minutes=45), 45),
        (20 * MINUTE, 4 * HOUR, timedelta(minutes=25), 25),
    ],
)
def test_how_soon_a_hang_is_reported(every, lasts, silent_after, minutes):
    times = range(0, lasts + 1, every)
    assert alarms(times, lasts + 2 * HOUR, silent_after) == [lasts + minutes * MINUTE]


def test_a_run_that_prints_every_40_minutes_is_not_stuck_once_it_has_shown_that():
    assert alarms(range(0, 9 * HOUR, 40 * MINUTE), 9 * HOUR) == [30 * MINUTE]


def healthy_run(rng, until):
    """It prints every 2 s to 40 min, and pauses to save and to evaluate, each for up to 20 min."""
    every = 2 * 1200 ** rng.random()
    pauses = [(rng.uniform(0.5, 4) * HOUR, 10 * 120 ** rng.random()) for _ in range(2)]
    times = [0, rng.uniform(0, 10 * MINUTE)]
    while times[-1] < until:
        now = times[-1]
        later = now + every * rng.uniform(0.8, 1.2)
        due = (length for period, length in pauses if now // period < later // period)
        times.append(later + sum(length * rng.uniform(0.7, 1.3) for length in due))
    return times


def simulate(runs, until=12 * HOUR):
    """Return the false alarms and the minutes to notice a hang, by pace and at 30 minutes."""
    results = {}
    for limit in (None, timedelta(minutes=30)):
        rng = random.Random(1)
        false = 0
        delays = []
        for _ in range(runs):
            times = healthy_run(rng, until)
            *wrong, right = alarms(times, times[-1] + 2 * HOUR, limit)
            false += len(wrong)
            delays.append((right - times[-1]) / MINUTE)
        results["fixed" if limit else "pace"] = (false, sorted(delays)[runs // 2])
    return results


@pytest.mark.slow
def test_the_pace_raises_fewer_false_alarms_than_a_fixed_limit_and_notices_sooner():
    results = simulate(40)
    assert results["pace"][0] < results["fixed"][0] / 2
    assert results["pace"][1] < results["fixed"][1]
