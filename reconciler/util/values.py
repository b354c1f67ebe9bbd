"""What the readers of JSON and of YAML have in common."""

from typing import Any, NamedTuple

# CRD schemas, the deepest real documents, reach about 40.
MAX_DEPTH = 200
# Kubernetes allows a kind 63 characters.
LONGEST_KIND = 100


class ParsedValue(NamedTuple):
    value: Any
    line: int
    # If the value was split off a list, this is its position there, from 1.
    item: int = 0


class BadValueError(Exception):
    def __init__(self, problem: str, line: int | None = None) -> None:
        super().__init__(problem)
        self.line = line


def too_deep(line: int) -> BadValueError:
    return BadValueError(f"nested deeper than the limit of {MAX_DEPTH} levels", line)


def stands_alone(item: Any, holder: dict[str, Any] | None) -> bool:
    """Say whether an item can leave its array, or the part of its List that has been read so far.

    The API server gives only the List a kind, so an item that has none is given its own here.
    """
    if holder is None:
        return True
    kind = holder.get("kind") or ""
    if not isinstance(kind, str) or len(kind) > LONGEST_KIND:
        return False
    if kind.endswith("List") and isinstance(item, dict) and not item.get("kind"):
        item["kind"] = kind.removesuffix("List")
    return kind.endswith("List") or (not kind and isinstance(item, dict) and "kind" in item)
