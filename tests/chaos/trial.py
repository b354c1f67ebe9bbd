"""Two replicas on real servers, a workload, and faults at random."""

import random
import signal
import ssl
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from pathlib import Path

import psutil

from reconciler.kube.errors import ApiError
from reconciler.sandbox import crds
from reconciler.sandbox.cluster import Cluster
from reconciler.sandbox.postgres import Postgres
from reconciler.sandbox.processes import scratch_folder
from reconciler.sandbox.programs import find_program
from tests.chaos import checks
from tests.chaos.proxy import Proxy
from tests.chaos.workload import Workload, write_catalog
from tests.support.process import Running, cli
from tests.support.scene import Scene
from tests.support.sql import Sql
from tests.support.waiting import eventually

# How often each is drawn. Those that outlast a Lease are rare, so that mostly someone leads.
FAULTS = {
    "kill": 2, "freeze": 1, "delay_write": 1, "restart_api": 2, "restart_postgres": 3, "compact": 2,
    "cut_api": 5, "cut_postgres": 4, "black_hole_api": 2, "black_hole_postgres": 2,
    "throttle": 3, "fail": 3,
}  # fmt: skip
CHANGES_A_SECOND = 15
GRACE_SECONDS = 30
# The argument that holds a batch's failures, when it has none.
_IN_EVERY_WRITE = b"\x01{}"
_LEASE = "/apis/coordination.k8s.io/v1/namespaces/default/leases/chaos"


def _wait_at_most(seconds, condition):
    with suppress(AssertionError):
        eventually(condition, seconds=seconds)


class Replica(Running):
    def __init__(self, trial, name):
        self.name = name
        cluster, postgres = trial.cluster, trial.postgres
        self.api_proxy = Proxy(cluster.port, ssl.create_default_context(cafile=cluster.ca))
        self.db_proxy = Proxy(postgres.port)
        server = f"http://127.0.0.1:{self.api_proxy.port}"
        url = postgres.url().replace(f":{postgres.port}/", f":{self.db_proxy.port}/")
        super().__init__(
            trial.folder,
            *("--kubeconfig", cluster.write_kubeconfig(trial.folder / name, server=server)),
            *("--database-url", f"{url}?application_name={name}&sslmode=disable"),
            *("--catalog", trial.catalog, "--leader-elect", "--leader-election-id", "chaos"),
            command=[sys.executable, "-m", "tests.chaos.build", ",".join(trial.changes)],
            cwd=Path(__file__).parents[2],
        )

    def usage(self):
        process = psutil.Process(self.process.pid)
        return {
            "tasks": self.metric("reconciler_event_loop_tasks"),
            "sockets": len(process.net_connections()),
            "MiB": process.memory_info().rss // 2**20,
        }

    def kill(self):
        super().kill()
        self.api_proxy.close()
        self.db_proxy.close()


class Trial:
    def __init__(self, seed, changes=(), say=print):
        self.changes, self._say, self._seed = changes, say, seed
        self._random = random.Random(seed)
        quick = "quick" in changes
        self._lease_seconds, self._watch_seconds, self._pause = (4, 8, 1) if quick else (15, 90, 3)
        self.replicas, self._everyone = [], []
        self._acquisitions = set()
        self._last_timeout = 0
        # The workload doesn't run while the API server is down, so it always knows what it did.
        self._api_up = threading.Lock()
        self.figures = {}

    def run(self, faults):
        """Inject these faults, and return what is wrong afterwards."""
        with self._stage():
            before = self._usage()
            with self._background(self.workload.step, 1 / CHANGES_A_SECOND):
                for number, fault in enumerate(faults, 1):
                    time.sleep(self._random.uniform(0, self._pause))
                    self._say(f"{number:4} {fault}")
                    getattr(self, fault)()
            self.figures["faults"] = dict(Counter(faults))
            problems = self._await_truth()
            problems += checks.wrong_history(self.workload, self.db)
            problems += checks.deposed_writes(self.db, self._terms())
            problems += self._await_usage(before)
            problems = problems or self._wrong_states()  # it must stay right, too
            problems += [
                f"{r.name} raised an exception" for r in self._everyone if "Traceback" in r.output
            ]
            problems += [
                f"{r.name} ended by itself" for r in self.replicas if r.process.poll() is not None
            ]
            self._count()
            # A root cause is lost only if no replica sees the pod, which few faults bring about.
            if self.figures["of them with their culprit"] < 0.5 * self.figures["failed attempts"]:
                problems.append("most failed attempts have no culprit")
            if problems:
                for replica in self._everyone:
                    notable = [x for x in replica.output.splitlines() if '"transition"' not in x]
                    self._say("\n".join([f"--- {replica.name}", *notable[-40:]]))
            else:
                problems += self._time_handover()
            return problems

    def kill(self):
        victim = self._leader()
        victim.kill()
        self.replicas.remove(victim)
        self._add_replica()
        self._expect_timeout(self._lease_seconds)

    def freeze(self):
        """Mostly until another leads, which is when waking is dangerous."""
        victim, until_deposed = self._leader(), self._random.random() < 0.8
        victim.process.send_signal(signal.SIGSTOP)
        time.sleep(self._lease_seconds + 4 if until_deposed else 2)
        victim.process.send_signal(signal.SIGCONT)

    def delay_write(self):
        """A write is under way when its leader freezes, and arrives just after the takeover."""
        victim = self._leader()
        [successor] = [replica for replica in self.replicas if replica is not victim]
        for replica in self.replicas:
            replica.db_proxy.hold, replica.db_proxy.held = _IN_EVERY_WRITE, 0
        _wait_at_most(5, lambda: victim.db_proxy.held)
        victim.process.send_signal(signal.SIGSTOP)
        _wait_at_most(self._lease_seconds + 10, lambda: successor.db_proxy.held > 1)
        victim.db_proxy.hold = None
        time.sleep(0.5)
        successor.db_proxy.hold = None
        victim.process.send_signal(signal.SIGCONT)

    def restart_api(self):
        """Changes that come before the watches are back can only be found by a relist."""
        with self._api_up:
            for replica in self.replicas:
                replica.api_proxy.refusal = 503
                replica.api_proxy.cut()
            for _ in range(20):
                self.workload.step()
            self.cluster.stop_apiserver()
            for replica in self.replicas:
                replica.api_proxy.refusal = None
            self.cluster.start_apiserver()
        self._expect_timeout(min(30, self._watch_seconds))

    def restart_postgres(self):
        self.postgres.stop(crash=self._random.random() < 0.5)
        time.sleep(self._random.uniform(0, self._pause))
        self.postgres.start()

    def compact(self):
        version = self.cluster.api.get("/api/v1/namespaces")["metadata"]["resourceVersion"]
        tls = self.cluster.etcd_tls_flags("--cacert", "--cert", "--key")
        command = [find_program("etcdctl"), f"--endpoints={self.cluster.etcd_url}", *tls]
        result = subprocess.run([*command, "compact", version], capture_output=True, text=True)
        assert "compacted" in result.stdout + result.stderr, result.stderr

    def cut_api(self):
        self._someone().api_proxy.cut()

    def cut_postgres(self):
        self._leader().db_proxy.cut()

    def black_hole_api(self):
        self._someone().api_proxy.black_hole()
        self._expect_timeout(self._watch_seconds)

    def black_hole_postgres(self):
        self._leader().db_proxy.black_hole()
        self._expect_timeout(self._lease_seconds)

    def throttle(self, status=429):
        proxy = self._someone().api_proxy
        proxy.refusal = status
        proxy.cut()
        time.sleep(self._random.uniform(0.5, self._pause))
        proxy.refusal = None

    def fail(self):
        self.throttle(500)

    @contextmanager
    def _stage(self):
        with ExitStack() as stack:
            self.folder = stack.enter_context(scratch_folder())
            self.postgres = stack.enter_context(
                Postgres(self.folder / "postgres", settings=["fsync=off"])
            )
            self.cluster = stack.enter_context(Cluster(self.folder / "cluster"))
            api, self.db = self.cluster.api, Sql(self.postgres.url())
            api.install(crds.NOTEBOOK, crds.JOBSET, crds.BUNDLE_DEPLOYMENT, crds.operator_crd())
            assert cli("migrate", "--database-url", self.db.url).returncode == 0
            self.db.execute(checks.AUDIT)
            self.db.close()
            self.catalog = write_catalog(self.folder / "catalog.json")
            self.workload = Workload(Scene(api, self.db, "default"), random.Random(self._seed))
            stack.callback(lambda: [replica.kill() for replica in self.replicas])
            stack.enter_context(self._background(self._read_lease, 0.2))
            for _ in range(2):
                self._add_replica().wait_ready()
            eventually(self._wrong_states, [])
            self.db.close()
            yield

    @contextmanager
    def _background(self, step, seconds):
        stop, errors = threading.Event(), []

        def repeat():
            try:
                while not stop.wait(seconds):
                    with self._api_up:
                        step()
            except Exception as error:
                errors.append(error)

        thread = threading.Thread(target=repeat)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
        if errors:
            raise errors[0]

    def _add_replica(self):
        replica = Replica(self, f"replica-{len(self._everyone)}")
        self._everyone.append(replica)
        self.replicas.append(replica)
        return replica

    def _read_lease(self):
        try:
            spec = self.cluster.api.get(_LEASE)["spec"]
        except ApiError:
            return
        self._acquisitions.add(
            (datetime.fromisoformat(spec["acquireTime"]), spec["holderIdentity"])
        )

    def _terms(self):
        names = {entry["identity"]: r.name for r in self._everyone for entry in r.logs("leading")}
        return sorted((time, names.get(holder, "")) for time, holder in list(self._acquisitions))

    def _leader(self):
        return eventually(lambda: next((r for r in self.replicas if r.leads), None), seconds=120)

    def _someone(self):
        return self._random.choice(self.replicas)

    def _expect_timeout(self, seconds):
        self._last_timeout = max(self._last_timeout, time.monotonic() + seconds)

    def _wrong_states(self):
        return list(checks.wrong_states(self.workload, self.db, self.cluster.api))

    def _await_truth(self):
        stopped = time.monotonic()
        grace = GRACE_SECONDS / (2 if "quick" in self.changes else 1)
        deadline = max(stopped, self._last_timeout) + grace
        while (problems := self._wrong_states()) and time.monotonic() < deadline:
            time.sleep(0.25)
        self.figures["seconds from the last fault until all was right"] = round(
            time.monotonic() - stopped, 1
        )
        self.figures["seconds allowed"] = round(deadline - stopped, 1)
        return problems

    def _usage(self):
        usages = [replica.wait_ready().usage() for replica in self.replicas]
        return {key: max(usage[key] for usage in usages) for key in usages[0]}

    def _await_usage(self, before):
        time.sleep(max(0, self._last_timeout - time.monotonic()))
        deadline = time.monotonic() + GRACE_SECONDS
        while (
            found := list(checks.leaks(before, after := self._usage()))
        ) and time.monotonic() < deadline:
            time.sleep(1)
        self.figures |= {"usage before": before, "usage after": after}
        return found

    def _count(self):
        causes = "SELECT count(*) FROM reconciler.jobset_failures WHERE pod IS NOT NULL"
        self.figures |= {
            "changes": self.workload.changes,
            "transitions": self.db.value("SELECT count(*) FROM reconciler.transitions"),
            "terms of leadership": len(self._acquisitions),
            "failed attempts": sum(run.attempt for run in self.workload.subjects["jobset"]),
            "of them with their culprit": self.db.value(causes),
        }

    def _time_handover(self):
        leader, began = self._leader(), time.monotonic()
        leader.stop()
        query = "SELECT who FROM audit WHERE what = 'claim' ORDER BY id DESC LIMIT 1"
        eventually(lambda: self.db.value(query) != leader.name)
        seconds = round(time.monotonic() - began, 1)
        self.figures["seconds from SIGTERM to the standby's claim"] = seconds
        # The short version shares its machine with other tests.
        return ["the handover took over 3 s"] if seconds > 3 and "quick" not in self.changes else []
