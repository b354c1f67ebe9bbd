"""What the application gives each controller, and what it asks of one."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Protocol

from reconciler.kube.client import Client
from reconciler.kube.informer import Informer
from reconciler.runtime.leadership import Leadership
from reconciler.runtime.probes import Check
from reconciler.settings import Settings
from reconciler.telemetry.metrics import Metrics


@dataclass(frozen=True)
class Context:
    settings: Settings
    client: Client
    leadership: Leadership
    metrics: Metrics


class Part(Protocol):
    """A controller, or an output that does work of its own. Subclasses get the defaults."""

    async def run(self) -> None:
        """Work until cancelled."""

    async def drain(self) -> None:
        """Take no more work, and finish what has been taken. By default, a stop waits for none."""
        return

    def health(self) -> Iterable[Check]:
        """Check for the faults that only a restart would cure."""
        return ()

    def readiness(self) -> Iterable[Check]:
        """Check for whatever keeps this replica from giving true answers."""
        return ()


def informer_checks(controller: str, informers: Iterable[Informer[Any]]) -> Iterable[Check]:
    """The first informer is the controller's own kind; the others wait until that is served."""
    for position, informer in enumerate(informers):
        if informer.started or position == 0:
            resource = informer.resource
            version = resource.api_version.rpartition("/")[2]
            yield f"{controller}/{resource.plural}.{version}", informer.problem()
