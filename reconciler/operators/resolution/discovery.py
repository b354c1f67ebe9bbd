"""Asks the cluster whether it serves the APIs that bundles require."""

import asyncio
from collections.abc import Callable, Collection
from urllib.parse import quote

from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError, KubeError
from reconciler.model.objects import Slim
from reconciler.operators.catalogs.model import Api
from reconciler.util.decoding import Decoder, UndecodableError

# Discovery can't be watched, so we poll it, but only while some Operator waits for an API.
POLL_SECONDS = 5.0
# Every Operator waits for the first answer, so an aggregated API that hangs gets little time.
_REQUEST_SECONDS = 2


class _Served(Slim):
    name: str = ""
    kind: str = ""


class _ResourceList(Slim):
    resources: tuple[_Served, ...] = ()


_DECODER = Decoder(_ResourceList)


class Discovery:
    def __init__(self, client: Client, changed: Callable[[], None]) -> None:
        self._client = client
        self._changed = changed
        self._answers: dict[Api, bool] = {}

    @property
    def served(self) -> set[Api]:
        return {api for api, served in self._answers.items() if served}

    async def follow(self, apis: Collection[Api]) -> None:
        """Keep track of these APIs from now on, and of no others."""
        self._answers = {api: self._answers[api] for api in apis if api in self._answers}
        if new := [api for api in apis if api not in self._answers]:
            answers = await self._ask(new)
            self._answers |= {api: answers.get(api, False) for api in new}

    async def run(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            for api, served in (await self._ask(list(self._answers))).items():
                if self._answers.get(api, served) != served:
                    self._answers[api] = served
                    self._changed()

    async def _ask(self, apis: list[Api]) -> dict[Api, bool]:
        """Return whether each API is served, leaving out those whose request failed."""
        groups = list({(api.group, api.version) for api in apis})
        answers = await asyncio.gather(*(self._kinds(*group) for group in groups))
        kinds = dict(zip(groups, answers, strict=True))
        return {
            api: api.kind in served
            for api in apis
            if (served := kinds[api.group, api.version]) is not None
        }

    async def _kinds(self, group: str, version: str) -> set[str] | None:
        root = f"/apis/{quote(group, safe='')}" if group else "/api"
        path = f"{root}/{quote(version, safe='')}"
        try:
            body = await self._client.request("GET", path, seconds=_REQUEST_SECONDS)
            return {item.kind for item in _DECODER.decode(body).resources if "/" not in item.name}
        except (KubeError, UndecodableError) as error:
            return set() if isinstance(error, ApiError) and error.code == 404 else None
