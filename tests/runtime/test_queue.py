"""The queue's and the workers' guarantees, on virtual time."""

import asyncio
from collections import defaultdict
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reconciler.kube.errors import ApiError, Status
from reconciler.runtime.queue import WorkQueue
from reconciler.runtime.workers import DEADLINE_SECONDS, Workers
from reconciler.telemetry.metrics import Metrics
from tests.support.waiting import run_on_virtual_time


def simulate(reconcile, script, workers=2, seconds=1000):
    """Run `script(queue)` beside some workers, then let time pass; return the metrics."""
    metrics = Metrics()

    async def main():
        queue = WorkQueue("test", metrics)
        running = asyncio.create_task(Workers(queue, reconcile, workers, metrics).run())
        await script(queue)
        await asyncio.sleep(seconds)
        assert not running.done()
        running.cancel()

    run_on_virtual_time(main())
    return lambda name, /, **labels: metrics.registry.get_sample_value(
        name, {"controller": "test"} | labels
    )


def now():
    return asyncio.get_running_loop().time()


def adding(*keys):
    async def script(queue):
        for key in keys:
            queue.add(key)

    return script


_SECONDS = st.sampled_from([0, 0.25, 1, 3])
_STEPS = st.lists(st.tuples(_SECONDS, st.sampled_from("abc"), st.none() | _SECONDS), max_size=30)


@given(_STEPS, st.lists(st.tuples(_SECONDS, st.booleans()), max_size=12), st.integers(1, 4))
def test_no_key_is_with_two_workers_and_no_add_is_lost(steps, outcomes, workers):
    busy, overlaps, runs, asked, unserved = set(), [], defaultdict(int), defaultdict(int), set()
    outcomes = iter(outcomes)

    async def reconcile(key):
        overlaps.extend(busy & {key})
        busy.add(key)
        runs[key] += 1
        unserved.discard(key)
        seconds, fails = next(outcomes, (0, False))
        await asyncio.sleep(seconds)
        busy.discard(key)
        if fails:
            unserved.add(key)
            asked[key] += 1
            raise TimeoutError

    async def script(queue):
        for pause, key, delay in steps:
            await asyncio.sleep(pause)
            unserved.add(key)
            asked[key] += 1
            queue.add(key) if delay is None else queue.add_after(key, delay)

    metric = simulate(reconcile, script, workers)
    assert (overlaps, unserved) == ([], set())
    assert all(runs[key] <= asked[key] for key in runs)
    assert metric("workqueue_depth", name="test") == 0


@given(st.lists(st.tuples(st.sampled_from("abcd"), st.integers(1, 50)), min_size=1))
def test_of_delayed_adds_the_earliest_wins(delays):
    ran = defaultdict(list)

    async def reconcile(key):
        ran[key].append(now())

    async def script(queue):
        for key, delay in delays:
            queue.add_after(key, delay)
        timers = [t for t in asyncio.get_running_loop()._scheduled if not t.cancelled()]
        assert len(timers) == 1

    simulate(reconcile, script)
    assert ran == {key: [min(d for k, d in delays if k == key)] for key, _ in delays}


def test_adds_collapse_and_one_during_work_gives_one_more_run():
    starts = []

    async def reconcile(_):
        starts.append(now())
        await asyncio.sleep(10)

    async def script(queue):
        for pause in (0, 0, 1, 1, 1):
            queue.add("a")
            queue.add("a")
            if pause:
                await asyncio.sleep(pause)

    simulate(reconcile, script)
    assert starts == [0, 10]


def test_retries_double_up_to_a_minute_and_success_resets_them():
    starts = []

    async def reconcile(_):
        starts.append(now())
        if len(starts) == 18:
            return 100
        if len(starts) < 20:
            raise TimeoutError
        return None

    metric = simulate(reconcile, adding("a"))
    gaps = [later - earlier for earlier, later in pairwise(starts)]
    for failures, gap in enumerate(gaps[:17]):
        assert min(0.005 * 2**failures, 54) - 1e-5 <= gap <= min(0.00625 * 2**failures, 60) + 1e-5
    assert gaps[17:] == [pytest.approx(100), pytest.approx(0.0056, abs=0.0007)]
    assert metric("controller_runtime_reconcile_errors_total") == 18


def test_a_key_that_hangs_or_raises_harms_no_other():
    done = {}

    async def reconcile(key):
        if key == "hangs":
            await asyncio.Event().wait()
        if key == "raises":
            raise ZeroDivisionError
        done[key] = now()

    simulate(reconcile, adding("hangs", "raises", "fine"), workers=1, seconds=50)
    assert done == {"fine": DEADLINE_SECONDS}


def test_a_conflict_is_a_requeue_and_no_error():
    answers = [ApiError(Status(409))]

    async def reconcile(_):
        if answers:
            raise answers.pop()

    metric = simulate(reconcile, adding("a"))
    results = ("requeue_after", "success", "error")
    assert [metric("controller_runtime_reconcile_total", result=r) for r in results] == [1, 1, 0]


def test_draining_finishes_what_was_taken_and_takes_no_more():
    done = []

    async def reconcile(key):
        await asyncio.sleep(1)
        done.append(key)

    async def script(queue):
        queue.add("a")
        queue.add("b")
        await queue.drain()
        assert done == ["a", "b"]
        queue.add("c")

    simulate(reconcile, script, workers=1)
    assert done == ["a", "b"]
