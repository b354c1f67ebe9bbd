"""The API server's verdicts on what users may do."""

import asyncio
import time
from collections.abc import Iterable

from reconciler.kube import reviews
from reconciler.kube.client import Client
from reconciler.kube.reviews import Right, User

# A tenant is refused in nearly every namespace, so refusals are remembered for this long. A grant
# never is, so a right that is taken away stops working at once.
_REFUSED_SECONDS = 30
_MOST_REFUSALS = 200_000
_REVIEWS_AT_ONCE = 16


class Rights:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._refused_until: dict[tuple[User, Right], float] = {}

    async def held(self, user: User, rights: Iterable[Right], *, fresh: bool = False) -> set[Right]:
        """Return those of the rights that a user has. If one review fails, so does the call."""
        now, held, refused = time.monotonic(), set(), self._refused_until
        if len(refused) > _MOST_REFUSALS:
            refused.clear()
        unknown = [each for each in set(rights) if fresh or refused.get((user, each), now) <= now]

        async def review() -> None:
            while unknown:
                right = unknown.pop()
                if await reviews.may(self._client, user, right):
                    held.add(right)
                    refused.pop((user, right), None)
                else:
                    refused[user, right] = time.monotonic() + _REFUSED_SECONDS

        try:
            await asyncio.gather(*(review() for _ in unknown[:_REVIEWS_AT_ONCE]))
        finally:
            unknown.clear()  # after a failure, the other reviewers have nothing more to ask
        return held
