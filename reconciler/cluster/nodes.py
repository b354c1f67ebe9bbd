"""Which nodes have stopped working, which GPUs they have, and which of our pods are on them."""

from datetime import datetime
from sys import intern

import msgspec

from reconciler.model.kinds import Watch
from reconciler.model.objects import Condition, Identity, Object, Resource, Slim, find
from reconciler.pods.model import text_field


class _NodeLabels(Slim):
    nvidia: str = text_field("nvidia.com/gpu.product")
    amd: str = text_field("amd.com/gpu.product-name")
    gke: str = text_field("cloud.google.com/gke-accelerator")


class _NodeMetadata(Identity):
    labels: _NodeLabels | None = None


class _NodeStatus(Slim):
    conditions: tuple[Condition, ...] = ()

    def __post_init__(self) -> None:
        """A healthy node keeps no condition, since thousands of nodes are cached."""
        ready = find(self.conditions, "Ready")
        self.conditions = (ready,) if ready and ready.status != "True" else ()


class Node(Object):
    metadata: _NodeMetadata
    status: _NodeStatus = msgspec.field(default_factory=_NodeStatus)
    # This is worked out from the labels, which are then let go.
    product: str = text_field("/product")

    def __post_init__(self) -> None:
        if labels := self.metadata.labels:
            self.product = intern(labels.nvidia or labels.amd or labels.gke)
            self.metadata.labels = None
        super().__post_init__()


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

        self.products: dict[str, str] = {}

    def fault_of(self, node: str) -> Condition | None:
        return self._down.get(node)

    def note_node(self, node: Node, gone: bool, now: datetime) -> tuple[str, ...]:
        """Return the UIDs of the node's pods if its health or its product is news, else none."""
        name = node.metadata.name
        fault = None if gone else next(iter(node.status.conditions), None)
        is_news = (fault is None) != (name not in self._down)
        if is_news and fault:
            at = fault.last_transition_time or now
            self._down[name] = msgspec.structs.replace(fault, last_transition_time=at)
        elif is_news:
            del self._down[name]
        if gone:
            self.products.pop(name, None)
        elif node.product and node.product != self.products.get(name):
            self.products[name] = node.product
            is_news = True
        return tuple(self._pods.get(name, ())) if is_news else ()

    def note_pod(self, node: str, uid: str, gone: bool) -> None:
        if node and not gone:
            self._pods.setdefault(node, {})[uid] = None
        elif uid in self._pods.get(node, ()):
            del self._pods[node][uid]
            if not self._pods[node]:
                del self._pods[node]
