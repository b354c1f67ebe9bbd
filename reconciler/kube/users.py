"""Turns a kubeconfig's user into a plain token or certificate, where the library would go wrong."""

import asyncio
import base64
import json
import math
import os
import sys
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote

from reconciler.util.errors import ReconcilerError
from reconciler.util.times import parse_time, utcnow

# Token files are replaced well before they expire; client-go rereads them as often.
REREAD_SECONDS = 60

_CLUSTER_INFO = (
    "server",
    "tls-server-name",
    "insecure-skip-tls-verify",
    "certificate-authority-data",
    "proxy-url",
    "disable-compression",
)
_PLUGIN_EXTENSION = "client.authentication.k8s.io/exec"


async def resolve_user(
    user: dict[str, Any], cluster: dict[str, Any], *, is_attended: bool
) -> float:
    """Change the user's entry in place, and return after how many seconds to do so again."""
    if provider := user.get("auth-provider"):
        if provider.get("name") != "oidc":
            return math.inf  # the library asks the provider for a token
        del user["auth-provider"]
        user["token"] = _id_token(provider.get("config") or {})
    elif plugin := user.pop("exec", None):
        return _take_answer(user, await _run_plugin(plugin, cluster, is_attended))
    return REREAD_SECONDS


def impersonation_headers(user: dict[str, Any]) -> list[tuple[str, str]]:
    headers = [("Impersonate-Group", group) for group in user.get("as-groups") or ()]
    if uid := user.get("as-uid"):
        headers.append(("Impersonate-Uid", uid))
    for key, values in (user.get("as-user-extra") or {}).items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    if name := user.get("as"):
        headers.append(("Impersonate-User", name))
    elif headers:
        raise ReconcilerError("to impersonate a group, a UID or extras, name a user too, with `as`")
    return [(header, str(value)) for header, value in headers]


def claims_of(token: str) -> dict[str, Any]:
    """Return what a JSON Web Token says, unverified. Any other token says nothing."""
    try:
        return dict(json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "==")))
    except (ValueError, IndexError, TypeError):
        return {}


def _id_token(config: dict[str, Any]) -> str:
    """A refresh token may work only once, so it is left to kubectl, which saves the next one."""
    token: str = config.get("id-token") or ""
    expiry = claims_of(token).get("exp")
    if not token or (expiry is not None and datetime.fromtimestamp(expiry, UTC) <= utcnow()):
        raise ReconcilerError(
            "the kubeconfig's OIDC token is missing or has expired",
            remedy="run kubectl once to renew it, as in `kubectl version`",
        )
    return token


async def _run_plugin(
    plugin: dict[str, Any], cluster: dict[str, Any], is_attended: bool
) -> dict[str, Any]:
    interactive = plugin.get("interactiveMode") != "Never" and os.isatty(0) and sys.stderr.isatty()
    spec: dict[str, Any] = {"interactive": interactive}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = _cluster_info(cluster)
    request = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}
    variables = {each["name"]: str(each["value"]) for each in plugin.get("env") or ()}
    try:
        process = await asyncio.create_subprocess_exec(
            plugin["command"],
            *map(str, plugin.get("args") or ()),
            env=os.environ | variables | {"KUBERNETES_EXEC_INFO": json.dumps(request)},
            stdin=None if interactive else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            # A plugin that waits for a login in a browser says so here.
            stderr=None if interactive or is_attended else asyncio.subprocess.PIPE,
        )
    except OSError as error:
        hint = plugin.get("installHint") or "install it"
        raise ValueError(f"can't run {plugin['command']}: {error.strerror}; {hint}") from None
    try:
        output, complaint = await process.communicate()
    finally:
        with suppress(ProcessLookupError):
            process.kill()
    if process.returncode:
        words = (complaint or b"see what it printed").decode(errors="replace")[-1000:]
        raise ValueError(f"{plugin['command']} ended with code {process.returncode}: {words}")
    try:
        return dict(json.loads(output)["status"])
    except (ValueError, KeyError, TypeError):
        raise ValueError(f"{plugin['command']} printed no ExecCredential") from None


def _cluster_info(cluster: dict[str, Any]) -> dict[str, Any]:
    info = {key: cluster[key] for key in _CLUSTER_INFO if key in cluster}
    if file := cluster.get("certificate-authority"):
        info.setdefault("certificate-authority-data", _base64(Path(file).read_text()))
    for extension in cluster.get("extensions") or ():
        if extension.get("name") == _PLUGIN_EXTENSION:
            info["config"] = extension.get("extension")
    return info


def _take_answer(user: dict[str, Any], status: dict[str, Any]) -> float:
    certificate = status.get("clientCertificateData")
    key = status.get("clientKeyData")
    if certificate and key:
        user["client-certificate-data"], user["client-key-data"] = map(_base64, (certificate, key))
    if token := status.get("token"):
        user.pop("tokenFile", None)
        user["token"] = token
    elif not (certificate and key):
        raise ValueError("its exec plugin gave neither a token nor a certificate and its key")
    expiry = parse_time(str(status.get("expirationTimestamp")))
    return max(1, 0.8 * (expiry - utcnow()).total_seconds()) if expiry else math.inf


def _base64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()
