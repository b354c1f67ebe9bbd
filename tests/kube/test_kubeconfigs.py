"""Kubeconfigs that kubectl takes."""

import asyncio
import base64
import json
import math
import socket
import sys
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from urllib.parse import urlsplit

import pytest
import trustme

from reconciler.kube.client import Client
from reconciler.kube.credentials import load_credentials
from reconciler.kube.errors import UnreachableError
from reconciler.kube.overrides import Overrides
from reconciler.kube.proxies import proxy_for
from reconciler.telemetry.metrics import Metrics
from reconciler.util.errors import ReconcilerError
from reconciler.util.times import format_time, utcnow


@pytest.fixture
def kubeconfig(cluster, tmp_path):
    def write(user=None, **server):
        config = json.loads(cluster.write_kubeconfig(tmp_path / "config", user=user).read_text())
        config["clusters"][0]["cluster"] |= server
        (tmp_path / "config").write_text(json.dumps(config))
        return str(tmp_path / "config")

    return write


def plugin(status, **more):
    """`status` is a Python expression, which may use `spec`."""
    script = f"""import json, os
spec = json.loads(os.environ["KUBERNETES_EXEC_INFO"])["spec"]
print(json.dumps({{"status": {status}}}))"""
    command = {"command": sys.executable, "args": ["-c", script]}
    return {"exec": command | {"apiVersion": "client.authentication.k8s.io/v1"} | more}


async def whoami(config, **overrides):
    async with Client(config, None, Metrics(), Overrides(**overrides)) as client:
        path = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
        return json.loads(await client.request("POST", path, {"spec": {}}))["status"]["userInfo"]


async def test_a_kubeconfigs_user_may_impersonate(cluster, kubeconfig):
    extra = {"example.com/scope": ["x", "y"]}
    user = {"as": "viewer", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": extra}
    assert await whoami(kubeconfig(user | {"token": cluster.token})) == {
        "username": "viewer",
        "uid": "7",
        "groups": ["a", "b", "system:authenticated"],
        "extra": extra,
    }
    with pytest.raises(ReconcilerError, match="name a user too"):
        await whoami(kubeconfig({"token": cluster.token, "as-groups": ["a"]}))


async def test_a_given_token_replaces_the_kubeconfigs_login(cluster, kubeconfig):
    config = kubeconfig(plugin("1 / 0") | {"tokenFile": "absent"})
    assert (await whoami(config, user={"token": cluster.token}))["username"] == "admin"


async def test_a_given_server_without_tls_gets_none_of_the_kubeconfigs_credentials(kubeconfig):
    overrides = Overrides(cluster={"server": "http://127.0.0.1:1"})
    credentials = await load_credentials(kubeconfig(), None, overrides)
    assert credentials.configuration.api_key == {}


async def test_an_expired_oidc_token_is_left_to_kubectl(kubeconfig):
    claims = base64.urlsafe_b64encode(b'{"exp": 1}').decode()
    connections = []

    def note(_, writer):
        connections.append(writer)
        writer.close()

    async with await asyncio.start_server(note, "127.0.0.1", 0) as issuer:
        config = {
            "id-token": f"e30.{claims}.e30",
            "refresh-token": "single-use",
            "client-id": "id",
            "client-secret": "secret",
            "idp-issuer-url": f"https://127.0.0.1:{issuer.sockets[0].getsockname()[1]}",
        }
        user = {"auth-provider": {"name": "oidc", "config": config}}
        with pytest.raises(ReconcilerError, match="run kubectl once"):
            await load_credentials(kubeconfig(user), None)
    assert connections == []


async def test_only_an_unattended_plugin_has_a_deadline(cluster, kubeconfig, monkeypatch):
    monkeypatch.setattr("reconciler.kube.credentials.PLUGIN_SECONDS", 0)
    config = kubeconfig(plugin({"token": cluster.token}))
    assert (await whoami(config, is_attended=True))["username"] == "admin"
    with pytest.raises(ReconcilerError, match="no answer in time"):
        await whoami(config)


@pytest.mark.parametrize(
    ("no_proxy", "server", "is_direct"),
    [
        ("example.org, 10.96.0.0/12", "10.96.0.1", True),
        ("10.96.0.0/12", "10.112.0.1", False),
        ("fd00::/8", "[fd00::1]:443", True),
        (".example.com", "api.example.com:6443", True),
        ("example.com:6443", "api.example.com:6443", True),
        ("example.com:443", "api.example.com:6443", False),
        ("ample.com", "api.example.com", False),
        ("*", "api.example.com", True),
        ("", "127.0.0.1:6443", True),
    ],
)
def test_no_proxy(no_proxy, server, is_direct, monkeypatch):
    monkeypatch.setenv("https_proxy", "proxy.invalid:3128")
    monkeypatch.setenv("no_proxy", no_proxy)
    chosen = proxy_for(urlsplit(f"https://{server}"), None)
    assert chosen == (None if is_direct else "http://proxy.invalid:3128")


@asynccontextmanager
async def socks_proxy(port):
    """It asks for the password `pw`, and leads only to this port on loopback."""

    async def copy(source, sink):
        with suppress(OSError):
            while data := await source.read(65536):
                sink.write(data)
        sink.close()

    async def serve(reader, writer):
        await reader.read(9)
        writer.write(b"\5\2")
        is_known = await reader.read(99) == b"\1\2me\2pw"
        writer.write(b"\1\0" if is_known else b"\1\1")
        if await reader.read(99) == b"\5\1\0\1" + socket.inet_aton("127.0.0.1") + port.to_bytes(2):
            theirs, to_them = await asyncio.open_connection("127.0.0.1", port)
            writer.write(b"\5\0\0\1" + bytes(6))
            await asyncio.gather(copy(reader, to_them), copy(theirs, writer))
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        yield server.sockets[0].getsockname()[1]


async def test_a_socks_proxy(cluster, kubeconfig):
    async def version(password, name="127.0.0.1"):
        proxy = f"socks5://me:{password}@127.0.0.1:{port}"
        config = kubeconfig(**{"proxy-url": proxy, "tls-server-name": name})
        async with Client(config, None, Metrics()) as client:
            return await client.request("GET", "/version")

    async with socks_proxy(cluster.port) as port:
        assert b"gitVersion" in await version("pw")
        with pytest.raises(UnreachableError, match=r"SOCKS proxy refused.*password"):
            await version("wrong")
        with pytest.raises(UnreachableError, match=r"not valid for 'other\.invalid'"):
            await version("pw", "other.invalid")
    with pytest.raises(UnreachableError, match="proxy"):
        await version("pw")


async def test_a_plugin_that_asks_about_the_cluster(cluster, kubeconfig):
    token = "spec['cluster']['server'] + spec['cluster']['config']"
    user = plugin(f"{{'token': {token}}}", provideClusterInfo=True)
    extension = {"name": "client.authentication.k8s.io/exec", "extension": "/audience"}
    credentials = await load_credentials(kubeconfig(user, extensions=[extension]), None)
    assert credentials.configuration.api_key["BearerToken"] == f"Bearer {cluster.url}/audience"


async def test_a_plugins_certificate_is_renewed_before_it_expires(kubeconfig):
    issued = trustme.CA().issue_cert("me")
    status = {
        "clientCertificateData": issued.cert_chain_pems[0].bytes().decode(),
        "clientKeyData": issued.private_key_pem.bytes().decode(),
        "expirationTimestamp": format_time(utcnow() + timedelta(seconds=1000)),
    }
    credentials = await load_credentials(kubeconfig(plugin(status)), None)
    assert math.isclose(credentials.good_for_seconds, 800, abs_tol=60)
    assert issued.cert_chain_pems[0].bytes() in credentials.transport


async def test_an_oidc_token_with_a_cyrillic_name(kubeconfig):
    claims = json.dumps({"name": "Пётр Фёдорович ~~~", "exp": 4e9}, ensure_ascii=False)
    encoded = base64.urlsafe_b64encode(claims.encode()).decode().rstrip("=")
    assert "-" in encoded
    user = {"auth-provider": {"name": "oidc", "config": {"id-token": f"e30.{encoded}.e30"}}}
    credentials = await load_credentials(kubeconfig(user), None)
    assert credentials.configuration.api_key["BearerToken"] == f"Bearer e30.{encoded}.e30"


async def test_a_later_use_context_does_not_move_us(kubeconfig, tmp_path):
    async with Client(kubeconfig(), None, Metrics()) as client:
        host, config = client.host, json.loads((tmp_path / "config").read_text())
        config["clusters"].append({"name": "other", "cluster": {"server": "https://other.invalid"}})
        config["contexts"].append({"name": "other", "context": {"cluster": "other"}})
        (tmp_path / "config").write_text(json.dumps(config | {"current-context": "other"}))
        client._loaded_at = -math.inf
        await client._reload()
        assert client.host == host
