"""Connects through a SOCKS5 proxy, which aiohttp can't.

aiohttp-socks wraps the same library, but would ignore a kubeconfig's `tls-server-name`.
"""

import asyncio
import ssl
from typing import Any
from urllib.parse import unquote, urlsplit

import aiohttp
from aiohttp.client_proto import ResponseHandler
from python_socks import ProxyError, ProxyType
from python_socks.async_.asyncio import Proxy


class SocksConnector(aiohttp.BaseConnector):
    def __init__(self, proxy: str, tls: ssl.SSLContext) -> None:
        super().__init__(limit=0)
        url = urlsplit(proxy)
        self._tls = tls
        self._proxy = Proxy(
            proxy_type=ProxyType.SOCKS5,
            host=url.hostname or "",
            port=url.port or 1080,
            username=unquote(url.username or ""),
            password=unquote(url.password or ""),
            rdns=True,  # the proxy looks up the server's name, as it does for kubectl
        )

    async def _create_connection(
        self, req: aiohttp.ClientRequest, traces: Any, limits: aiohttp.ClientTimeout
    ) -> ResponseHandler:
        host = req.url.raw_host or ""
        async with asyncio.timeout(limits.sock_connect):
            try:
                tunnel = await self._proxy.connect(dest_host=host, dest_port=req.port or 0)
            except ProxyError as error:
                raise ConnectionError(f"the SOCKS proxy refused: {error}") from None
            _, protocol = await self._loop.create_connection(
                self._factory,
                sock=tunnel,
                ssl=self._tls if req.is_ssl() else None,
                server_hostname=(req.server_hostname or host) if req.is_ssl() else None,
            )
        return protocol
