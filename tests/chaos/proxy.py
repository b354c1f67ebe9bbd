"""A loopback proxy that can cut, swallow or refuse what passes through it."""

import asyncio
import threading
from contextlib import suppress

_LOOP = asyncio.new_event_loop()
threading.Thread(target=_LOOP.run_forever, daemon=True).start()


class _Link:
    def __init__(self):
        self.cut = self.swallowed = self.muted = False


class Proxy:
    """It speaks TLS to the server if given a context, and plainly to its clients."""

    def __init__(self, port, tls=None):
        self._target = {"host": "127.0.0.1", "port": port, "ssl": tls}
        self._links = {}
        # While set, each new HTTP request gets this status.
        self.refusal = None
        # While set, a message that holds these bytes is delayed; `held` counts them.
        self.hold, self.held = None, 0
        # While set, a request that holds these bytes gets only a head; `muted` counts them.
        self.mute, self.muted = None, 0
        starting = asyncio.start_server(self._serve, "127.0.0.1", 0)
        self._server = asyncio.run_coroutine_threadsafe(starting, _LOOP).result()
        self.port = self._server.sockets[0].getsockname()[1]

    def cut(self):
        """End each open connection halfway through the next thing that the server says."""
        for link in list(self._links):
            link.cut = True

    def black_hole(self):
        """Let the open connections carry nothing from now on, and tell neither end."""
        for link in list(self._links):
            link.swallowed = True

    def close(self):
        _LOOP.call_soon_threadsafe(self._server.close)

    async def _serve(self, from_client, to_client):
        link = _Link()
        try:
            from_server, to_server = await asyncio.open_connection(**self._target)
        except OSError:
            to_client.transport.abort()
            return
        self._links[link] = asyncio.current_task()
        answers = asyncio.create_task(self._answer(link, from_server, to_client))
        with suppress(OSError):
            await self._ask(link, from_client, to_server, to_client)
        answers.cancel()
        to_server.transport.abort()
        to_client.close()
        del self._links[link]

    async def _ask(self, link, from_client, to_server, to_client):
        while data := await from_client.read(65536):
            if link.swallowed:
                continue
            if self.refusal and data.startswith((b"GET ", b"POST ", b"PATCH ")):
                head = f"HTTP/1.1 {self.refusal} No\r\nRetry-After: 1\r\nContent-Length: 0\r\n"
                to_client.write(f"{head}Connection: close\r\n\r\n".encode())
                return
            if self.hold and self.hold in data:
                self.held += 1
                while self.hold:
                    await asyncio.sleep(0.01)
            link.muted = bool(self.mute and self.mute in data)
            if not to_server.is_closing():
                to_server.write(data)

    async def _answer(self, link, from_server, to_client):
        with suppress(OSError):
            while data := await from_server.read(65536):
                if link.swallowed:
                    continue
                if link.muted:
                    data, link.swallowed = data.partition(b"\r\n\r\n")[0] + b"\r\n\r\n", True
                    self.muted += 1
                to_client.write(data[: len(data) // 2] if link.cut else data)
                await to_client.drain()
                if link.cut:
                    break
        if not link.swallowed:
            to_client.close()
