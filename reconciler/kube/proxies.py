"""Chooses the proxy to the API server as kubectl does, and speaks SOCKS5, which aiohttp can't."""

import asyncio
import ipaddress
import socket
import ssl
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import getproxies_environment

import aiohttp
from aiohttp.client_proto import ResponseHandler

SOCKS_SCHEMES = ("socks5", "socks5h")

# These numbers are from RFC 1928.
_VERSION, _CONNECT = 5, 1
_NO_LOGIN, _PASSWORD_LOGIN = 0, 2
_IPV4, _HOST_NAME, _IPV6 = 1, 3, 4


def proxy_for(server: SplitResult, configured: str | None) -> str | None:
    """Return the kubeconfig's proxy or else the environment's, unless NO_PROXY exempts the host."""
    proxy, variables = configured, getproxies_environment()
    if not proxy and not _is_exempt(server, variables.get("no", "")):
        proxy = variables.get(server.scheme)
    if proxy and "://" not in proxy:
        proxy = f"http://{proxy}"
    if proxy and urlsplit(proxy).scheme not in ("http", "https", *SOCKS_SCHEMES):
        raise ValueError("the proxy's URL must begin with http://, https:// or socks5://")
    return proxy


def _is_exempt(server: SplitResult, no_proxy: str) -> bool:
    host, port = server.hostname or "", server.port or (443 if server.scheme == "https" else 80)
    entries = ("localhost", "127.0.0.0/8", "::1", *no_proxy.lower().replace(",", " ").split())
    return any(_covers(entry.removesuffix(f":{port}").strip("[]"), host) for entry in entries)


def _covers(entry: str, host: str) -> bool:
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    except ValueError:
        return entry in ("*", host) or host.endswith("." + entry.lstrip("*."))


class SocksConnector(aiohttp.BaseConnector):
    """Opens each connection through a SOCKS5 proxy, which also looks up the server's name."""

    def __init__(self, proxy: str, tls: ssl.SSLContext) -> None:
        super().__init__(limit=0)
        self._proxy, self._tls = urlsplit(proxy), tls

    async def _create_connection(
        self, req: aiohttp.ClientRequest, traces: Any, limits: aiohttp.ClientTimeout
    ) -> ResponseHandler:
        host, secure = req.url.raw_host or "", req.is_ssl()
        async with asyncio.timeout(limits.sock_connect):
            _, protocol = await self._loop.create_connection(
                self._factory,
                sock=await self._tunnel_to(host, req.port or 0),
                ssl=self._tls if secure else None,
                server_hostname=(req.server_hostname or host) if secure else None,
            )
        return protocol

    async def _tunnel_to(self, host: str, port: int) -> socket.socket:
        proxy = self._proxy
        reader, writer = await asyncio.open_connection(proxy.hostname, proxy.port or 1080)

        async def ask(message: bytes, size: int, refusal: str) -> bytes:
            writer.write(message)
            answer = await reader.readexactly(size)
            if answer[1] and not (refusal == "login" and answer[1] == _PASSWORD_LOGIN):
                raise ConnectionError(f"the SOCKS proxy refused the {refusal} (code {answer[1]})")
            return answer

        try:
            methods = bytes([_NO_LOGIN, _PASSWORD_LOGIN] if proxy.username else [_NO_LOGIN])
            if (await ask(bytes([_VERSION]) + _counted(methods), 2, "login"))[1]:
                login = (unquote(part or "").encode() for part in (proxy.username, proxy.password))
                await ask(b"\1" + b"".join(map(_counted, login)), 2, "password")
            request = bytes([_VERSION, _CONNECT, 0]) + _address(host) + port.to_bytes(2)
            *_, sort, first = await ask(request, 5, "connection")
            await reader.readexactly({_IPV4: 3, _IPV6: 15}.get(sort, first) + 2)
            tunnel: socket.socket = writer.get_extra_info("socket").dup()
        except asyncio.IncompleteReadError:
            raise ConnectionError("the SOCKS proxy closed the connection") from None
        finally:
            writer.transport.abort()
        return tunnel


def _address(host: str) -> bytes:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return bytes([_HOST_NAME]) + _counted(host.encode())
    return bytes([_IPV4 if address.version == 4 else _IPV6]) + address.packed


def _counted(data: bytes) -> bytes:
    return bytes([len(data)]) + data
