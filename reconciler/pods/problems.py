"""What a diagnosis of a pod gives, and whose fault the kubelet's words point to."""

import re
from datetime import datetime

from reconciler.model.causes import SYSTEM, USER
from reconciler.model.rows import Value
from reconciler.util.text import NAME_LIMIT, storable

# The kubelet itself keeps this much of a termination message.
_KUBELET_BYTES = 4096
_GPU_HOOK = r"nvidia-container-(cli|runtime|toolkit)|nvidia-ctk|nvml error|unresolvable CDI devices"
# The runtime uses these words when the node or the registry is at fault, and not the pod's spec.
# A bare 429 or 503 is not among them, as it could be part of a tag, a port or a digest.
_NOT_THE_USERS = re.compile(
    r"(?:(?:status|code|HTTP)\W{1,3}|://\S{1,500}: )(?:408|429|5\d\d)\b"
    r"|too ?many ?requests|rate limit|quota exceeded|code = (?:Unavailable|ResourceExhausted)"
    r"|service unavailable|bad gateway|gateway time-?out|internal server error"
    r"|i/o timeout|handshake timeout|timeout exceeded|timeout awaiting|timed out"
    r"|deadline ?exceeded|connection reset by peer|unexpected EOF|pull QPS exceeded"
    r"|no space left on device|input/output error"
    rf"|failed to reserve (container|sandbox) name|name is reserved|{_GPU_HOOK}",
    re.IGNORECASE,
)
# A registry uses these words when the image's name or the pod's credentials are wrong.
_WRONG_IMAGE = re.compile(
    r"not ?found|manifest.unknown|name.unknown|does not exist|unauthorized|forbidden|denied"
    r"|authori[sz]ation failed|no basic auth|no match(?:ing manifest)? for|pull policy of Never",
    re.IGNORECASE,
)


class PodProblem(Value, frozen=True, kw_only=True):
    reason: str
    message: str
    error_kind: str | None = USER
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


def whose_pull(runtime_words: str) -> str | None:
    """A host that is unknown or refuses may be a misspelling or an outage, so it gives None."""
    if whose(runtime_words) == SYSTEM:
        return SYSTEM
    return USER if _WRONG_IMAGE.search(runtime_words) else None


def names_gpu_hook(runtime_words: str) -> bool:
    return re.search(_GPU_HOOK, runtime_words, re.IGNORECASE) is not None


def quote(ours: str, theirs: str) -> str:
    """Add a component's words to ours."""
    text = shortened(theirs)
    return storable(ours, NAME_LIMIT) + (f": {text}" if text else "")


def shortened(theirs: str) -> str:
    """Long words lose their middle, as errors come at the end."""
    words = theirs.strip().encode(errors="ignore")
    if len(words) > _KUBELET_BYTES:
        words = words[: _KUBELET_BYTES // 4] + b" ... " + words[-_KUBELET_BYTES * 3 // 4 :]
    return storable(words.decode(errors="ignore"))
