"""Finds the cluster and the way in, as kubectl would."""

import asyncio
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import yaml

from reconciler.kube.library import Configuration, KubeConfigLoader, load_incluster_config
from reconciler.kube.proxies import proxy_for
from reconciler.kube.users import REREAD_SECONDS, resolve_user
from reconciler.util.documents import read_text, yaml_error
from reconciler.util.errors import ReconcilerError, describe

# An exec plugin gets this long. Cloud CLIs are slow, and one that asks for a password never ends.
PLUGIN_SECONDS = 30

_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_PATH_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


@dataclass(frozen=True)
class Credentials:
    configuration: Configuration
    # The kubeconfig's context, if there is one.
    context: str | None
    namespace: str
    good_for_seconds: float
    authorities: bytes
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
            context, namespace, lifetime = await _load_kubeconfig(source, context, configuration)
        return _finish(configuration, context, namespace, lifetime)
    except ReconcilerError:
        raise
    except Exception as error:  # the library raises whatever a malformed file leads it to
        raise ReconcilerError(f"can't use {source}: {describe(error)}") from None


def _own_namespace() -> str:
    return _NAMESPACE_FILE.read_text().strip() if _NAMESPACE_FILE.exists() else "default"


async def _load_kubeconfig(
    paths: str, context: str | None, configuration: Configuration
) -> tuple[str, str, float]:
    config = _merge(paths)
    chosen = KubeConfigLoader(config, active_context=context).current_context or {}
    names = chosen["context"]
    user, cluster = (_entry(config, section, names.get(section)) for section in ("user", "cluster"))
    async with asyncio.timeout(PLUGIN_SECONDS):
        lifetime = await resolve_user(user, cluster)
        await KubeConfigLoader(config, active_context=context).load_and_set(configuration)
    return chosen["name"], names.get("namespace") or "default", lifetime


def _entry(config: dict[str, Any], section: str, name: str | None) -> dict[str, Any]:
    entries = (entry.get(section) for entry in config[f"{section}s"] if entry["name"] == name)
    return next(entries, None) or {}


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


def _finish(
    configuration: Configuration, context: str | None, namespace: str, lifetime: float
) -> Credentials:
    server = urlsplit(configuration.host)
    if server.scheme not in ("http", "https") or not server.hostname:
        raise ValueError(f"the server {configuration.host!r} is not an http(s) URL")
    if token := configuration.api_key.get("BearerToken"):
        configuration.api_key["BearerToken"] = token.strip()
    # No limit, so that renewing the Lease never waits for a connection that a watch holds.
    configuration.connection_pool_maxsize = 0
    # Python 3.13 would refuse the CAs of older clusters for lacking a key identifier.
    configuration.disable_strict_ssl_verification = True
    configuration.trust_env = False
    configuration.proxy = proxy_for(server, configuration.proxy)
    files = (configuration.ssl_ca_cert, configuration.cert_file)
    authorities, certificate = (Path(file).read_bytes() if file else b"" for file in files)
    transport = (configuration.host, configuration.proxy, authorities, certificate)
    return Credentials(configuration, context, namespace, lifetime, authorities, transport)
