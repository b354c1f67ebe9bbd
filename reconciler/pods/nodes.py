"""Which nodes have stopped working, and which of our pods are on them."""

from datetime import datetime

import msgspec

from reconciler.model.kinds import Watch
from reconciler.model.objects import Condition, Object, Resource, Slim, find


class _NodeStatus(Slim):
    conditions: tuple[Condition, ...] = ()

    def __post_init__(self) -> None:
        """A healthy node keeps no condition, since thousands of nodes are cached."""
        ready = find(self.conditions, "Ready")
        self.conditions = (ready,) if ready and ready.status != "True" else ()


class Node(Object):
    status: _NodeStatus = msgspec.field(default_factory=_NodeStatus)


NODES = Watch(
    "nodes",
    Resource("v1", "Node", "nodes", Node),
    cluster_scoped=True,
    if_missing="that a node is lost, until its pods show it",
)


class Nodes:
    def __init__(self) -> None:
        # The Ready condition of each node that isn't ready.
        self._down: dict[str, Condition] = {}
        # The UIDs of each node's pods. A dict takes less memory than a set.
        self._pods: dict[str, dict[str, None]] = {}

    def fault_of(self, node: str) -> Condition | None:
        return self._down.get(node)

    def note_node(self, node: Node, gone: bool, now: datetime) -> tuple[str, ...]:
        """Return the UIDs of the node's pods if it has gone down or come back, else none."""
        name = node.metadata.name
        fault = None if gone else next(iter(node.status.conditions), None)
        if (fault is None) == (name not in self._down):
            return ()
        if fault:
            at = fault.last_transition_time or now
            self._down[name] = msgspec.structs.replace(fault, last_transition_time=at)
        else:
            del self._down[name]
        return tuple(self._pods.get(name, ()))

    def note_pod(self, node: str, uid: str, gone: bool) -> None:
        if node and not gone:
            self._pods.setdefault(node, {})[uid] = None
        elif uid in self._pods.get(node, ()):
            del self._pods[node][uid]
            if not self._pods[node]:
                del self._pods[node]
