"""Finds the run that each event is about, and hands the event to that run's evidence."""

from collections.abc import Hashable, Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any

from reconciler.model.kinds import IsVisible, Judgement
from reconciler.model.objects import Identity, LabelledObject, Object
from reconciler.model.rows import Row
from reconciler.pods import diagnosis
from reconciler.pods.model import Pod
from reconciler.runs import rows, rules
from reconciler.runs.details import Details
from reconciler.runs.evidence import Evidence
from reconciler.runs.jobs import MemberJob
from reconciler.runs.model import Placement, Run, RunAdapter
from reconciler.settings import Settings
from reconciler.util.times import LONG_AGO

_Place = tuple[str, str]  # a namespace, and a run's name or UID

# Evidence waits for its run for longer than a dead watch on runs can go unnoticed.
_UNCLAIMED_FOR = timedelta(minutes=5)


class RunTracker:
    def __init__(self, adapter: RunAdapter[Any], settings: Settings, is_visible: IsVisible) -> None:
        self._adapter = adapter
        self._settings = settings
        self._is_visible = is_visible
        self._graces = dict.fromkeys(diagnosis.CREATE_ERRORS, settings.create_grace)
        self._graces[diagnosis.PULL] = settings.pull_grace
        self._evidence: dict[str, Evidence] = {}
        self._live: dict[_Place, Evidence] = {}
        # Pods and Jobs whose run we haven't seen wait here, by its UID or else by its name.
        self._unclaimed: dict[_Place, Evidence] = {}

    def admits(self, subject: LabelledObject) -> bool:
        return True

    def observe(self, watch: str, item: Object, gone: bool, now: datetime) -> Iterable[str]:
        evidence: Evidence | None
        if isinstance(item, Pod | MemberJob):
            evidence = self._observe_member(watch, item, gone, now)
        else:
            evidence = self._observe_run(self._adapter.describe(item), gone, now)
        if evidence is None or evidence.run is None:
            return ()
        evidence.note_progress(now)
        return (evidence.run.metadata.uid,)

    def early_versions(self, uid: str) -> Mapping[str, int]:
        return self._evidence[uid].versions

    def restore(self, row: Row[Details], now: datetime) -> None:
        self._evidence[row.uid].restore(row, now)

    def judge(self, uid: str, previous: Row[Details] | None, now: datetime) -> Judgement[Details]:
        evidence = self._evidence[uid]
        assert evidence.run is not None
        case = rules.Case(evidence.run, evidence, previous, now)
        verdict = rules.judge(case)
        row = rows.open_row(case, verdict, self._settings.user_key)
        return Judgement(row, verdict.began, verdict.recheck_at)

    def close(self, row: Row[Details], reason: str, at: datetime) -> Row[Details]:
        return rows.closed_row(row, reason, at)

    def forget(self, uid: str) -> None:
        evidence = self._evidence.pop(uid)
        if evidence.run and evidence.members:  # the run may only have left our selector
            self._unclaimed[evidence.run.metadata.namespace, uid] = evidence
            evidence.run = None

    def expire(self, now: datetime) -> None:
        for place, evidence in list(self._unclaimed.items()):
            if not evidence.members and now - evidence.heard_at > _UNCLAIMED_FOR:
                del self._unclaimed[place]

    def tally(self, row: Row[Details]) -> tuple[Hashable, ...]:
        used, limit = row.details.restarts_charged or 0, row.details.max_restarts or 0
        return row.namespace, row.phase, not row.final and used > 0 and limit - used <= 1

    def _observe_run(self, run: Run, gone: bool, now: datetime) -> Evidence:
        meta = run.metadata
        place = (meta.namespace, meta.name)
        evidence = self._evidence[meta.uid] = (
            self._evidence.get(meta.uid)
            or self._unclaimed.pop((meta.namespace, meta.uid), None)
            or self._adopt_by_name(meta)
            or Evidence(self._graces, self._is_visible, now)
        )
        evidence.note_run(run, now)
        evidence.gone = gone
        if not gone:
            self._live[place] = evidence
        elif self._live.get(place) is evidence:
            del self._live[place]
        return evidence

    def _observe_member(
        self, watch: str, item: Pod | MemberJob, gone: bool, now: datetime
    ) -> Evidence | None:
        place = self._adapter.locate(item.metadata)
        if not (place and (evidence := self._owner(item.metadata, place, now))):
            return None
        evidence.versions[watch] = max(evidence.versions.get(watch, 0), item.metadata.version)
        if isinstance(item, Pod):
            evidence.note_pod(item, place, gone, now)
        else:
            evidence.note_job(item, place, gone, now)
        return evidence

    def _adopt_by_name(self, meta: Identity) -> Evidence | None:
        """Members that are older than the run were left by an earlier run of the same name."""
        found = self._unclaimed.pop((meta.namespace, meta.name), None)
        born = meta.creation_timestamp or LONG_AGO
        return found if found and (found.oldest_member or born) >= born else None

    def _owner(self, meta: Identity, place: Placement, now: datetime) -> Evidence | None:
        uid, name = place.owner_uid, place.owner_name
        key = (meta.namespace, uid or name)
        evidence = self._evidence.get(uid) if uid else self._live.get(key)
        if evidence and evidence.run:
            owner = evidence.run.metadata
            born = owner.creation_timestamp or LONG_AGO
            leftover = not uid and (meta.creation_timestamp or born) < born
            return None if leftover or owner.namespace != meta.namespace else evidence
        if key not in self._unclaimed:
            if not name or (meta.deletion_timestamp and not uid):
                return None
            self._unclaimed[key] = Evidence(self._graces, self._is_visible, now)
        return self._unclaimed[key]
