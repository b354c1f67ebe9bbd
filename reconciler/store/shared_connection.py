"""One connection for many tasks that each make a short statement now and then."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from reconciler.store.connection import Connection
from reconciler.store.url import DatabaseUrl

T = TypeVar("T")


class SharedConnection(Connection):
    def __init__(self, url: DatabaseUrl) -> None:
        super().__init__(url)
        self._turn = asyncio.Lock()

    async def _call(self, action: Callable[[Any], Awaitable[T]]) -> T:
        async with self._turn:
            return await super()._call(action)
