"""One list or one watch request, decoded into structs."""

import asyncio
import random
import socket
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, Generic, TypeVar

import aiohttp
import msgspec

from reconciler.kube.client import JSON, Client
from reconciler.kube.discovery import versions_serving
from reconciler.kube.errors import ApiError, KubeError, Status, UnreachableError
from reconciler.model.objects import Identity, Object, Resource, Slim
from reconciler.telemetry.deferred_logs import log
from reconciler.util.decoding import Decoder, UndecodableError, convert, parse

T = TypeVar("T", bound=Object)
Item = TypeVar("Item")

PAGE_SIZE = 500
# A page of larger objects is given up at this size, and asked for again in smaller pages.
PAGE_BYTES = 32 * 2**20
# While a page is decoded, other tasks get a turn after about this much of it.
_TURN_BYTES = 2**20
# The API server gives up on a list after 60 s itself.
LIST_SECONDS = 65
# Watches are short, because a clean end proves that the connection works. Bookmarks may not come.
WATCH_SECONDS = (45, 75)
# A stream that outlasts its own timeout by this much is dead, though nobody said so.
OVERDUE_SECONDS = 15
# Waking up costs several times what an event does. So after each read we let events gather, for
# this long for each event that the read brought, and a busier stream wakes us less often.
GATHER_SECONDS = 0.03
# This leaves time to judge and commit a change within 250 ms.
LONGEST_GATHER_SECONDS = 0.18
# A chunk larger than this means that events are flooding in, so we don't pause to gather more.
_FLOOD_BYTES = 2**16
# The limit on a line is ten times the largest object that etcd stores by default.
MAX_LINE_BYTES = 16 * 2**20


class Undecodable(Object):
    """Stands in for an object that exists, but hasn't the shape that we know."""

    problem: str = ""


# Is given each page of a list, and returns the objects to keep of it.
OnPage = Callable[[Sequence[T | Undecodable]], Sequence[T | Undecodable]]


class _ListMeta(Slim):
    resource_version: str
    next_page: str = msgspec.field(name="continue", default="")


class _Page(Slim, Generic[Item]):
    metadata: _ListMeta
    items: tuple[Item, ...] = ()


class _Event(Slim, Generic[Item]):
    type: str
    object: Item


_RAW_PAGES = msgspec.json.Decoder(_Page[msgspec.Raw])


class ListWatch(Generic[T]):
    """The objects of one resource in one namespace, or in all of them."""

    def __init__(self, client: Client, resource: Resource[T], namespace: str = "") -> None:
        self._client = client
        self._resource = resource
        self._paths = [each.path(namespace) for each in resource.in_each_version]
        # The path of the newest version that the last list found to be served.
        self._path = self._paths[0]
        # Someone has to act on these events at once, so they gather for the shortest time only.
        self.is_urgent = False
        # Is called before the first page of each list, also when a list has to begin again.
        self.on_list_begun: Callable[[], None] = lambda: None
        shape: Any = resource.shape
        self._items: msgspec.json.Decoder[T] = msgspec.json.Decoder(shape)
        self._events = msgspec.json.Decoder(_Event[shape])

    async def list_all(self, on_page: OnPage[T]) -> tuple[list[T | Undecodable], str]:
        """Return a consistent snapshot, and the version to watch from."""
        for path in self._paths[:-1]:
            try:
                return await self._list_from(path, on_page)
            except ApiError as error:
                if error.code != 404:
                    raise
        return await self._list_from(self._paths[-1], on_page)

    async def list_at(self, version: str, on_page: OnPage[T]) -> list[T | Undecodable]:
        """Return the objects as they were at a version."""
        exactly = {"resourceVersion": version, "resourceVersionMatch": "Exact"}
        return (await self._list({"limit": str(PAGE_SIZE)} | exactly, on_page))[0]

    async def newest_version(self) -> int:
        """Ask how far the cluster has come. Without selectors the server reads only one object."""
        body = await self._client.request("GET", self._path, query={"limit": "1"})
        page = await self._decode_in_turns(bytearray(body))
        return Identity(resource_version=page.metadata.resource_version).version

    async def try_watching(self) -> None:
        """Raise the error that a watch would meet, at the newest API version that is served."""
        for path in self._paths:
            self._path = path
            try:
                async with self.watch("", 1):
                    return
            except ApiError as error:
                if error.code != 404 or path == self._paths[-1]:
                    raise

    async def served_as(self) -> list[str]:
        return await versions_serving(self._client, self._resource)

    @property
    def woke_at(self) -> float:
        return self._client.woke_at

    @property
    def restore_noticed_at(self) -> float:
        return self._client.restore_noticed_at

    def note_restore(self) -> None:
        self._client.restore_noticed_at = asyncio.get_running_loop().time()

    @asynccontextmanager
    async def watch(
        self, version: str, seconds: int | None = None
    ) -> AsyncIterator[AsyncIterator[list[bytes]]]:
        """Once the server has accepted the watch, yield its lines as they come."""
        seconds = seconds or random.randint(*WATCH_SECONDS)
        query = self._resource.query | {
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(seconds),
        }
        deadline = seconds + OVERDUE_SECONDS
        async with self._client.open("GET", self._path, None, query, JSON, deadline) as response:
            yield _Lines(_paced(response, self._gather_seconds), self._resource.name)

    def decode(self, line: bytes) -> tuple[str, T | Undecodable]:
        """Return a line's event type and object, or raise the error that it reports."""
        try:
            event = self._events.decode(line)
            if event.type != "ERROR":
                return event.type, event.object
        except (ValueError, RecursionError):
            pass
        try:
            loose = parse(line)
            kind = loose["type"]
            value = loose["object"]
            if kind == "ERROR":
                raise ApiError(convert(value, Status))
        except (UndecodableError, KeyError, TypeError):
            return "UNKNOWN", Undecodable(Identity(), "the line is not a watch event")
        return kind, self._salvage(value)

    def _gather_seconds(self, chunk: bytes) -> float:
        if self.is_urgent:
            return GATHER_SECONDS
        return min(GATHER_SECONDS * chunk.count(b"\n"), LONGEST_GATHER_SECONDS)

    async def _list_from(self, path: str, on_page: OnPage[T]) -> tuple[list[T | Undecodable], str]:
        self._path = path
        for _ in range(2):
            try:
                return await self._list({"limit": str(PAGE_SIZE)}, on_page)
            except ApiError as error:
                if error.code != 410:
                    raise
        return await self._list({}, on_page)  # a single page can't expire halfway

    async def _list(
        self, query: dict[str, str], on_page: OnPage[T]
    ) -> tuple[list[T | Undecodable], str]:
        self.on_list_begun()
        items: list[T | Undecodable] = []
        query = self._resource.query | query
        limit = int(query.get("limit", 0))
        while True:
            most_bytes = PAGE_BYTES if limit > 1 else sys.maxsize
            body = await self._read_page(query, most_bytes)
            if len(body) > most_bytes:
                objects_begun = body.count(b'"creationTimestamp":"')
                limit = max(1, min(limit, objects_begun) // 2)
                query |= {"limit": str(limit)}
                continue
            page = await self._decode_in_turns(body)
            if len(body) < PAGE_BYTES // 4:
                limit = min(2 * limit, PAGE_SIZE)
            items += on_page(page.items)
            if not page.metadata.next_page:
                return items, page.metadata.resource_version
            # The token holds the version, which the server refuses to be told twice.
            more = {"limit": str(limit), "continue": page.metadata.next_page}
            query = self._resource.query | more

    async def _read_page(self, query: dict[str, str], most_bytes: int) -> bytearray:
        """Stop reading as soon as the answer is longer than `most_bytes`."""
        body = bytearray()
        async with self._client.open("GET", self._path, None, query, JSON, LIST_SECONDS) as answer:
            async for chunk in answer.content.iter_any():
                body += chunk
                if len(body) > most_bytes:
                    break
        return body

    async def _decode_in_turns(self, body: bytearray) -> _Page[T | Undecodable]:
        try:
            page = _RAW_PAGES.decode(body)
        except (ValueError, RecursionError):
            return self._decode_page(bytes(body))
        items = []
        size = 0
        for raw in page.items:
            items.append(self._decode_item(raw))
            size += len(raw)
            if size > _TURN_BYTES:
                size = 0
                await asyncio.sleep(0)
        return _Page(page.metadata, tuple(items))

    def _decode_item(self, raw: msgspec.Raw) -> T | Undecodable:
        try:
            return self._items.decode(raw)
        except (ValueError, RecursionError):
            pass
        try:
            return self._salvage(parse(bytes(raw)))
        except UndecodableError:
            raise UnreachableError(f"the answer to {self._path} is not a list") from None

    def _decode_page(self, body: bytes) -> _Page[T | Undecodable]:
        """Decode in the slow way, which puts up with nulls and with broken Unicode."""
        try:
            loose = parse(body)
            meta = convert(loose["metadata"], _ListMeta)
            values = loose["items"] or ()
            return _Page(meta, tuple(map(self._salvage, values)))
        except (UndecodableError, KeyError, TypeError):
            raise UnreachableError(f"the answer to {self._path} is not a list") from None

    def _salvage(self, value: Any) -> T | Undecodable:
        try:
            return convert(value, self._resource.shape)
        except UndecodableError as error:
            meta = value.get("metadata") if isinstance(value, dict) else None
            keys = ("name", "namespace", "uid", "resourceVersion") if isinstance(meta, dict) else ()
            names = {key: str(value["metadata"].get(key) or "") for key in keys}
            return Undecodable(convert(names, Identity), str(error))


async def _paced(
    response: aiohttp.ClientResponse, gather_seconds: Callable[[bytes], float]
) -> AsyncIterator[bytes]:
    """Yield chunks. After a small one, let the next few events gather before waking again."""
    clock = asyncio.get_running_loop().time
    async for chunk in _chunks_of(response):
        read_at = clock()
        yield chunk
        # We keep the transport, because a response that ends during the pause lets go of it.
        transport = response.connection and response.connection.transport
        if transport and len(chunk) < _FLOOD_BYTES:
            _wake_for(transport, _FLOOD_BYTES)
            try:
                await asyncio.sleep(read_at + gather_seconds(chunk) - clock())
            finally:
                _wake_for(transport, 1)
            # One more turn reads what the kernel still holds, so that it needn't wait a round.
            await asyncio.sleep(0)


async def _chunks_of(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    try:
        async for chunk in response.content.iter_any():
            yield chunk
    except (aiohttp.ClientError, OSError):
        # aiohttp raises its error ahead of what it has received, and has no public way to that.
        # A server that has crashed won't send those events again.
        if received := response.content._read_nowait(-1):
            yield received
        raise


def _wake_for(transport: asyncio.BaseTransport, size: int) -> None:
    """Have the kernel wake us only for this many bytes. Pausing TLS would not stop the reads."""
    sock = None if transport.is_closing() else transport.get_extra_info("socket")
    if sock and sys.platform == "linux":
        with suppress(OSError):  # it has closed, which the next read will say
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, size)


class _Lines:
    """Splits chunks into whole lines. What is left when the stream ends was cut off."""

    def __init__(self, chunks: AsyncIterator[bytes], resource: str) -> None:
        self._chunks = chunks
        self._resource = resource
        self._begun = bytearray()
        self._overlong = False

    def __aiter__(self) -> "_Lines":
        return self

    async def __anext__(self) -> list[bytes]:
        *lines, rest = (await anext(self._chunks)).split(b"\n")
        if lines and (self._begun or self._overlong):
            lines[0] = b"" if self._overlong else bytes(self._begun) + lines[0]
            self._begun.clear()
            self._overlong = False
        if not self._overlong:
            self._begun += rest
        if len(self._begun) > MAX_LINE_BYTES:
            log.error("skipping a watch event larger than 16 MiB", resource=self._resource)
            self._begun.clear()
            self._overlong = True
        return lines


async def look_up(client: Client, resource: Resource[T], namespace: str, name: str) -> T | None:
    """Ask for one object, whatever its labels. It lists, which needs no further permission."""
    query = {"fieldSelector": f"metadata.name={name}"}
    shape: Any = resource.shape
    body = await client.request("GET", resource.path(namespace), query=query)
    return next(iter(Decoder(_Page[shape]).decode(body).items), None)


async def is_forbidden(client: Client, resource: Resource[T], namespaces: Sequence[str]) -> bool:
    """Say whether a list is refused in every namespace. A watch will report any other fault."""
    for namespace in namespaces:
        try:
            await client.request("GET", resource.path(namespace), query={"limit": "1"})
        except KubeError as error:
            if error.code == 403:
                continue
        return False
    return True
