"""What one request may see. Every route reads the database through its `Caller`."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

from aiohttp import web

from reconciler.kinds import KINDS
from reconciler.kube.reviews import Right, User
from reconciler.model.kinds import Kind, ViewRow
from reconciler.reading import places, queries
from reconciler.reading.listing import Search
from reconciler.reading.places import Place
from reconciler.reading.pool import Pool
from reconciler.reading.queries import Filter
from reconciler.util.text import printable
from reconciler.util.times import format_duration
from reconciler.web.problems import RefusalError
from reconciler.web.rights import Rights

KIND_OF = {kind.title: kind for kind in KINDS}

# These are the two ways in which runs/kueue/rules.py names a preemptor.
_PREEMPTOR = re.compile(
    r"preempted by (?:a workload of ClusterQueue [\w.-]+|(?P<kind>[A-Z]\w*) [\w.-]+)"
)


@dataclass(frozen=True)
class Caller:
    """With no `user`, the caller sees all that the database role does."""

    pool: Pool
    # None means every cluster. A user has only the one that vouched for them.
    cluster: str | None
    user: User | None = None
    rights: Rights | None = None

    async def places(
        self, kinds: Sequence[Kind[Any]] = KINDS, namespace: str | None = None
    ) -> set[Place] | None:
        """Return the places that the caller may list, or None if there is no restriction."""
        if self.user is None:
            return None
        if namespace is not None:
            return await self._named_places(kinds, namespace)
        everywhere = await self._listable_everywhere({kind.title for kind in kinds})
        if len(everywhere) == len(kinds):
            return None
        async with self.pool.connection() as connection:
            in_use = await places.in_use(connection, self.cluster or "", kinds)
        return await self._listable(in_use, everywhere)

    async def narrow(self, search: Search) -> Search:
        wanted = self.in_cluster(search.wanted)
        allowed = await self.places(wanted.kinds, wanted.namespace)
        return replace(search, wanted=wanted, places=allowed)

    def in_cluster(self, wanted: Filter) -> Filter:
        if self.cluster and wanted.cluster not in (None, self.cluster):
            raise RefusalError(403, f"This server shows only the cluster {self.cluster}.")
        return replace(wanted, cluster=self.cluster or wanted.cluster)

    async def story(self, wanted: Filter, uid: str | None) -> tuple[ViewRow, list[ViewRow]]:
        """Return what `describe` gives, and the other objects that have had the name."""
        wanted, namespace = self.in_cluster(wanted), wanted.namespace or ""
        allowed = await self.places(wanted.kinds, namespace)
        excerpts = wanted.kinds[0].is_run and await self.may_read_logs(namespace)
        async with self.pool.connection() as connection:
            rows = await queries.namesakes(connection, wanted)
            if allowed is not None:
                rows = [r for r in rows if (namespace, r.get("kind", wanted.title)) in allowed]
            chosen = next((row for row in rows if uid in (None, row["uid"])), None)
            if chosen is None:
                where = f" in namespace {namespace}" if namespace else ""
                where += f" with UID {uid}" if uid else ""
                name = wanted.names[0]
                raise RefusalError(404, f"No {wanted.title} named {name} is recorded{where}.")
            item = await queries.history(connection, chosen, excerpts=excerpts)
        await self.hide_preemptors([item, *item["transitions"]])
        return item, [row for row in rows if row is not chosen]

    async def may_read_logs(self, namespace: str) -> bool:
        if self.user is None:
            return True
        return bool(await self._held([Right("get", "", "pods", namespace, "log")], fresh=True))

    async def hide_preemptors(self, rows: Sequence[ViewRow]) -> None:
        """A preemptor may be another tenant's. Its UID, its name and its queue are then removed."""
        if self.user is None:
            return
        found: dict[str, Place] = {}
        if uids := {uid for row in rows if (uid := row.get("preempted_by"))}:
            async with self.pool.connection() as connection:
                found = await places.of_runs(connection, self.cluster or "", uids)
        told = [(row, match) for row in rows if (match := _PREEMPTOR.search(row["message"]))]
        named = {(row["namespace"], match["kind"]) for row, match in told}
        allowed = await self._listable([p for p in (*found.values(), *named) if p[1] in KIND_OF])
        for row, match in told:
            if (row["namespace"], match["kind"]) not in allowed:
                row["message"] = row["message"].replace(match[0], "preempted by another workload")
        for row in rows:
            if row.get("preempted_by") and found.get(row["preempted_by"]) not in allowed:
                row["preempted_by"] = None

    async def warnings(self) -> list[str]:
        """Say which of the caller's rows may be stale. A scope names tenants, so none is told."""
        async with self.pool.connection() as connection:
            if not await places.has_writer(connection, self.cluster):
                where = f" for the cluster {printable(self.cluster)}" if self.cluster else ""
                return [f"No controller has written to this database{where} yet."]
            writers = await queries.stale_writers(connection, Filter(KINDS, self.cluster))
        allowed = await self._listable([p for each in writers for p in places.of_writer(each)])
        silent: dict[str, dict[str, timedelta]] = {}
        for writer in sorted(writers, key=lambda writer: writer["silence"]):
            if not (own := places.of_writer(writer)) or allowed.intersection(own):
                silent.setdefault(writer["cluster"], {})[writer["kind"]] = writer["silence"]
        return [
            f"The controller of the cluster {printable(cluster)} has been silent for "
            f"{format_duration(max(kinds.values()))}, so what is shown of "
            f"{', '.join(f'{kind}s' for kind in sorted(kinds))} may be out of date."
            for cluster, kinds in sorted(silent.items())
        ]

    async def _named_places(self, kinds: Sequence[Kind[Any]], namespace: str) -> set[Place]:
        """The database isn't asked, so a refusal doesn't tell whether anything is there."""
        asked = {_to_list((namespace, kind.title)): (namespace, kind.title) for kind in kinds}
        if allowed := {asked[right] for right in await self._held(asked, fresh=True)}:
            return allowed
        what = "workloads" if kinds[1:] else kinds[0].resource.name
        where = f"in the namespace {namespace}" if namespace else "in this cluster"
        raise RefusalError(403, f"You may not list {what} {where}. An administrator can grant it.")

    async def _listable(
        self, candidates: Collection[Place], everywhere: set[str] | None = None
    ) -> set[Place]:
        """`everywhere` is the answer of `_listable_everywhere`, if that has been asked."""
        if self.user is None:
            return set(candidates)
        if everywhere is None:
            everywhere = await self._listable_everywhere({kind for _, kind in candidates})
        held = await self._held(
            [_to_list(each) for each in candidates if each[1] not in everywhere]
        )
        return {each for each in candidates if each[1] in everywhere or _to_list(each) in held}

    async def _listable_everywhere(self, titles: set[str]) -> set[str]:
        """One review settles a kind for whoever may list it in all namespaces."""
        held = await self._held([_to_list(("", title)) for title in titles])
        return {title for title in titles if _to_list(("", title)) in held}

    async def _held(self, rights: Collection[Right], *, fresh: bool = False) -> set[Right]:
        assert self.user and self.rights
        return await self.rights.held(self.user, rights, fresh=fresh)


def _to_list(place: Place) -> Right:
    resource = KIND_OF[place[1]].resource
    return Right("list", resource.group, resource.plural, place[0])


def caller_of(request: web.Request) -> Caller:
    return request[CALLER]


CALLER = web.RequestKey("caller", Caller)
