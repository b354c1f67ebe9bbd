"""Times what an installer reports, and turns it into rows."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from msgspec.structs import replace

from reconciler.kinds.extension.model import DEGRADED, FAILED, GONE, Details, Install
from reconciler.model.kinds import IsVisible, Judgement
from reconciler.model.objects import LabelledObject, Metadata, Object
from reconciler.model.rows import DELETED, UNWATCHED, VANISHED, Row
from reconciler.settings import Settings
from reconciler.util.text import NAME_LIMIT, storable
from reconciler.util.times import soonest

_ENDINGS = {
    DELETED: "it was deleted",
    VANISHED: "it was deleted while nobody watched",
    UNWATCHED: "it is no longer watched",
}


@dataclass(slots=True)
class _Evidence:
    metadata: Metadata
    install: Install
    # When the reading's episode began.
    since: datetime


class InstallTracker:
    def __init__(
        self, read: Callable[[Any], Install], settings: Settings, is_visible: IsVisible
    ) -> None:
        self._read = read
        self._settings = settings
        self._evidence: dict[str, _Evidence] = {}

    def admits(self, subject: LabelledObject) -> bool:
        return True

    def observe(self, watch: str, item: Object, gone: bool, now: datetime) -> Iterable[str]:
        assert isinstance(item, LabelledObject)
        meta, install = item.metadata, self._read(item)
        if (before := self._evidence.get(meta.uid)) is None:
            since = min(now, install.reading.dated or now)
        else:
            since = (
                before.since if before.install.reading.episode == install.reading.episode else now
            )
        self._evidence[meta.uid] = _Evidence(meta, install, since)
        return (meta.uid,)

    def early_versions(self, uid: str) -> Mapping[str, int]:
        return {}

    def restore(self, row: Row[Details], now: datetime) -> None:
        evidence = self._evidence[row.uid]
        if row.details.episode == evidence.install.reading.episode:
            evidence.since = row.details.episode_since or evidence.since

    def judge(self, uid: str, previous: Row[Details] | None, now: datetime) -> Judgement[Details]:
        evidence = self._evidence[uid]
        meta, install, since = evidence.metadata, evidence.install, evidence.since
        reading = install.reading
        stuck_at = since if reading.given_up else since + self._settings.stuck_after
        counts_from = stuck_at if reading.delay is None else min(stuck_at, since + reading.delay)
        verdict = reading.meanwhile if reading.meanwhile and now < counts_from else reading.verdict
        cause = verdict.cause and storable(verdict.cause, NAME_LIMIT)
        last_failure = (
            (previous.last_failure_reason, previous.last_failure_at) if previous else None
        )
        if verdict.phase in (FAILED, DEGRADED):
            last_failure = cause, since
        creator = meta.annotation_or_label(self._settings.user_key)
        row = Row(
            uid=meta.uid,
            namespace="",
            name=meta.name,
            labels=meta.labels,
            created_by=creator and storable(creator, NAME_LIMIT),
            image=storable(install.image, NAME_LIMIT) or None,
            gpus=0,
            phase=verdict.phase,
            reason=storable(verdict.reason, NAME_LIMIT),
            message=storable(verdict.message),
            cause=cause,
            stuck=bool(cause) and now >= stuck_at,
            last_failure_reason=last_failure[0] if last_failure else None,
            last_failure_at=last_failure[1] if last_failure else None,
            created_at=meta.creation_timestamp or (previous.created_at if previous else now),
            details=replace(
                _storable(install.details),
                cause_since=since if cause else None,
                episode=reading.episode,
                episode_since=since if reading.episode else None,
            ),
        )
        recheck_at = soonest(now, counts_from, stuck_at) if reading.episode else None
        return Judgement(row, since, recheck_at)

    def close(self, row: Row[Details], reason: str, at: datetime) -> Row[Details]:
        return replace(
            row,
            phase=GONE,
            reason=reason,
            message=_ENDINGS[reason],
            final=reason != UNWATCHED,
            cause=None,
            stuck=False,
            deleted_at=at,
            details=replace(row.details, cause_since=None, episode="", episode_since=None),
        )

    def forget(self, uid: str) -> None:
        del self._evidence[uid]

    def expire(self, now: datetime) -> None:
        """There is no evidence but the objects themselves."""

    def tally(self, row: Row[Details]) -> tuple[Hashable, ...]:
        return row.namespace, row.phase, row.cause if row.stuck else None


def _storable(details: Details) -> Details:
    values = ((name, getattr(details, name)) for name in details.__struct_fields__)
    texts = {name: storable(text, NAME_LIMIT) for name, text in values if isinstance(text, str)}
    return replace(details, **texts)
