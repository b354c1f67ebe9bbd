"""Credentials that expire, on a real API server."""

import json
import subprocess
import sys
from datetime import timedelta

import pytest
from kubernetes_asyncio.config import incluster_config

from reconciler.kube import client as clients
from reconciler.kube.client import Client
from reconciler.kube.credentials import load_credentials
from reconciler.kube.errors import ApiError
from reconciler.telemetry.metrics import Metrics
from reconciler.util.errors import ReconcilerError
from reconciler.util.times import format_time, utcnow

PLUGIN = """
import json, pathlib, sys
status = json.loads(pathlib.Path(sys.argv[1]).read_text())
kind = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential"}
print(json.dumps(kind | {"status": status}))
"""


@pytest.fixture(autouse=True)
def no_pause(monkeypatch):
    monkeypatch.setattr(clients, "_RELOAD_PAUSE_SECONDS", 0)


@pytest.fixture
def token_of(api, namespace):
    def token_of(name):
        meta = {"name": name, "namespace": namespace}
        api.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": meta})
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token"
        return api.call("POST", path, {"spec": {}})["status"]["token"]

    return token_of


async def whoami(client):
    answer = await client.request(
        "POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {"spec": {}}
    )
    return json.loads(answer)["status"]["userInfo"]["username"].rpartition(":")[2]


def plugin(cluster, folder):
    command = {"command": sys.executable, "args": ["-c", PLUGIN, str(folder / "token")]}
    user = {"exec": command | {"apiVersion": "client.authentication.k8s.io/v1"}}
    return str(cluster.write_kubeconfig(folder / "config", user=user))


def pretend_to_be_in_a_pod(cluster, home, monkeypatch):
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", cluster.address)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(cluster.port))
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(home / "token"))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(cluster.ca))


async def test_in_a_pod_a_kubeconfig_comes_first(cluster, token_of, tmp_path, monkeypatch):
    pretend_to_be_in_a_pod(cluster, tmp_path, monkeypatch)
    (tmp_path / "token").write_text(token_of("mounted"))
    file = tmp_path / ".kube" / "config"
    file.parent.mkdir()
    async with Client(None, None, Metrics()) as client:
        cluster.write_kubeconfig(file)
        await client._reload()  # a file that appears later doesn't move a running program
        assert await whoami(client) == "mounted"
    async with Client(None, None, Metrics()) as client:
        assert await whoami(client) == "admin"
    contexts = [{"name": "mine", "context": {"namespace": "research"}}]
    file.write_text(json.dumps({"current-context": "mine", "contexts": contexts}))
    async with Client(None, None, Metrics()) as client:
        assert (await whoami(client), client.namespace) == ("mounted", "research")
    with pytest.raises(ReconcilerError, match="no context named other"):
        await load_credentials(None, "other")
    with pytest.raises(ReconcilerError, match="no kubeconfig at"):
        await load_credentials(str(tmp_path / "absent"), None)


@pytest.mark.parametrize("source", ["tokenFile", "exec", "projected"])
async def test_a_401_reloads_the_token(source, cluster, token_of, tmp_path, monkeypatch):
    def store(token):
        (tmp_path / "token").write_text(
            json.dumps({"token": token}) if source == "exec" else token + "\n"
        )

    kubeconfig = None
    if source == "tokenFile":
        kubeconfig = str(cluster.write_kubeconfig(tmp_path / "config", user={"tokenFile": "token"}))
    elif source == "exec":
        kubeconfig = plugin(cluster, tmp_path)
    else:
        pretend_to_be_in_a_pod(cluster, tmp_path, monkeypatch)
    store("expired")
    async with Client(kubeconfig, None, Metrics()) as client:
        store(token_of("renewed"))
        with pytest.raises(ApiError, match="401"):
            await whoami(client)
        assert await whoami(client) == "renewed"


async def test_a_plugin_is_run_again_before_its_token_expires(cluster, token_of, tmp_path):
    def store(name, seconds):
        expiry = format_time(utcnow() + timedelta(seconds=seconds))
        (tmp_path / "token").write_text(
            json.dumps({"token": token_of(name), "expirationTimestamp": expiry})
        )

    store("first", 0)
    async with Client(plugin(cluster, tmp_path), None, Metrics()) as client:
        store("second", 3600)
        while await whoami(client) != "second":  # both tokens work, so no 401 prompts it
            pass
        store("third", 3600)
        assert await whoami(client) == "second"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_a_kubeconfig_as_windows_saves_it(cluster, tmp_path, encoding):
    text = f"---\r\n---\r\n{cluster.kubeconfig.read_text()}\r\n"
    (tmp_path / "config").write_bytes(text.encode(encoding))
    async with Client(str(tmp_path / "config"), None, Metrics()) as client:
        assert await whoami(client) == "admin"


@pytest.mark.parametrize(
    "content", ["", "just text", "users: [{name: a, user: {token: s3cret}", "contexts: [5]"]
)
async def test_a_broken_kubeconfig_is_named_and_not_quoted(tmp_path, content):
    (tmp_path / "config").write_text(content)
    with pytest.raises(ReconcilerError, match=str(tmp_path)) as raised:
        await load_credentials(str(tmp_path / "config"), None)
    assert "s3cret" not in str(raised.value)


def test_the_generated_models_are_imported_only_for_those_who_ask():
    script = """
import sys, reconciler.app
assert not [name for name in sys.modules if "client.models." in name]
from kubernetes_asyncio import client, config, watch
assert client.V1Pod and client.models.V1Pod and client.CoreV1Api and config and watch.Watch
"""
    subprocess.run([sys.executable, "-c", script], check=True)


async def test_a_new_address_or_certificate_does_not_end_a_watch(cluster, api, namespace, tmp_path):
    kubeconfig = cluster.write_kubeconfig(tmp_path / "config")
    path, query = (
        f"/api/v1/namespaces/{namespace}/configmaps",
        {"watch": "true", "resourceVersion": "0"},
    )
    async with (
        Client(str(kubeconfig), None, Metrics()) as client,
        client.open("GET", path, None, query, "", 30) as watch,
    ):
        cluster.write_kubeconfig(kubeconfig, server=f"https://localhost:{cluster.port}")
        await client._reload()
        api.call("POST", path, {"metadata": {"name": "after"}})
        assert b"after" in await watch.content.readline()
        assert (client.host[:9], await whoami(client)) == ("localhost", "admin")
