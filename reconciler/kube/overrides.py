"""What a command lays over the kubeconfig. The entries' keys are the kubeconfig's own."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Overrides:
    # These choose other entries than the context names.
    cluster_name: str | None = None
    user_name: str | None = None
    # These replace parts of the chosen cluster and user.
    cluster: Mapping[str, Any] = field(default_factory=dict)
    user: Mapping[str, Any] = field(default_factory=dict, repr=False)
    # This replaces the deadline of every request.
    request_seconds: float | None = None
    # A person waits for the command, and may take long to log in.
    is_attended: bool = False


NO_OVERRIDES = Overrides()
