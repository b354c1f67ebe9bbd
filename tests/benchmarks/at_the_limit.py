"""The product on prepared events: throughput, 100,000 Notebooks, and a JobSet of 10,000 pods."""

import http.client
import json
import math
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from urllib.parse import urlencode

import msgspec

from reconciler.engine.core import Engine
from reconciler.kinds.jobset import JOBSET
from reconciler.model.objects import Change
from reconciler.sandbox.processes import Server, free_port
from reconciler.settings import Settings
from reconciler.util.decoding import Decoder
from reconciler.util.times import utcnow
from tests.benchmarks import scripts, subjects
from tests.benchmarks.measuring import (
    CHANGES,
    CHANGES_A_SECOND,
    NEWEST_TRANSITION,
    ROOT,
    commit_times,
    cpu_seconds,
    first_request_at,
    fresh_database,
    peak_mib,
    product,
    wait_for,
)
from tests.support.kubeconfig import write_kubeconfig
from tests.support.waiting import eventually


@contextmanager
def scripted_server(folder, kind, count):
    port = free_port()
    command = [sys.executable, "-m", "tests.benchmarks.scripted_api", str(port), kind, str(count)]
    server = Server(command, folder / f"scripted-{port}.log", cwd=ROOT)
    server.wait_until(lambda: "ready" in server.log.read_text())
    kubeconfig = write_kubeconfig(folder / f"scripted-{port}", port)

    def play(script, **options):
        connection = http.client.HTTPConnection("127.0.0.1", port)
        connection.request("POST", f"/play/{script}?{urlencode(options)}")
        response = connection.getresponse()
        assert response.status == 200
        return response.read()

    try:
        yield kubeconfig, play
    finally:
        server.stop()


@contextmanager
def probing(running, delays):
    stop = threading.Event()

    def probe():
        while not stop.wait(0.1):
            began = time.monotonic()
            status, _ = running.http("/healthz", timeout=60)
            if status or delays:  # it has begun to listen
                delays.append(time.monotonic() - began if status == 200 else math.inf)

    thread = threading.Thread(target=probe)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def notebooks(folder, postgres, figures, runs):
    sizes = (("notebooks", 10_000), ("notebooks", 100_000), ("notebooks+pods", 10_000))
    with ExitStack() as stack:
        servers = {size: stack.enter_context(scripted_server(folder, *size)) for size in sizes}
        # The sizes take turns, since they are compared and a shared machine's speed drifts.
        for kind, count in sizes * runs:
            kubeconfig, play = servers[kind, count]
            print(name := f"{count} Notebooks" + " with pods" * ("pods" in kind))
            with fresh_database(postgres) as db, product(folder, kubeconfig, db) as running:
                _sync(running, db, name, count, figures)
                if (kind, count) == sizes[0]:
                    with probing(running, delays := []):
                        _flood(db, play, count, figures)
                    figures.add("a flood: slowest probe, ms", 1000 * max(delays))


def _sync(running, db, name, count, figures):
    delays = []
    with probing(running, delays):
        synced_at = wait_for(db, NEWEST_TRANSITION, count)
    assert db.value("SELECT count(*) FROM reconciler.notebooks WHERE phase = 'running'") == count
    figures.add(f"{name}: first sync, s", synced_at - first_request_at(running))
    figures.add(f"{name}: peak memory, MiB", peak_mib(running.process.pid))
    figures.add(f"{name}: slowest probe, ms", 1000 * max(delays))
    began = time.monotonic()
    assert running.http("/metrics")[0] == 200
    figures.add(f"{name}: a scrape, ms", 1000 * (time.monotonic() - began))


def _flood(db, play, count, figures):
    began = time.time()
    play("churn")  # only its last event changes a row
    figures.add(
        "events taken in a second",
        scripts.CHURN_EVENTS / (wait_for(db, NEWEST_TRANSITION, count + 1) - began),
    )
    began = time.time()
    for turn in range(scripts.CHANGE_ROUNDS):
        play(f"change-{turn}")
        ended = wait_for(db, NEWEST_TRANSITION, count * (turn + 2))
    figures.add(
        "changed rows committed a second", (count * scripts.CHANGE_ROUNDS - 1) / (ended - began)
    )
    assert db.value("SELECT count(*) FROM reconciler.notebooks WHERE phase = 'failed'") == count


def steady(folder, postgres, figures, runs):
    """The changes of the contest with kopf, but with no API server taking most of the machine."""
    print("steady changes")
    with scripted_server(folder, "notebooks", 10_000) as (kubeconfig, play):
        for name, script in (("steady", "change-0"), ("each with an Event", "stuck")) * runs:
            with fresh_database(postgres) as db, product(folder, kubeconfig, db) as running:
                wait_for(db, NEWEST_TRANSITION, 10_000)
                _pace(running, db, name, partial(play, script), figures)


def _pace(running, db, name, play, figures):
    committed, cpu = commit_times(db), cpu_seconds(running.process.pid)
    times = json.loads(play(count=CHANGES, seconds=CHANGES / CHANGES_A_SECOND))
    sent = {f"notebook-{number:06}": at for number, at in enumerate(times)}
    eventually(lambda: sent.keys() <= committed.keys(), True)
    used = cpu_seconds(running.process.pid) - cpu
    figures.add(f"{name}: CPU a change, µs", 1e6 * used / CHANGES)
    figures.add_delays(f"{name}: change to commit", sent, committed)
    assert db.value("SELECT count(*) FROM reconciler.notebooks WHERE phase = 'failed'") == CHANGES


def jobsets(folder, postgres, figures, runs):
    for pods in (1000, 10_000):
        print(f"a JobSet of {pods} pods")
        with scripted_server(folder, "pods", pods) as (kubeconfig, play):
            for _ in range(runs):
                with fresh_database(postgres) as db, product(folder, kubeconfig, db) as running:
                    state = "SELECT attempt || reason FROM reconciler.jobsets"
                    wait_for(db, state, "0Running")
                    cpu = cpu_seconds(running.process.pid)
                    play("restart")
                    wait_for(db, state, "1Running")
                    used = cpu_seconds(running.process.pid) - cpu
                    assert (
                        db.value("SELECT completion_index FROM reconciler.jobset_failures")
                        == pods // 2
                    )
                    figures.add(f"{pods} pods: CPU an event, µs", 1e6 * used / (4 * pods))
                    figures.add(f"{pods} pods: peak memory, MiB", peak_mib(running.process.pid))
                figures.add(
                    f"{pods} pods: CPU an event when each is judged, µs", _judging_each(pods)
                )


def _judging_each(pods):
    """The queue collapses a burst into few verdicts, which would hide one that walks the pods."""
    engine, now = Engine(JOBSET, Settings()), utcnow()
    watches = {w.resource.kind: (w.name, Decoder(w.resource.shape)) for w in engine.watches}

    def play(events):
        prepared = [(change, item["kind"], msgspec.json.encode(item)) for change, item in events]
        began = time.process_time()
        for change, kind, data in prepared:
            change = Change.DELETED if change == "DELETED" else Change.SEEN
            watch, decoder = watches[kind]
            [uid] = engine.observe(watch, change, decoder.decode(data), now)
            engine.judge(uid, now)
        return 1e6 * (time.process_time() - began) / len(prepared)

    play(
        ("ADDED", item)
        for item in (
            subjects.jobset(pods),
            *(subjects.worker(n, 0, "running") for n in range(pods)),
        )
    )
    cost = play(subjects.restart(pods))
    [entry] = engine.buffer.entries.values()
    assert entry.record.row.state == ("Running", "Running", 1, False, None, False)
    return cost
