"""Shared, optional and cluster-scoped watches, on a real API server."""

import asyncio
from contextlib import asynccontextmanager

import pytest
import structlog

from reconciler.kube import recovery, watch
from reconciler.kube.client import Client
from reconciler.kube.shared import SharedInformers
from reconciler.model.kinds import Watch
from reconciler.model.objects import Change, Object, Resource
from reconciler.sandbox.crds import open_crd
from reconciler.telemetry.metrics import Metrics
from reconciler.util.backoff import Backoff
from tests.support.accounts import Account
from tests.support.waiting import soon

MAPS = Resource("v1", "ConfigMap", "configmaps", Object, "wanted")


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(recovery, "ABSENT_POLL_SECONDS", 0.05)
    monkeypatch.setattr(recovery, "BACKOFF", Backoff(0.05, 0.05))
    monkeypatch.setattr(watch, "WATCH_SECONDS", (2, 2))


@asynccontextmanager
async def sharing(kubeconfig, namespace):
    metrics = Metrics()
    async with Client(str(kubeconfig), None, metrics) as client, asyncio.TaskGroup() as tasks:
        informers = SharedInformers(client, [namespace], metrics)
        running = tasks.create_task(informers.run())
        yield informers
        running.cancel()


async def subscribed(informers, wanted):
    heard = []
    await informers.subscribe(wanted, lambda change, item, _: heard.append((change, item)))
    await informers.informer_for(wanted).wait_synced()
    return heard


def names(heard):
    return [(change, item.metadata.name) for change, item in heard]


def config_map(api, namespace, name):
    meta = {"name": name, "namespace": namespace, "labels": {"wanted": ""}}
    return api.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": meta})


async def test_a_late_subscriber_shares_the_cache_and_misses_nothing(cluster, api, namespace):
    config_map(api, namespace, "early")
    async with sharing(cluster.kubeconfig, namespace) as informers:
        first = await subscribed(informers, Watch("maps", MAPS))
        second = await subscribed(informers, Watch("called-otherwise", MAPS))
        config_map(api, namespace, "late")
        await soon(lambda: names(second), [(Change.SEEN, "early"), (Change.SEEN, "late")])
        assert [id(item) for _, item in first] == [id(item) for _, item in second]


async def test_a_cluster_scoped_watch_ignores_the_namespaces(cluster, namespace):
    spaces = Watch("spaces", Resource("v1", "Namespace", "namespaces", Object), cluster_scoped=True)
    async with sharing(cluster.kubeconfig, namespace) as informers:
        assert (Change.SEEN, "default") in names(await subscribed(informers, spaces))


async def test_an_optional_resource_that_is_not_served_is_picked_up_later(cluster, api, namespace):
    group = f"{namespace}.example.com/v1"
    things = Watch("things", Resource(group, "Thing", "things", Object), if_missing="things")
    with structlog.testing.capture_logs() as logs:
        async with sharing(cluster.kubeconfig, namespace) as informers:
            heard, informer = await subscribed(informers, things), informers.informer_for(things)
            assert (informer.visible, informer.problem()) == (False, None)
            await asyncio.to_thread(api.install, open_crd(group, "Thing"))
            meta = {"name": "new", "namespace": namespace}
            api.create({"apiVersion": group, "kind": "Thing", "metadata": meta})
            await soon(lambda: names(heard), [(Change.SEEN, "new")])
    assert [line["lost"] for line in logs if "lost" in line] == ["things"]


async def test_an_optional_resource_is_dropped_while_it_is_forbidden(cluster, namespace, tmp_path):
    account, maps = Account(cluster, namespace, tmp_path), Watch("m", MAPS, if_missing="maps")
    config_map(cluster.api, namespace, "a")
    with structlog.testing.capture_logs() as logs:
        async with sharing(account.kubeconfig, namespace) as informers:
            heard, informer = await subscribed(informers, maps), informers.informer_for(maps)
            assert (heard, informer.problem()) == ([], None)
            role = account.allow(["list", "watch"], ["configmaps"])
            await soon(lambda: informer.visible)
            cluster.api.delete(role)
            await soon(lambda: names(heard), [(Change.SEEN, "a"), (Change.VANISHED, "a")])
            assert (informer.visible, informer.problem()) == (False, None)
    assert [line["why"] for line in logs if "lost" in line] == [
        "forbidden; grant the verbs list and watch on configmaps"
    ] * 2


async def test_an_optional_resource_that_can_only_be_listed_stays_out(cluster, namespace, tmp_path):
    account, maps = Account(cluster, namespace, tmp_path), Watch("m", MAPS, if_missing="maps")
    account.allow(["list"], ["configmaps"])
    config_map(cluster.api, namespace, "a")
    async with sharing(account.kubeconfig, namespace) as informers:
        heard, informer = await subscribed(informers, maps), informers.informer_for(maps)
        await soon(lambda: informer.streams[0]._recovery.failures >= 3)
        assert names(heard) == [(Change.SEEN, "a"), (Change.VANISHED, "a")]


async def test_an_optional_resource_whose_request_is_invalid_is_done_without(cluster, namespace):
    odd = Resource("v1", "ConfigMap", "configmaps", Object, field_selector="no.such=field")
    maps = Watch("m", odd, if_missing="maps")
    async with sharing(cluster.kubeconfig, namespace) as informers:
        await subscribed(informers, maps)
        assert informers.informer_for(maps).streams[0].missing
