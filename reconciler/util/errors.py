"""The failures that a person can put right."""


class ReconcilerError(Exception):
    """An error whose text names the cause and the remedy, so it is shown without a traceback."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        """Pass the remedy by itself if a log line will show it as a field of its own."""
        super().__init__(f"{cause}; {remedy}" if remedy else cause)
        self.cause = cause
        self.remedy = remedy


def describe(error: BaseException) -> str:
    """Return an error on one line. Timeouts have no text of their own."""
    if isinstance(error, TimeoutError) and not str(error):
        return "no answer in time"
    return " ".join(str(error).split()) or type(error).__name__
