"""Posts Kubernetes Events."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.model.objects import Resource
from reconciler.model.rows import Row
from reconciler.util.log_marks import without_log
from reconciler.util.text import storable
from reconciler.util.times import format_time

# What events.k8s.io allows a note.
_MESSAGE_BYTES = 1024


@dataclass(frozen=True)
class NewEvent:
    """An Event to post. Its `occasion` gives its name, so posting it twice posts it once."""

    api_version: str
    kind: str
    namespace: str
    name: str
    uid: str
    occasion: str
    warning: bool
    reason: str
    message: str
    at: datetime
    # These become its annotations, for programs that would otherwise have to read the message.
    facts: tuple[tuple[str, str], ...] = ()


def warning_on(
    resource: Resource[Any],
    row: Row[Any],
    occasion: str,
    reason: str,
    message: str,
    at: datetime,
    facts: Mapping[str, str] | None = None,
) -> NewEvent:
    return NewEvent(
        api_version=resource.api_version,
        kind=resource.kind,
        namespace=row.namespace,
        name=row.name,
        uid=row.uid,
        occasion=occasion,
        warning=True,
        reason=reason,
        message=message,
        at=at,
        facts=tuple(facts.items()) if facts else (),
    )


async def post(client: Client, event: NewEvent) -> None:
    digest = hashlib.sha256(f"{event.uid}/{event.occasion}".encode()).hexdigest()[:16]
    namespace = event.namespace or "default"  # where those of cluster-scoped objects go
    body = {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {
            "name": f"{event.name[:200].rstrip('.-')}.{digest}",
            "namespace": namespace,
            "annotations": dict(event.facts),
        },
        "involvedObject": {
            "apiVersion": event.api_version,
            "kind": event.kind,
            "namespace": event.namespace,
            "name": event.name,
            "uid": event.uid,
        },
        "type": "Warning" if event.warning else "Normal",
        "reason": event.reason,
        # Far more people may read Events than logs.
        "message": storable(without_log(event.message), _MESSAGE_BYTES),
        "source": {"component": "reconciler"},
        "reportingComponent": "reconciler",
        "firstTimestamp": format_time(event.at),
        "lastTimestamp": format_time(event.at),
        "count": 1,
    }
    try:
        await client.request("POST", f"/api/v1/namespaces/{namespace}/events", body)
    except ApiError as error:
        if error.code != 409:
            raise
