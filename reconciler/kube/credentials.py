"""Finds the cluster and the way in, as kubectl would."""

import asyncio
import ipaddress
import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies

import yaml

from reconciler.kube.library import Configuration, KubeConfigLoader, load_incluster_config
from reconciler.util.documents import read_text, yaml_error
from reconciler.util.errors import ReconcilerError, describe
from reconciler.util.times import utcnow

# Token files are replaced well before they expire; client-go rereads them as often.
REREAD_SECONDS = 60
# An exec plugin gets this long. Cloud CLIs are slow, and one that asks for a password never ends.
PLUGIN_SECONDS = 30

_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_PATH_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


@dataclass(frozen=True)
class Credentials:
    configuration: Configuration
    namespace: str
    good_for_seconds: float
    # The host and certificates that connections use. When these change, we must reconnect.
    transport: tuple[object, ...]


async def load_credentials(kubeconfig: str | None, context: str | None) -> Credentials:
    configuration = Configuration()
    paths = kubeconfig or os.environ.get("KUBECONFIG")
    in_cluster = not paths and not context and "KUBERNETES_SERVICE_HOST" in os.environ
    source = "the pod's service account" if in_cluster else paths or "~/.kube/config"
    try:
        if in_cluster:
            load_incluster_config(configuration, try_refresh_token=False)
            namespace, lifetime = _own_namespace(), float(REREAD_SECONDS)
        else:
            namespace, lifetime = await _load_kubeconfig(source, context, configuration)
        return _finish(configuration, namespace, lifetime)
    except ReconcilerError:
        raise
    except Exception as error:  # the library raises whatever a malformed file leads it to
        raise ReconcilerError(f"can't use {source}: {describe(error)}") from None


def _own_namespace() -> str:
    return _NAMESPACE_FILE.read_text().strip() if _NAMESPACE_FILE.exists() else "default"


async def _load_kubeconfig(
    paths: str, context: str | None, configuration: Configuration
) -> tuple[str, float]:
    loader = KubeConfigLoader(_merge(paths), active_context=context)
    async with asyncio.timeout(PLUGIN_SECONDS):
        await loader.load_and_set(configuration)
    namespace = (loader.current_context or {})["context"].get("namespace") or "default"
    if expiry := getattr(loader, "exec_plugin_expiry", None):
        return namespace, max(1, 0.8 * (expiry - utcnow()).total_seconds())
    runs_plugin = loader.provider or "exec" in (loader._user or ())
    return namespace, math.inf if runs_plugin else REREAD_SECONDS


def _merge(paths: str) -> dict[str, Any]:
    """The first file to set a thing wins. The library lets the last, and reads only UTF-8."""
    files = [Path(path).expanduser() for path in paths.split(os.pathsep) if path]
    files = [file for file in files if file.exists()]
    if not files:
        raise ReconcilerError(f"no kubeconfig at {paths}; pass --kubeconfig or set KUBECONFIG")
    merged: dict[str, Any] = {"clusters": [], "contexts": [], "users": []}
    for file in files:
        config = _read(file)
        if current := config.get("current-context"):
            merged.setdefault("current-context", current)
        for section in ("clusters", "contexts", "users"):
            taken = {entry["name"] for entry in merged[section]}
            for entry in config.get(section) or ():
                if entry["name"] not in taken:
                    _anchor_paths(entry.get(section[:-1]) or {}, file.absolute().parent)
                    merged[section].append(entry)
    if not merged["contexts"]:
        raise ReconcilerError(f"the kubeconfig {paths} has no context; pass another --kubeconfig")
    return merged


def _read(file: Path) -> dict[str, Any]:
    with file.open("rb") as stream:
        text = read_text(stream, str(file))
    try:
        config: Any = next(filter(None, yaml.safe_load_all(text)), {})
    except yaml.YAMLError as error:
        raise yaml_error(error, str(file)) from None
    if not isinstance(config, dict):
        raise ReconcilerError(f"{file} is not a kubeconfig; pass another --kubeconfig")
    return config


def _anchor_paths(entry: dict[str, Any], folder: Path) -> None:
    for key in _PATH_KEYS:
        if entry.get(key):
            entry[key] = str(folder / entry[key])
    if entry.get("tokenFile"):
        entry.pop("token", None)  # the file is the one that gets renewed
    if "/" in (entry.get("exec") or {}).get("command", ""):
        entry["exec"]["command"] = str(folder / entry["exec"]["command"])


def _finish(configuration: Configuration, namespace: str, lifetime: float) -> Credentials:
    server = urlsplit(configuration.host)
    if server.scheme not in ("http", "https") or not server.hostname:
        raise ValueError(f"the server {configuration.host!r} is not an http(s) URL")
    if token := configuration.api_key.get("BearerToken"):
        configuration.api_key["BearerToken"] = token.strip()
    # No limit, so that renewing the Lease never waits for a connection that a watch holds.
    configuration.connection_pool_maxsize = 0
    # Python 3.13 would refuse the CAs of older clusters for lacking a key identifier.
    configuration.disable_strict_ssl_verification = True
    configuration.trust_env = server.scheme in getproxies() and not _is_local(server.hostname)
    files = (configuration.ssl_ca_cert, configuration.cert_file)
    transport = (configuration.host, *(file and Path(file).read_bytes() for file in files))
    return Credentials(configuration, namespace, lifetime, transport)


def _is_local(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
