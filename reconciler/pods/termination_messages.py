"""What of a container's termination message may go into a row."""

from functools import lru_cache

from reconciler.logs.ending import read_ending
from reconciler.logs.model import RankLog
from reconciler.logs.secrets import mask

# A longer message is a log's tail, as `terminationMessagePolicy: FallbackToLogsOnError` makes it.
_OWN_LINES = 3
_LAST_LINES = 3


@lru_cache(maxsize=64)
def gist_of(message: str) -> str:
    """Return the message with its secrets masked or, of a log's tail, only the error."""
    lines = message.strip().splitlines()
    if len(lines) <= _OWN_LINES:
        return mask(message)
    ending = read_ending(RankLog("", message))
    return ending.summary or "\n".join(mask(message).strip().splitlines()[-_LAST_LINES:])
