"""ClusterExtensions and Operators through a real API server, PostgreSQL and the commands."""

import json
import os
from pathlib import Path

import pytest
import yaml

from reconciler.sandbox import crds
from reconciler.sandbox.api import path_of
from reconciler.sandbox.replay import load_recording
from reconciler.store.schema import known_migrations
from tests.support.accounts import Account
from tests.support.objects import condition
from tests.support.process import cli
from tests.support.waiting import eventually

HEALTHY, BROKEN = (line["object"] for line in load_recording("extension/direct")[-2:])


@pytest.fixture(scope="module")
def cluster(new_cluster):
    """Our own, as these objects are in no namespace."""
    with new_cluster() as own:
        own.api.install(crds.JOBSET, crds.operator_crd())
        yield own


def extension_crd():
    upstream = os.environ.get("RECONCILER_TEST_UPSTREAM")
    real = sorted(Path(upstream, "crds").rglob("*clusterextensions*")) if upstream else []
    return yaml.safe_load(real[0].read_text()) if real else crds.EXTENSION


@pytest.fixture
def install(api):
    """`install()` serves the kind, and makes a healthy and a broken extension."""

    def install():
        if "olm.operatorframework.io" not in str(api.get("/apis")):
            api.install(extension_crd())
        for item in (HEALTHY, BROKEN):
            api.create(item | {"metadata": {"name": item["metadata"]["name"]}})
            api.set_status(item, item["status"])

    yield install
    api.call("DELETE", path_of(HEALTHY).rpartition("/")[0])


def test_they_are_recorded_once_their_crd_appears(start, install, api, db):
    running = start("--controllers", "extension,operator", "--stuck-after", "1s")
    install()
    query = "SELECT phase, cause, stuck, installed_version FROM reconciler.extensions ORDER BY name"
    expected = [("Installed", None, False, "1.0.0"), ("Failed", "BundleNotFound", True, None)]
    eventually(lambda: db.tuples(query), expected)
    assert running.metric("reconciler_clusterextensions", phase="Installed") == 1
    assert running.metric("reconciler_stuck", kind="ClusterExtension", cause="BundleNotFound") == 1

    def ask(*words):
        return cli(*words, "--database-url", db.url).stdout

    header, row = ask("get", "extensions", "--failed", "-n", "any").splitlines()
    assert header.split()[:5] == ["NAME", "PHASE", "REASON", "PACKAGE", "INSTALLED-VERSION"]
    assert row.split()[:3] == ["direct-broken", "Failed", "BundleNotFound,Stuck"]
    assert ask("get", "clusterextensions", "--node", "a", "-ojson") == "[]\n"

    upgraded = {"install": {"bundle": {"name": "direct.v1.1.0", "version": "1.1.0"}}}
    api.set_status(HEALTHY, HEALTHY["status"] | upgraded)
    eventually(lambda: db.tuples(query)[0][3], "1.1.0")
    api.delete(HEALTHY)
    eventually(lambda: db.tuples(query)[0][0], "Deleted")
    timeline = ask("describe", "extension/direct").partition("Timeline:")[2]
    assert "direct.v1.0.0 is installed" in timeline and "direct.v1.1.0 is installed" in timeline
    assert api.get("/api/v1/events?fieldSelector=involvedObject.name=direct-broken")["items"] == []


def test_why_explains_extensions_and_operators(install, cluster, api, namespace, tmp_path):
    install()
    body = {"metadata": {"name": "direct-broken"}, "spec": {"packageName": "widgets"}}
    kind = {"apiVersion": "operators.operatorframework.io/v1alpha1", "kind": "Operator"}
    ready = condition("Ready", "False", "ResolutionFailed", 0, "no catalog has it")
    api.set_status(api.create(kind | body), {"conditions": [ready | {"observedGeneration": 1}]})

    def why(*words, kubeconfig=cluster.kubeconfig):
        return cli("why", "--kubeconfig", kubeconfig, "-n", namespace, *words)

    def found(*words):
        return [(item["kind"], item["cause"]) for item in json.loads(why(*words, "-ojson").stdout)]

    extension, operator = ("ClusterExtension", "BundleNotFound"), ("Operator", "ResolutionFailed")
    assert found("extensions") == [extension]
    assert found("operators") == found("operator", "direct-broken") == [operator]
    assert found("direct-broken") == [extension, operator]
    assert found() == []
    assert why("operator/direct-broken").stdout.splitlines()[1:5] == [
        *("  no catalog has it", "", "Next:"),
        "  kubectl describe operators.operators.operatorframework.io direct-broken",
    ]
    assert "in the cluster; did you mean clusterextension/direct" in why("extension/direkt").stderr

    account = Account(cluster, namespace, tmp_path)
    account.allow(["get", "list"], ["*"])
    assert "clusterextensions" not in why("direct", kubeconfig=account.kubeconfig).stderr
    refused = why("extensions", kubeconfig=account.kubeconfig)
    assert refused.returncode == 1 and "not allowed to read clusterextensions" in refused.stderr


def test_a_missing_migration_is_applied_and_readers_get_its_view(db):
    role = f"reader_{db.value('SELECT current_database()')}"
    db.execute(f"CREATE ROLE {role}")
    assert cli("migrate", "--database-url", db.url, "--grant-read", role).returncode == 0
    db.execute("DROP VIEW reconciler.extensions")
    db.execute("UPDATE reconciler.migrations SET number = 999 WHERE number = 5")
    assert cli("migrate", "--database-url", db.url).returncode == 0
    assert db.value("SELECT count(*) FROM reconciler.migrations") == len(known_migrations()) + 1
    assert db.value("SELECT has_table_privilege($1, 'reconciler.extensions', 'SELECT')", role)
