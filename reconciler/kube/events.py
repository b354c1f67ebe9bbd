"""Kubernetes Events: those we read, and those we post."""

import hashlib
from dataclasses import dataclass
from datetime import datetime

from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.text import storable
from reconciler.times import format_time

# What events.k8s.io allows a note.
_MESSAGE_BYTES = 1024


@dataclass(frozen=True)
class Notice:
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


async def post(client: Client, notice: Notice) -> None:
    digest = hashlib.sha256(f"{notice.uid}/{notice.occasion}".encode()).hexdigest()[:16]
    namespace = notice.namespace or "default"  # where those of cluster-scoped objects go
    body = {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": f"{notice.name[:200].rstrip('.-')}.{digest}", "namespace": namespace},
        "involvedObject": {
            "apiVersion": notice.api_version,
            "kind": notice.kind,
            "namespace": notice.namespace,
            "name": notice.name,
            "uid": notice.uid,
        },
        "type": "Warning" if notice.warning else "Normal",
        "reason": notice.reason,
        "message": storable(notice.message, _MESSAGE_BYTES),
        "source": {"component": "reconciler"},
        "reportingComponent": "reconciler",
        "firstTimestamp": format_time(notice.at),
        "lastTimestamp": format_time(notice.at),
        "count": 1,
    }
    try:
        await client.request("POST", f"/api/v1/namespaces/{namespace}/events", body)
    except ApiError as error:
        if error.code != 409:
            raise
