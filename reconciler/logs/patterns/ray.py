"""Ray's own words around a worker's error."""

from reconciler.logs.patterns.signature import Marks, Signature

RAY = (
    Signature(
        "Unknown",
        Marks.NOTHING,
        r"""
        training failed due to worker errors
        """,
    ),
)
