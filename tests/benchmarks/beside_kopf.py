"""The product, kopf, a bare loop and the bare list, on one real API server."""

import os
import random
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from reconciler.recording.writer.sync import HEARTBEAT_SECONDS
from reconciler.sandbox import crds
from reconciler.sandbox.cluster import Cluster
from reconciler.sandbox.processes import Server
from tests.benchmarks import subjects
from tests.benchmarks.measuring import (
    CHANGES,
    CHANGES_A_SECOND,
    ROOT,
    commit_times,
    cpu_seconds,
    first_request_at,
    fresh_database,
    peak_mib,
    product,
    settled_cpu_seconds,
    wait_for,
)
from tests.support.process import environment
from tests.support.upstream import upstream_crd

NOTEBOOKS = 10_000
# Too short to hold two heartbeats of one scope.
IDLE_SECONDS = HEARTBEAT_SECONDS - 1
# A list takes twice as long when it meets the API server's garbage collector, so take many.
LISTS_A_RUN = 5


class Contest:
    def __init__(self, folder, postgres, cluster, figures):
        self._folder, self._postgres, self._cluster = folder, postgres, cluster
        self._figures = figures
        self._phases = ["running"] * NOTEBOOKS

    def populate(self):
        api, real = self._cluster.api, os.environ.get("RECONCILER_TEST_UPSTREAM")
        api.install(upstream_crd("notebooks") if real else crds.NOTEBOOK, crds.EXTENSION)
        api.install(crds.JOBSET, crds.TRAINJOB, *crds.KUBEFLOW_JOBS, *crds.KUEUE)
        print(f"creating {NOTEBOOKS} Notebooks on the {'upstream' if real else 'open'} CRD")
        for number in range(50):
            api.ensure_namespace(f"team-{number}")
        with ThreadPoolExecutor(4) as threads:
            for _ in threads.map(
                lambda n: bool(api.create(subjects.notebook(n))), range(NOTEBOOKS)
            ):
                pass

    def bare_list(self):
        command = [sys.executable, "-m", "tests.benchmarks.bare_list", self._cluster.kubeconfig]
        self._keep_warm(2)
        seconds, pages = subprocess.check_output(command, cwd=ROOT).split()
        assert int(pages) == NOTEBOOKS // 500
        return float(seconds)

    def first_syncs(self, seed):
        """In random order: taking turns would fall into step with that collector."""
        turns = ["bare list"] * LISTS_A_RUN + ["product"] * (LISTS_A_RUN - 1)
        for who in random.Random(seed).sample(turns, len(turns)):
            if who == "product":
                self._sync_product()
            else:
                self._figures.add("bare list, s", self.bare_list())
            time.sleep(2)  # until the touches have ended

    def _sync_product(self):
        with (
            fresh_database(self._postgres) as db,
            product(self._folder, self._cluster.kubeconfig, db) as running,
        ):
            self._sync("product", db, "reconciler.notebooks", lambda: first_request_at(running))
            self._check_rows(db, "reconciler.notebooks")

    def product(self, idle):
        with (
            fresh_database(self._postgres) as db,
            product(self._folder, self._cluster.kubeconfig, db) as running,
        ):
            pid, table = running.process.pid, "reconciler.notebooks"
            self._measure("product", pid, db, table, lambda: first_request_at(running))
            assert db.value("SELECT count(*) FROM reconciler.transitions") == NOTEBOOKS + CHANGES
            if idle:
                self._idle(running, db)

    def rival(self, who, module, *flags):
        """Each prints the time just before it lists."""
        with fresh_database(self._postgres) as db:
            log = self._folder / f"{module}.log"
            log.write_text("")
            env = environment(KUBECONFIG=str(self._cluster.kubeconfig), DATABASE_URL=db.url)
            command = [sys.executable, "-m", f"tests.benchmarks.{module}", *flags]
            server = Server(command, log, env=env, cwd=ROOT)
            try:
                pid = server.process.pid
                self._measure(who, pid, db, "notebooks", lambda: float(log.read_text().split()[0]))
            finally:
                server.stop()

    def _sync(self, who, db, table, began_at):
        self._keep_warm(3)
        synced_at = wait_for(db, f"SELECT count(*) FROM {table}", NOTEBOOKS)
        self._figures.add(f"{who}: first sync, s", synced_at - began_at())

    def _measure(self, who, pid, db, table, began_at):
        add = self._figures.add
        self._sync(who, db, table, began_at)
        add(f"{who}: CPU from launch to synced, s", cpu := settled_cpu_seconds(pid))
        committed, began, servers = commit_times(db), time.monotonic(), self._servers_cpu()
        asked, answered = self._change()
        cores = (self._servers_cpu() - servers) / (time.monotonic() - began)
        add("API server and etcd during the changes, cores", cores)
        failed = f"SELECT count(*) FROM {table} WHERE phase = 'failed'"
        wait_for(db, failed, self._phases.count("failed"))
        add(f"{who}: CPU a change, µs", 1e6 * (settled_cpu_seconds(pid) - cpu) / CHANGES)
        add(f"{who}: peak memory, MiB", peak_mib(pid))
        self._check_rows(db, table)
        if who != "kopf":  # which announces nothing
            self._figures.add_delays(f"{who}: request to commit", asked, committed)
            self._figures.add_delays(f"{who}: change to commit", answered, committed)

    def _check_rows(self, db, table):
        rows = db.tuples(f"SELECT name, phase FROM {table} ORDER BY name")
        assert rows == [(f"notebook-{n:06}", phase) for n, phase in enumerate(self._phases)]

    def _servers_cpu(self):
        return sum(map(cpu_seconds, self._cluster.pids))

    def _keep_warm(self, seconds):
        """Touch a Notebook now and then while someone lists, as a live cluster would.

        The API server serves later pages from its cache only if that has heard of the first page's
        version. Otherwise it goes to etcd, which takes four times as long, whoever asks.
        """

        def touch():
            for number in range(5 * seconds):
                activity = {"annotations": {"activity": str(time.time())}}
                self._cluster.api.patch(subjects.notebook(number), {"metadata": activity})
                time.sleep(0.2)

        threading.Thread(target=touch).start()

    def _change(self):
        """Flip some Notebooks at an even pace, and return when each was asked for and answered."""
        phase = "failed" if self._phases[0] == "running" else "running"
        asked, answered, began = {}, {}, time.monotonic()

        def change(number):
            item = subjects.notebook(number, phase)
            time.sleep(max(0, began + number / CHANGES_A_SECOND - time.monotonic()))
            name = item["metadata"]["name"]
            asked[name] = time.time()
            self._cluster.api.set_status(item, subjects.as_of_now(item["status"]))
            answered[name] = time.time()
            self._phases[number] = phase

        with ThreadPoolExecutor(4) as threads:
            list(threads.map(change, range(CHANGES)))
        return asked, answered

    def _idle(self, running, db):
        next_xid = "SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint"
        db.execute("VACUUM ANALYZE")  # or autovacuum would be counted
        xid, cpu = db.value(next_xid), cpu_seconds(running.process.pid)
        time.sleep(IDLE_SECONDS)
        used = cpu_seconds(running.process.pid) - cpu
        self._figures.add("product: idle, % of a core", 100 * used / IDLE_SECONDS)
        self._figures.add("product: idle, commits", db.value(next_xid) - xid)


def run(folder, postgres, figures, runs):
    with Cluster(folder / "cluster") as cluster:
        contest = Contest(folder, postgres, cluster, figures)
        contest.populate()
        contest.bare_list()  # warms the server
        for number in range(runs):
            print(f"run {number + 1} of {runs}")
            contest.first_syncs(seed=number)
            contest.product(idle=number == 0)
            contest.rival("bare loop", "bare_loop")
            contest.rival("gathering loop", "bare_loop", "--gather")
            contest.rival("kopf", "kopf_operator")
