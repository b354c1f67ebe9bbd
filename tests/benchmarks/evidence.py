"""What Nodes and other people's Events cost, and how quickly `why` answers for a large run."""

import time
from concurrent.futures import ThreadPoolExecutor

from reconciler.sandbox import crds
from reconciler.sandbox.cluster import Cluster
from tests.benchmarks import scripts, subjects
from tests.benchmarks.at_the_limit import scripted_server
from tests.benchmarks.measuring import cpu_seconds, fresh_database, peak_mib, product, wait_for
from tests.support.process import cli

NODES = 5000
PODS = 1000


def run(folder, postgres, figures, runs):
    print("Nodes and unrelated Events")
    for nodes in (0, NODES):
        with (
            scripted_server(folder, "nodes", nodes) as (kubeconfig, play),
            fresh_database(postgres) as db,
            product(folder, kubeconfig, db) as running,
        ):
            wait_for(db, "SELECT count(*) FROM reconciler.objects", 2)
            pid, writes = running.process.pid, "SELECT sum(revision) FROM reconciler.objects"
            if nodes:
                cpu, before = cpu_seconds(pid), db.value(writes)
                play("noise", seconds=scripts.NOISE_SECONDS)
                share = 100 * (cpu_seconds(pid) - cpu) / scripts.NOISE_SECONDS
                figures.add("Nodes and Events: % of a core", share)
                figures.add("Nodes and Events: writes", float(db.value(writes) - before))
            figures.add(f"{nodes} Nodes: peak memory, MiB", peak_mib(pid))
    print("why")
    with Cluster(folder / "why") as cluster:
        _create_large_run(cluster.api)
        for _ in range(runs):
            began = time.monotonic()
            told = cli("why", "train", "--kubeconfig", cluster.kubeconfig)
            figures.add(f"why on {PODS} pods, s", time.monotonic() - began)
            assert f"{PODS} of {PODS} running" in told.stdout, told.stdout + told.stderr


def _create_large_run(api):
    def create(item, **labels):
        meta = {key: item["metadata"].get(key, {}) for key in ("name", "labels", "annotations")}
        meta |= {"namespace": "default", "labels": meta["labels"] | labels}
        return api.create(item | {"metadata": meta})

    api.install(crds.NOTEBOOK, crds.JOBSET, *crds.KUEUE)
    owner = {"jobset.sigs.k8s.io/jobset-uid": create(subjects.jobset(PODS))["metadata"]["uid"]}
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda n: create(subjects.worker(n, 0, "running"), **owner), range(PODS)))


def targets(m):
    extra = m(f"{NODES} Nodes: peak memory, MiB") - m("0 Nodes: peak memory, MiB")
    yield "Nodes and Events, MiB", extra, 25
    yield "Nodes and Events, % of a core", m("Nodes and Events: % of a core"), 5
    yield "Nodes and Events, writes", m("Nodes and Events: writes"), 0
    yield f"why on {PODS} pods, s", m(f"why on {PODS} pods, s"), 2
