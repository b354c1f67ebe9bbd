"""Holds an informer's objects by name, and shows our own writes before the watch does."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, Generic, TypeVar

from reconciler.kube.informer import Informer
from reconciler.model.objects import Change, Object, Resource
from reconciler.runtime.controller import Context
from reconciler.util.decoding import Decoder, UndecodableError

T = TypeVar("T", bound=Object)


class Cache(Generic[T]):
    """Reports all changes except our own writes, so that one reconcile doesn't cause another."""

    def __init__(
        self,
        context: Context,
        resource: Resource[T],
        changed: Callable[[str], None],
        served_changed: Callable[[], None] = lambda: None,
    ) -> None:
        self.items: dict[str, T] = {}
        self.informer = Informer(context.client, resource, self._on_event, context.metrics)
        self.informer.on_unreadable = lambda metadata: changed(metadata.name)
        self.informer.on_served_change = self._on_list
        self._client = context.client
        self._decoder = Decoder(resource.shape)
        self._changed = changed
        self._served_changed = served_changed
        self._was_served = False
        # For each object being written, this says whether a watch event came during the write.
        self._writing: dict[str, bool] = {}

    @property
    def served(self) -> bool:
        return self.informer.synced and not self.informer.absent

    async def patch(
        self, name: str, suffix: str, body: Any, content_type: str, **query: str
    ) -> T | None:
        """Patch an object and return the result, or None if the result can't be decoded."""
        path = self.informer.resource.path(name=name) + suffix
        query["fieldManager"] = "reconciler"
        written = None
        self._writing[name] = False
        try:
            answer = await self._client.request(
                "PATCH", path, body, query=query, content_type=content_type
            )
            written = self._decoder.decode(answer)
        except UndecodableError:
            pass  # The informer will report the object as unreadable.
        finally:
            if self._writing.pop(name):
                if not _same(self.items.get(name), written):
                    self._changed(name)
            elif written:
                self.items[name] = written
        return written

    def _on_event(self, change: Change, item: T, _: datetime) -> None:
        name = item.metadata.name
        known = self.items.get(name)
        if change is Change.SEEN:
            if _same(known, item) or self._is_behind(item, known):
                return
            self.items[name] = item
        elif known and known.metadata.uid == item.metadata.uid:
            del self.items[name]
        if name in self._writing:
            self._writing[name] = True
        else:
            self._changed(name)

    def _is_behind(self, item: T, known: T | None) -> bool:
        """Say whether a watch event is older than the cached object.

        That happens when we write twice before the event for the first write arrives. An etcd
        restore also lowers versions, but the list that follows it replaces the whole cache.
        """
        if known is None or known.metadata.uid != item.metadata.uid:
            return False
        return 0 < item.metadata.version < known.metadata.version

    def _on_list(self) -> None:
        """Replace the cache with a new list, dropping writes that the watch never confirmed."""
        listed = () if self.informer.absent else self.informer.streams[0].cache.values()
        before = self.items
        self.items = {item.metadata.name: item for item in listed}
        for name in before.keys() | self.items.keys():
            if not _same(before.get(name), self.items.get(name)):
                self._changed(name)
        if self.served != self._was_served:
            self._was_served = self.served
            self._served_changed()


def _same(one: Object | None, other: Object | None) -> bool:
    if one is None or other is None:
        return False
    return one.metadata.resource_version == other.metadata.resource_version
