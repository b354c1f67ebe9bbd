"""The words that the terminal and the web pages share."""

import shlex
from collections.abc import Sequence
from typing import Any

from reconciler.model.kinds import Kind, Presentation, ViewRow


def kinds_named(kinds: Sequence[Kind[Any]], name: str) -> tuple[Kind[Any], ...]:
    """Read `notebook` or `notebooks.kubeflow.org`, as kubectl does, or `runs`."""
    word = name.lower().partition(".")[0]
    words = {word, word.removesuffix("s")}
    if "run" in words:
        return tuple(kind for kind in kinds if kind.is_run)
    return tuple(kind for kind in kinds if words & {kind.name, *kind.aliases})


def kubectl_line(presentation: Presentation[Any], item: ViewRow) -> str | None:
    """Return the command that helps most with an object, quoted for a shell."""
    if item["deleted_at"] or not (arguments := presentation.next_command(item)):
        return None
    if isinstance(arguments, str):  # It is a whole pipeline, and is quoted already.
        return arguments
    verb, *rest = arguments
    where = ["-n", item["namespace"]] if item["namespace"] and rest[0] != "node" else []
    return shlex.join(["kubectl", verb, *where, *rest])
