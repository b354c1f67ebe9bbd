"""Fetches a catalog over HTTP. Its URL may hold credentials, so no message here quotes it."""

import asyncio
import re
import ssl
import zlib
from pathlib import Path

import aiohttp

from reconciler import __version__
from reconciler.operators.catalogs.loader import load
from reconciler.operators.catalogs.model import Catalog, CatalogError
from reconciler.util import documents

# We treat a server that sends nothing for this long as hung.
SILENCE_SECONDS = 10.0
# A very slow download is given up too, because installs wait for every source to answer.
DEADLINE_SECONDS = 120.0

_GZIP = 16 + zlib.MAX_WBITS
_VALIDATORS = {"ETag": "If-None-Match", "Last-Modified": "If-Modified-Since"}
_HTML = re.compile(rb"(\xef\xbb\xbf)?\s*<")


def is_url(location: str) -> bool:
    return re.match(r"[A-Za-z][A-Za-z0-9+.-]*://", location) is not None


def public_name(url: str) -> str:
    """Drop the user, the password and the query, also where they were not escaped."""
    scheme, _, rest = url.partition("://")
    before, _, address = rest.rpartition("@")
    if re.search("[?#]", before):  # The @ could be in the password or in the query.
        return f"{scheme}://***"
    return f"{scheme}://{re.split('[?#]', address)[0]}"


class Download:
    def __init__(
        self, url: str, name: str, ca: Path | None, parser: asyncio.Lock, *, proxied: bool = True
    ) -> None:
        self._url = url
        self._name = name
        self._ca = ca
        self._parser = parser
        self._proxied = proxied
        self._conditions: dict[str, str] = {}

    async def fetch(self) -> Catalog | None:
        """Return the catalog, or None if it is the one that was returned last."""
        timeout = aiohttp.ClientTimeout(
            DEADLINE_SECONDS, connect=SILENCE_SECONDS, sock_read=SILENCE_SECONDS
        )
        conditions = self._conditions
        self._conditions = {}
        headers = {"User-Agent": f"reconciler/{__version__}", "Accept-Encoding": "gzip"}
        tls = await asyncio.to_thread(self._trust)
        try:
            async with (
                aiohttp.ClientSession(timeout=timeout, trust_env=self._proxied) as session,
                session.get(self._url, headers=headers | conditions, ssl=tls) as response,
            ):
                if response.status == 304 and conditions:
                    self._conditions = conditions
                    return None
                if response.status != 200:
                    raise CatalogError(f"{self._name}: the server answers HTTP {response.status}")
                if (response.content_length or 0) > documents.MAX_BYTES:
                    raise self._too_large()
                gzipped = await self._receive(response)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise self._failure(error) from None
        async with self._parser:
            catalog = await load(self._name, gzipped)
        given = response.headers
        self._conditions = {ask: given[key] for key, ask in _VALIDATORS.items() if key in given}
        return catalog

    async def _receive(self, response: aiohttp.ClientResponse) -> bytes:
        """Download the whole body before parsing, so that a slow server doesn't hold the parser."""
        size = 0
        packed = []
        packer = zlib.compressobj(zlib.Z_BEST_SPEED, wbits=_GZIP)
        async for chunk in response.content.iter_chunked(2**16):
            if not size and _HTML.match(chunk):
                problem = "the server answers with HTML, not a catalog; is it a login page?"
                raise CatalogError(f"{self._name}: {problem}")
            if (size := size + len(chunk)) > documents.MAX_BYTES:
                raise self._too_large()
            packed.append(packer.compress(chunk))
            await asyncio.sleep(0)  # Reading from a full buffer never yields to the loop.
        return b"".join([*packed, packer.flush()])

    def _trust(self) -> ssl.SSLContext | bool:
        """Build the TLS context. The CA is read at each fetch, because cert-manager rotates it."""
        if not self._ca:
            return True
        context = ssl.create_default_context()
        # Python 3.13 turns this on, and then refuses older CAs that Go's clients accept.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        try:
            context.load_verify_locations(self._ca)
        except OSError as error:
            problem = f"can't use --catalog-ca {self._ca}: {error.strerror}"
            raise CatalogError(f"{self._name}: {problem}") from None
        return context

    def _too_large(self) -> CatalogError:
        return CatalogError(str(documents.too_large(self._name)))

    def _failure(self, error: Exception) -> CatalogError:
        if isinstance(error, aiohttp.ServerTimeoutError):
            problem = f"no answer for {SILENCE_SECONDS:g} s"
        elif isinstance(error, TimeoutError):
            problem = f"not downloaded within {DEADLINE_SECONDS:g} s"
        elif isinstance(error, aiohttp.ClientConnectorCertificateError):
            problem = "its certificate is not trusted for that host; give its CA with --catalog-ca"
        elif isinstance(error, aiohttp.ClientConnectorDNSError):
            problem = "its host name does not resolve"
        elif isinstance(error, aiohttp.ClientSSLError):
            problem = "the TLS handshake failed"
        elif isinstance(error, aiohttp.ClientConnectorError):
            refused = isinstance(error.os_error, ConnectionRefusedError)
            problem = "the connection is refused" if refused else "can't connect"
        elif isinstance(error, ValueError | aiohttp.NonHttpUrlClientError):
            problem = "not a valid http or https URL; is the password percent-encoded?"
        elif isinstance(error, aiohttp.ClientPayloadError | aiohttp.ClientConnectionError):
            problem = "the answer is cut off"
        else:
            problem = f"the request failed ({type(error).__name__})"
        return CatalogError(f"{self._name}: {problem}")
