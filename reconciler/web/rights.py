"""The API server's verdicts on what users may do, and on how far back that reaches."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Iterable
from dataclasses import replace
from datetime import datetime, timedelta
from typing import TypeVar

from reconciler.kube import reviews
from reconciler.kube.client import Client
from reconciler.kube.reviews import Right, User
from reconciler.util.times import LONG_AGO

Question = TypeVar("Question")
Answer = TypeVar("Answer")

# A tenant is refused in nearly every namespace, so refusals are remembered for this long. A grant
# never is, so a right that is taken away stops working at once.
USUAL_AGE = timedelta(seconds=30)
FRESH = timedelta()
_MOST_REFUSALS = 200_000
_REQUESTS_AT_ONCE = 16


class Rights:
    """Each method raises `ReviewError` if any of its questions gets no verdict."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._refused_at: dict[tuple[User, Right], float] = {}

    async def held_since(
        self, user: User, rights: Collection[Right], *, max_age: timedelta
    ) -> dict[Right, datetime]:
        """Return the rights that a user has, each with the earliest creation time that it covers.

        A namespace's name may have been another tenant's, so a right in it covers only what was
        created since the namespace was. A right in all namespaces covers everything.
        A remembered refusal counts only if it is younger than `max_age`.
        """
        widened = {right: replace(right, namespace="") for right in rights}
        everywhere = await self._held(user, widened.values(), max_age)
        since = {right: LONG_AGO for right in rights if widened[right] in everywhere}
        local = [right for right in rights if right.namespace and right not in since]
        held = await self._held(user, local, max_age)
        created = await _ask_each(
            {right.namespace for right in held},
            lambda namespace: reviews.creation_of_namespace(self._client, namespace),
        )
        return since | {right: at for right in held if (at := created[right.namespace])}

    async def _held(self, user: User, rights: Iterable[Right], max_age: timedelta) -> set[Right]:
        refused = self._refused_at
        if len(refused) > _MOST_REFUSALS:
            refused.clear()
        now = time.monotonic()
        oldest = now - min(max_age, USUAL_AGE).total_seconds()
        unknown = {each for each in rights if refused.get((user, each), oldest) <= oldest}
        if not unknown:
            return set()
        # An API server that has just started refuses what the roles it has yet to load would
        # allow. So a refusal counts only if the server was ready both before and after it.
        await reviews.check_ready(self._client)
        verdicts = await _ask_each(unknown, lambda right: reviews.may(self._client, user, right))
        if not all(verdicts.values()):
            await reviews.check_ready(self._client)
        for right, is_allowed in verdicts.items():
            if is_allowed:
                refused.pop((user, right), None)
            else:
                refused[user, right] = now
        return {right for right, is_allowed in verdicts.items() if is_allowed}


async def _ask_each(
    questions: Iterable[Question], ask: Callable[[Question], Awaitable[Answer]]
) -> dict[Question, Answer]:
    waiting = list(questions)
    answers = {}

    async def ask_in_turn() -> None:
        while waiting:
            question = waiting.pop()
            answers[question] = await ask(question)

    try:
        await asyncio.gather(*(ask_in_turn() for _ in waiting[:_REQUESTS_AT_ONCE]))
    finally:
        waiting.clear()  # after a failure, the others have nothing more to ask
    return answers
