"""A map whose smallest entry is found without a search."""

import heapq
from typing import Any, Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class MinByKey(Generic[K, V]):
    """Each key has a value and an order. Keys with equal orders are compared themselves."""

    def __init__(self) -> None:
        self._entries: dict[K, tuple[Any, V]] = {}
        # The heap holds every entry's order, and maybe some orders that no longer apply.
        self._heap: list[tuple[Any, K]] = []

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: K) -> V | None:
        entry = self._entries.get(key)
        return entry[1] if entry else None

    def values(self) -> list[V]:
        return [value for _, value in self._entries.values()]

    def put(self, key: K, order: Any, value: V) -> None:
        known = self._entries.get(key)
        self._entries[key] = (order, value)
        if known is None or known[0] != order:
            heapq.heappush(self._heap, (order, key))
            self._compact()

    def discard(self, key: K) -> None:
        if self._entries.pop(key, None):
            self._compact()

    def first(self) -> V | None:
        while self._heap:
            order, key = self._heap[0]
            if (entry := self._entries.get(key)) and entry[0] == order:
                return entry[1]
            heapq.heappop(self._heap)
        return None

    def _compact(self) -> None:
        if len(self._heap) > 2 * len(self._entries):
            self._heap = sorted((order, key) for key, (order, _) in self._entries.items())
