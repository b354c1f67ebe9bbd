"""Secrets and huge objects, through a real API server into PostgreSQL and the receivers."""

import json

from reconciler.kinds.jobset import JOBSET
from reconciler.kube import watch
from reconciler.kube.client import Client
from reconciler.sandbox.kubelet import Kubelet
from reconciler.telemetry.metrics import Metrics
from reconciler.util.times import utcnow
from tests.support.logs import own_error
from tests.support.objects import (
    READY_POD,
    T0,
    exited,
    jobset,
    notebook,
    pod,
    pod_status,
    replicated,
    waiting,
    warning,
    worker,
)
from tests.support.planting import FORMS, SECRET, leaks
from tests.support.process import cli
from tests.support.waiting import eventually

WORDS = " and ".join(FORMS[::-1])


def everything_in(db):
    tables = db.tuples("SELECT tablename FROM pg_tables WHERE schemaname = 'reconciler'")
    return [db.tuples(f"SELECT t::text FROM reconciler.{table} t") for (table,) in tables]


def test_no_secret_is_written_anywhere(start, scene, api, cluster, db, receiver):
    now = (utcnow() - T0).total_seconds()
    running = start(
        *("--logs", "--team-label", "team", "--log-level", "debug", "--stuck-after", "1s"),
        *("--webhook-url", f"{receiver.url}/hook", "--alertmanager-url", receiver.url),
    )
    meta = {
        "labels": {"team": FORMS[0], "api-key": SECRET},
        "annotations": {"notebooks.kubeflow.org/creator": WORDS},
    }
    for name, state in (("pull", waiting("InvalidImageName", WORDS)), ("mount", None)):
        lab = notebook(name=name, **meta)
        lab["spec"]["template"]["spec"]["containers"][0]["image"] = FORMS[3]
        lab = scene.create(lab)
        waiter = scene.create(pod(pod_status(state or waiting("ContainerCreating")), f"{name}-0"))
    scene.create(warning(waiter, "FailedMount", WORDS, (utcnow() - T0).total_seconds()))
    eventually(lambda: "***" in scene.row(lab).get("message", ""))
    with Kubelet(api, f"node-of-{scene.namespace}") as kubelet:
        run = scene.create(jobset(jobs=[replicated(pods=1)], **meta))
        rank = worker(0, READY_POD, of=run, name="rank-0")
        rank["spec"]["nodeName"] = kubelet.node
        kubelet.logs["rank-0"] = own_error(f"ValueError: {WORDS}")
        rank = scene.create(rank)
        scene.expect(run, phase="Running")
        api.set_status(rank, pod_status(exited(1, now, message=WORDS), "Failed"))
        eventually(lambda: db.value("SELECT count(*) FROM reconciler.failure_logs"), 1)
        told = cli("why", "-n", scene.namespace, "--kubeconfig", cluster.kubeconfig).stdout

    def sent_to(path):
        return b"".join(each.body for each in receiver.requests if path in each.path).decode()

    def our_events():
        events = api.get(f"/api/v1/namespaces/{scene.namespace}/events")["items"]
        return json.dumps([e for e in events if e.get("reportingComponent") == "reconciler"])

    places = (
        lambda: sent_to("/hook"),
        lambda: sent_to("/alerts"),
        our_events,
        lambda: str(everything_in(db)),
        lambda: told,
    )
    eventually(lambda: '"pull"' in sent_to("/alerts"))
    for place in places:
        eventually(lambda place=place: "***" in place())
        assert not leaks(place())
    assert not leaks(running.http("/metrics")[1] + running.output)


def test_an_object_with_too_many_labels_is_still_selected_and_has_its_team(start, scene, db):
    many = {f"l{number}": "" for number in range(2000)}
    team = "example.com/a-long-name-for-the-team"
    start("--team-label", team, "--controllers", "jobset")
    run = scene.create(jobset(labels=many | {team: "vision"}, spec={"suspend": True}))
    scene.expect(run, team="vision")
    assert db.value("SELECT length(labels::text) FROM reconciler.jobsets") < 4000
    listed = cli("get", "jobsets", "-l", f"{team}=vision", "--database-url", db.url)
    assert "train" in listed.stdout


async def test_large_objects_are_listed_in_smaller_pages(scene, cluster, monkeypatch):
    monkeypatch.setattr(watch, "PAGE_BYTES", 100_000)
    for number in range(12):
        size = 150_000 if number == 5 else 20_000
        scene.create(jobset(name=f"large-{number:02}", annotations={"large": "x" * size}))
    pages = []
    async with Client(str(cluster.kubeconfig), None, Metrics()) as client:
        lister = watch.ListWatch(client, JOBSET.resource, scene.namespace)
        items, _ = await lister.list_all(lambda page: pages.append(len(page)) or page)
    assert [item.metadata.name for item in items] == [f"large-{n:02}" for n in range(12)]
    assert max(pages) <= 4
