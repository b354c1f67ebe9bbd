"""Finds the cluster and the way in, as kubectl would."""

import asyncio
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import yaml

from reconciler.kube.library import Configuration, KubeConfigLoader, load_incluster_config
from reconciler.kube.overrides import NO_OVERRIDES, Overrides
from reconciler.kube.proxies import proxy_for
from reconciler.kube.users import impersonation_headers, resolve_user
from reconciler.util.documents import read_text, yaml_error
from reconciler.util.errors import ReconcilerError, describe

# With nobody there, an exec plugin gets this long, since one that asks for a password never ends.
PLUGIN_SECONDS = 30

_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_PATH_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_IMPERSONATION_KEYS = ("as", "as-uid", "as-groups", "as-user-extra")


@dataclass(frozen=True)
class Credentials:
    configuration: Configuration
    # The kubeconfig's context, or "" if none is in use.
    context: str
    namespace: str
    good_for_seconds: float
    authorities: bytes
    impersonation: list[tuple[str, str]]
    # The host, certificates and headers that connections use. When these change, we must reconnect.
    transport: tuple[object, ...]


@dataclass
class _Entries:
    """One cluster and one user, as a kubeconfig writes them."""

    context: str
    namespace: str
    cluster: dict[str, Any]
    user: dict[str, Any]


async def load_credentials(
    kubeconfig: str | None, context: str | None, overrides: Overrides = NO_OVERRIDES
) -> Credentials:
    """With no `context` the current one is used, and with an empty one none is."""
    paths = kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
    source = paths
    try:
        files = _existing_files(paths)
        entries = _choose(_merge(files), context, overrides)
        has_server = bool(entries.cluster.get("server") or overrides.cluster.get("server"))
        if not has_server and not kubeconfig and "KUBERNETES_SERVICE_HOST" in os.environ:
            source = "the pod's service account"
            _use_service_account(entries)
        elif not files and (kubeconfig or not has_server):
            raise ReconcilerError(f"no kubeconfig at {paths}; pass --kubeconfig or set KUBECONFIG")
        elif not has_server:
            raise ValueError("no current context names a server; pass --context or --kubeconfig")
        _override(entries, overrides)
        return await _log_in(entries, overrides.is_attended)
    except ReconcilerError:
        raise
    except Exception as error:  # the library raises whatever a malformed file leads it to
        raise ReconcilerError(f"can't use {source}: {describe(error)}") from None


def _existing_files(paths: str) -> list[Path]:
    files = [Path(path).expanduser() for path in paths.split(os.pathsep) if path]
    return [file for file in files if file.exists()]


def _choose(config: dict[str, Any], context: str | None, overrides: Overrides) -> _Entries:
    if context is None:
        context = str(config.get("current-context", ""))
    names = _entry(config, "context", context)
    user_name = overrides.user_name or names.get("user")
    return _Entries(
        context=context,
        namespace=names.get("namespace") or "",
        cluster=_entry(config, "cluster", overrides.cluster_name or names.get("cluster")),
        # kubectl lets a context name a user who doesn't exist, but not a flag.
        user=_entry(config, "user", user_name, must_exist=bool(overrides.user_name)),
    )


def _entry(
    config: dict[str, Any], section: str, name: str | None, *, must_exist: bool = True
) -> dict[str, Any]:
    for entry in config[f"{section}s"]:
        if entry["name"] == name:
            return dict(entry.get(section) or {})
    if name and must_exist:
        raise ValueError(f"it has no {section} named {name}")
    return {}


def _use_service_account(entries: _Entries) -> None:
    mounted = Configuration()
    load_incluster_config(mounted, try_refresh_token=False)
    entries.cluster = {"server": mounted.host, "certificate-authority": mounted.ssl_ca_cert}
    entries.user = entries.user or {"token": mounted.api_key["BearerToken"].split()[-1]}
    if not entries.namespace and _NAMESPACE_FILE.exists():
        entries.namespace = _NAMESPACE_FILE.read_text().strip()


def _override(entries: _Entries, overrides: Overrides) -> None:
    """Whatever would win over a flag is taken out, so that the flag has its effect."""
    trust = {"certificate-authority", "certificate-authority-data", "insecure-skip-tls-verify"}
    if trust & overrides.cluster.keys():
        entries.cluster = {key: value for key, value in entries.cluster.items() if key not in trust}
    entries.cluster |= overrides.cluster
    has_own_login = bool({"token", "client-certificate"} & overrides.user.keys())
    # A mistyped --server must not get the kubeconfig's credentials in the clear.
    is_plain_http = urlsplit(overrides.cluster.get("server", "")).scheme == "http"
    if has_own_login or is_plain_http:
        entries.user = {
            key: entries.user[key] for key in _IMPERSONATION_KEYS if key in entries.user
        }
    entries.user |= overrides.user


async def _log_in(entries: _Entries, is_attended: bool) -> Credentials:
    configuration = Configuration()
    config = {
        "contexts": [{"name": "chosen", "context": {"cluster": "chosen", "user": "chosen"}}],
        "clusters": [{"name": "chosen", "cluster": entries.cluster}],
        "users": [{"name": "chosen", "user": entries.user}],
    }
    async with asyncio.timeout(None if is_attended else PLUGIN_SECONDS):
        lifetime = await resolve_user(entries.user, entries.cluster, is_attended=is_attended)
        await KubeConfigLoader(config, active_context="chosen").load_and_set(configuration)
    return _finish(configuration, entries, lifetime)


def _merge(files: list[Path]) -> dict[str, Any]:
    """The first file to set a thing wins. The library lets the last, and reads only UTF-8."""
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


def _finish(configuration: Configuration, entries: _Entries, lifetime: float) -> Credentials:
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
    impersonation = impersonation_headers(entries.user)
    return Credentials(
        configuration=configuration,
        context=entries.context,
        namespace=entries.namespace or "default",
        good_for_seconds=lifetime,
        authorities=authorities,
        impersonation=impersonation,
        transport=(
            configuration.host,
            configuration.proxy,
            authorities,
            certificate,
            impersonation,
        ),
    )
