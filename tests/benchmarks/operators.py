"""The Operator controller on a 128 MiB catalog, on 300 Operators, and on long upgrade paths."""

import asyncio
import json
import resource
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import uvloop

from reconciler.operators.catalogs import versions
from reconciler.operators.catalogs.download import Download
from reconciler.operators.catalogs.model import LoadedCatalog
from reconciler.operators.catalogs.sources import Poller
from reconciler.operators.model import OperatorSpec
from reconciler.operators.resolution.resolve import resolve
from reconciler.sandbox.cluster import Cluster
from tests.benchmarks.measuring import ROOT, cpu_seconds, peak_mib
from tests.operators.catalogs import gvk, needs, package, source_of
from tests.operators.conftest import CatalogServer
from tests.operators.scene import OPERATOR, Scene, Stage
from tests.support.process import Running
from tests.support.waiting import eventually

CATALOG_MIB = 128
OPERATORS = 300
# This is `resources.limits.memory` in the chart's values.
MEMORY_LIMIT_MIB = 512


def run(folder, _, figures, runs):
    print(f"a catalog of {CATALOG_MIB} MiB")
    _large_catalog(figures, runs)
    print(f"{OPERATORS} Operators")
    with Cluster(folder / "operators") as cluster:
        stage = Stage(cluster)
        stage.serve("operators", "v1alpha1")
        for _ in range(runs):
            _many_operators(folder, stage, figures)
    print("upgrade paths")
    for bundles in (200, 2000) * runs:
        figures.add(
            f"a path over {bundles} bundles, CPU ms",
            1000 * min(_upgrade_path(bundles) for _ in range(5)),
        )


def targets(m):
    yield "a large catalog: peak memory, MiB", m("catalog: peak memory, MiB"), MEMORY_LIMIT_MIB
    yield "a large catalog: longest stall, ms", m("catalog: longest stall, ms"), 100
    for step in ("created, standby", "turning Ready, standby", "a new catalog, leader"):
        figure = f"{OPERATORS} Operators: {step}, CPU s"
        yield figure, m(figure), 1
    growth = m("a path over 2000 bundles, CPU ms") / m("a path over 200 bundles, CPU ms")
    yield "an upgrade path, ten times the bundles", growth, 13


def _package(name, count, *extra):
    """Return a package whose bundles provide ten APIs each, as real ones do."""
    numbers = [f"1.{minor}.0" for minor in range(count)]
    properties = [*(gvk(f"Kind{n}", f"{name}.example.com") for n in range(10)), *extra]
    return package(name, *numbers, properties=dict.fromkeys(numbers, properties))


def _large_catalog(figures, runs):
    """Each bundle is about 17 KiB, which is the mean in community-operators-prod."""
    description = {"type": "olm.csv.metadata", "value": {"description": "\U0001f680 " * 8}}
    description["value"]["fields"] = [
        {"path": f"spec.field{n}", "text": "x" * 120} for n in range(100)
    ]
    parts, size = [], 0
    while size < CATALOG_MIB * 2**20:
        documents = _package(f"package-{len(parts)}", 24, description)
        parts.append(
            "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in documents).encode()
        )
        size += len(parts[-1])
    body, server = b"".join(parts), CatalogServer(None)
    server.misbehave = lambda request: request.answer(200, body)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        for _ in range(runs):
            command = [sys.executable, "-m", __name__, server.url]
            packages, measured = json.loads(
                subprocess.check_output(command, cwd=ROOT).splitlines()[-1]
            )
            assert packages == len(parts)
            for name, value in measured.items():
                figures.add(f"catalog: {name}", value)
    finally:
        server.shutdown()
        server.server_close()


async def _load_twice(url):
    """Load a catalog and then refresh it, while the first copy is still held."""
    fetcher, stalls = Download(url, "large", None, asyncio.Lock()), []
    poller = Poller(LoadedCatalog("large", None), fetcher, lambda: None)
    for _ in range(2):
        load = asyncio.create_task(poller.poll())
        while not load.done():
            began = time.thread_time()
            await asyncio.sleep(0.001)
            stalls.append(time.thread_time() - began)
    parser = resource.getrusage(resource.RUSAGE_CHILDREN)
    return len(poller.source.catalog.packages), {
        "peak memory, MiB": peak_mib("self") + parser.ru_maxrss / 1024,
        "longest stall, ms": 1000 * max(stalls),
        "parser's CPU, s": (parser.ru_utime + parser.ru_stime) / 2,
    }


def _many_operators(folder, stage, figures):
    """Measure a leader and a standby, which plans the same but writes nothing.

    Every third package requires the first, so that the Operators must be checked together.
    """
    stage.clear()
    names = [f"package-{n}" for n in range(OPERATORS)]
    scene = Scene(stage, lambda *flags: Running(folder, *flags), folder)
    base = needs(names[0], ">=1.0.0")
    packages = [_package(name, 24, *[base] * (n % 3 == 1)) for n, name in enumerate(names)]
    scene.publish(*packages)
    replicas = {}

    def count(kind, words):
        items = stage.api.get(f"/apis/{OPERATOR}/operators")["items"]
        conditions = (c for item in items for c in item.get("status", {}).get("conditions", ()))
        return sum(c["type"] == kind and words in c["message"] for c in conditions)

    @contextmanager
    def measuring(step):
        began = {role: _idle_cpu_seconds(running) for role, running in replicas.items()}
        yield
        for role, running in replicas.items():
            spent = _idle_cpu_seconds(running) - began[role]
            figures.add(f"{OPERATORS} Operators: {step}, {role}, CPU s", spent)

    def loads():
        return [len(running.logs("loaded")) for running in replicas.values()]

    try:
        for role in ("leader", "standby"):
            replicas[role] = scene.start("--leader-elect")
            eventually(lambda: replicas["leader"].leads)
        eventually(loads, [1, 1])
        with measuring("created"):
            for name in names:
                scene.create(name)
            eventually(lambda: count("Ready", "take up"), OPERATORS)
        with measuring("turning Ready"):
            for name in names:
                scene.answer(name, "1.23.0")
            eventually(lambda: count("Ready", "is installed"), OPERATORS)
        with measuring("a new catalog"):
            scene.publish(*packages, _package("new", 1))
            eventually(loads, [2, 2])
    finally:
        for running in reversed(replicas.values()):
            running.stop()


def _idle_cpu_seconds(running):
    """Wait out the tail of the work, since Events are posted after the status is written."""
    before = -1
    while (spent := cpu_seconds(running.process.pid)) - before > 0.01:
        before = spent
        time.sleep(0.5)
    return spent


def _upgrade_path(bundles):
    """Each bundle skips only the one before it, so the path has a step for every bundle."""
    edges = {
        f"1.{n}.0": {"skipRange": f">=1.{n - 1}.0 <1.{n}.0"} if n else {} for n in range(bundles)
    }
    source = source_of(package("db", stable=edges))
    first = source.catalog.packages["db"].bundles["db.v1.0.0"]
    versions.parse_version.cache_clear()
    versions.parse_range.cache_clear()
    began = time.process_time()
    choice = resolve(OperatorSpec("db"), [source], first)
    seconds = time.process_time() - began
    assert len(choice.path) == bundles - 1
    return seconds


if __name__ == "__main__":
    # A process of its own gives a true peak of memory. It imports what the controller does.
    import reconciler.app
    import reconciler.operators.controller  # noqa: F401

    print(json.dumps(uvloop.run(_load_twice(sys.argv[1]))))
