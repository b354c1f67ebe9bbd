"""How a call to the API server fails."""

from reconciler.model.objects import Slim


class _Details(Slim):
    retry_after_seconds: float = 0


class Status(Slim):
    """The body of a refusal, and the object of a watch's ERROR event."""

    code: int = 0
    message: str = ""
    details: _Details | None = None


class KubeError(Exception):
    """The call may succeed if it is tried again."""

    # The HTTP status, or 0 if none came.
    code = 0
    retry_after = 0.0


class UnreachableError(KubeError):
    """No usable answer came."""


class OverdueError(UnreachableError):
    """The answer didn't end by its deadline."""


class ApiError(KubeError):
    def __init__(self, status: Status, retry_after: float = 0) -> None:
        super().__init__(f"HTTP {status.code}: {status.message}")
        self.code = status.code
        self.message = status.message
        self.retry_after = retry_after or (status.details or _Details()).retry_after_seconds

    @property
    def version_is_lost(self) -> bool:
        """The version that we asked for was compacted away, or undone by an etcd restore."""
        return self.code == 410 or "Too large resource version" in self.message


def explain(error: KubeError, right: str) -> str:
    """Say what to do about an error. `right` is what the request needed."""
    if error.code == 403:
        return f"forbidden; grant {right}"
    if error.code == 401:
        return "the API server rejects our credentials; renew them, and they are read again"
    return str(error)
