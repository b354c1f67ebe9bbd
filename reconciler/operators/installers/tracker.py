"""Watches the installers' objects, and remembers what those objects can't tell us."""

import asyncio
import dataclasses
import math
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from reconciler.operators.cache import Cache
from reconciler.operators.catalogs.model import Bundle
from reconciler.operators.installers import ready, remedies
from reconciler.operators.installers.apis import INSTALLERS, Installer
from reconciler.operators.installers.state import (
    InstallRecord,
    InstallState,
    assess,
    is_ours,
    read_request,
)
from reconciler.operators.model import Operator
from reconciler.runtime.controller import Context


class InstallTracker:
    def __init__(
        self, context: Context, changed: Callable[[str], None], served_changed: Callable[[], None]
    ) -> None:
        self.caches = {
            installer: Cache(context, installer.resource, changed, served_changed)
            for installer in INSTALLERS
            if context.settings.installer in ("auto", installer.flag)
        }
        self._account = context.settings.install_service_account
        self._clock = asyncio.get_running_loop().time
        # We keep each record by Operator UID, to restore an owned object that is edited or deleted.
        self._records: dict[str, InstallRecord] = {}
        # By Operator UID, this holds the generation that is in a tentative state, and since when.
        # OLM's own times don't tell, as Progressing stays True when only its reason changes.
        self._tentative: dict[str, tuple[int, float]] = {}

    def remember(self, operator: Operator, record: InstallRecord) -> None:
        self._records[operator.metadata.uid] = record

    def forget(self, operator: Operator) -> None:
        self._records.pop(operator.metadata.uid, None)
        self._tentative.pop(operator.metadata.uid, None)

    def installer_for(self, operator: Operator) -> Installer | None:
        """Return the installer that the Operator already uses, or else the newest one served."""
        name = operator.metadata.name
        served = {each: cache for each, cache in self.caches.items() if cache.served}
        if len(served) <= 1:
            return next(iter(served), None)
        had = self._remembered(operator).request
        present = []
        for installer, cache in served.items():
            owned = cache.items.get(name)
            if owned and is_ours(operator, owned):
                had = read_request(owned) or had
                present.append(installer)
        unreadable = [each for each, cache in served.items() if cache.informer.unreadable(name)]
        recorded = [each for each in served if had and each.resource.api_version == had.api_version]
        return [*recorded, *present, *unreadable, *served][0]

    def state_of(
        self, operator: Operator, installer: Installer | None, known: Sequence[Bundle]
    ) -> InstallState:
        name = operator.metadata.name
        remembered = self._remembered(operator)
        if installer is None:
            kinds = " or ".join(dict.fromkeys(each.resource.kind for each in self.caches))
            problem = f"nothing can install it: the cluster serves no {kinds}; install OLM"
            return InstallState(None, None, remembered, ready.failed(problem))
        cache = self.caches[installer]
        state = assess(operator, installer, cache.items.get(name), remembered, known)
        if unreadable := cache.informer.unreadable(name):
            problem = f"can't read {installer.resource.kind} {name}: {unreadable.problem}"
            return InstallState(installer, None, state.record, ready.unknown(problem))
        if state.owned and (request := state.record.request):
            # A deleted object is restored from this record, unless the spec changes first.
            request = replace(request, generation=operator.metadata.generation)
            self.remember(operator, InstallRecord(request, state.record.installed))
        if waited := self._waited(operator, state):
            state = dataclasses.replace(state, waited=waited)
        progress = state.progress
        others = cache.items.values()
        if state.owned and not state.blocker and progress and progress.status == "False":
            remedy = remedies.for_failure(state.owned, self._account, others)
            return dataclasses.replace(state, remedy=remedy)
        return state

    def _remembered(self, operator: Operator) -> InstallRecord:
        return self._records.get(operator.metadata.uid, InstallRecord())

    def _waited(self, operator: Operator, state: InstallState) -> float:
        """Return for how many seconds the installer's report has been tentative."""
        uid = operator.metadata.uid
        now = self._clock()
        generation, since = self._tentative.pop(uid, (None, now))
        if not (state.owned and state.tentative):
            return 0
        if generation != state.owned.metadata.generation:
            since = now
        # What was reported before a restart has lasted long enough already.
        said = operator.current("Ready")
        if said and said.reason == state.tentative.lasting.reason:
            since = -math.inf
        self._tentative[uid] = state.owned.metadata.generation, since
        return now - since
