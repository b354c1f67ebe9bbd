"""What a diagnosis of a pod gives, and whose fault the kubelet's words point to."""

import re
from datetime import datetime

from reconciler.model.rows import Value
from reconciler.util.text import NAME_LIMIT, storable

USER = "USER"
SYSTEM = "SYSTEM"

# The kubelet itself keeps this much of a termination message.
_KUBELET_BYTES = 4096
_GPU_HOOK = r"nvidia-container-(cli|runtime|toolkit)|nvidia-ctk|nvml error|unresolvable CDI devices"
# The runtime uses these words when the node or the registry is at fault, and not the pod's spec.
# A bare 429 is not among them, as it could be part of a tag, a port or a digest.
_NOT_THE_USERS = re.compile(
    r"too ?many ?requests|(?:status|code|HTTP)\W{1,3}429\b|no space left on device"
    rf"|failed to reserve (container|sandbox) name|name is reserved|{_GPU_HOOK}",
    re.IGNORECASE,
)


class PodProblem(Value, frozen=True, kw_only=True):
    reason: str
    message: str
    error_kind: str = USER
    container: str | None = None
    exit_code: int | None = None
    at: datetime | None = None
    # A back-off only says that an earlier attempt failed. That attempt said why.
    vague: bool = False
    # A finer word than `reason`, where there is one.
    cause: str | None = None
    # When the container that has exited was started.
    started_at: datetime | None = None


def whose(runtime_words: str) -> str:
    return SYSTEM if _NOT_THE_USERS.search(runtime_words) else USER


def names_gpu_hook(runtime_words: str) -> bool:
    return re.search(_GPU_HOOK, runtime_words, re.IGNORECASE) is not None


def quote(ours: str, theirs: str) -> str:
    """Add a component's words to ours. Long words lose their middle, as errors come at the end."""
    words = theirs.strip().encode(errors="ignore")
    if len(words) > _KUBELET_BYTES:
        words = words[: _KUBELET_BYTES // 4] + b" ... " + words[-_KUBELET_BYTES * 3 // 4 :]
    text = storable(words.decode(errors="ignore"))
    return storable(ours, NAME_LIMIT) + (f": {text}" if text else "")
