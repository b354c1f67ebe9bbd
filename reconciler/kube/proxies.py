"""Chooses the proxy to a server as kubectl does."""

import ipaddress
from urllib.parse import SplitResult, urlsplit
from urllib.request import getproxies_environment

SOCKS_SCHEMES = ("socks5", "socks5h")


def proxy_for(server: SplitResult, configured: str | None) -> str | None:
    """Return the kubeconfig's proxy or else the environment's, unless NO_PROXY exempts the host."""
    proxy = configured
    variables = getproxies_environment()
    if not proxy and not _is_exempt(server, variables.get("no", "")):
        proxy = variables.get(server.scheme)
    if proxy and "://" not in proxy:
        proxy = f"http://{proxy}"
    if proxy and urlsplit(proxy).scheme not in ("http", "https", *SOCKS_SCHEMES):
        raise ValueError("the proxy's URL must begin with http://, https:// or socks5://")
    return proxy


def _is_exempt(server: SplitResult, no_proxy: str) -> bool:
    host = server.hostname or ""
    port = server.port or (443 if server.scheme == "https" else 80)
    entries = ("localhost", "127.0.0.0/8", "::1", *no_proxy.lower().replace(",", " ").split())
    return any(_covers(entry.removesuffix(f":{port}").strip("[]"), host) for entry in entries)


def _covers(entry: str, host: str) -> bool:
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    except ValueError:
        return entry in ("*", host) or host.endswith("." + entry.lstrip("*."))
