"""What `run --logs` costs when a run of 1,000 pods fails, and when 200 runs fail at once.

The scripted server gives the events and the logs, since a real one can't fail 200 runs at once.
"""

import json
import time
from contextlib import contextmanager

from tests.benchmarks.at_the_limit import probing, scripted_server
from tests.benchmarks.failing_runs import culprit_of
from tests.benchmarks.measuring import cpu_seconds, fresh_database, peak_mib, product, wait_for

PODS = 1000
RUNS = 200
# Each scene has this many runs, of this many ranks.
_SCENES = {"a large run": (1, PODS), "many runs": (RUNS, 3)}


def run(folder, postgres, figures, runs):
    for name, (count, ranks) in [*_SCENES.items()] * runs:
        print(f"fetching the logs of {name}")
        with _running(folder, postgres, count, ranks) as (running, db, play):
            pid = running.process.pid
            figures.add(f"{name}: memory before, MiB", peak_mib(pid))
            cpu, began = cpu_seconds(pid), time.time()
            with probing(running, delays := []):
                play("failure")
                named_at = wait_for(db, _named(culprit_of(ranks)), count)
                wait_for(db, "SELECT count(*) FROM reconciler.failure_logs", count)
                requests = len(_all_requests(play))
            figures.add(f"{name}: until each has its culprit, s", named_at - began)
            figures.add(f"{name}: CPU, s", cpu_seconds(pid) - cpu)
            figures.add(f"{name}: log requests", requests)
            figures.add(f"{name}: peak memory, MiB", peak_mib(pid))
            figures.add(f"{name}: slowest probe, ms", 1000 * max(delays))
        with _running(folder, postgres, count, ranks) as (_, _, play):
            exited_at = json.loads(play("first-exit", seconds=2))[-1]
            [fetched_at, *_] = _all_requests(play)
            figures.add(f"{name}: from an exit to its fetch, ms", 1000 * (fetched_at - exited_at))


@contextmanager
def _running(folder, postgres, count, ranks):
    with (
        scripted_server(folder, f"failures-of-{ranks}", count) as (kubeconfig, play),
        fresh_database(postgres) as db,
        product(folder, kubeconfig, db, "--logs", "--silent-after", "0") as running,
    ):
        wait_for(db, "SELECT count(*) FROM reconciler.jobsets WHERE reason = 'Running'", count)
        yield running, db, play


def _named(culprit):
    return f"""
        SELECT count(*) FROM reconciler.jobset_failures
        WHERE (completion_index, scope, cause) = ({culprit}, 'one', 'Exception')
    """


def _all_requests(play):
    """Return the time of each request, once a second has brought no more."""
    before, times = None, []
    while times != before:
        time.sleep(1)
        before, times = times, json.loads(play("log-requests"))
    return times


def targets(m):
    yield f"log requests for {PODS} pods", m("a large run: log requests"), 64
    for name in _SCENES:
        yield f"{name}: slowest probe, ms", m(f"{name}: slowest probe, ms"), 1000
        yield f"{name}: exit to fetch, ms", m(f"{name}: from an exit to its fetch, ms"), 50
    yield f"{RUNS} runs that fail at once, MiB", m("many runs: peak memory, MiB"), 125
