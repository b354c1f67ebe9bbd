"""Says where in its program a stack is."""

import re
import sys
from pathlib import PurePosixPath

from reconciler.logs.excerpts import EXCERPT_LINES, one_line
from reconciler.logs.parse.stack_dumps import StackFrame
from reconciler.util.text import printable

# py-spy shortens a library's paths, so that only the package's name shows what it is.
_LIBRARY = re.compile(
    r"-packages/|/lib/python3|^<|^(?:torch|deepspeed|accelerate|lightning|pytorch_lightning"
    r"|transformers|datasets|numpy|requests|urllib3|jax|horovod|fsspec|botocore)/"
)
_COLLECTIVES = re.compile(
    r"torch/distributed/(?:distributed_c10d|_functional_coll)|deepspeed/comm/"
)
# A GPU works through its queue in order, so these wait for any collective that is in it.
_WAITS = {"_engine_run_backward": "backward", "backward": "backward", "synchronize": "synchronize"}
_EXCERPT_LINE_CHARACTERS = 160


def waits_in(frames: list[StackFrame]) -> str | None:
    """Return the collective or the like in which the stack waits for its peers, if it does."""
    inner = frames[: frames.index(own_frame(frames))] or frames[:1]
    for frame in reversed(inner):
        if _COLLECTIVES.search(frame.filename) and "wrapper" not in frame.name:
            return frame.name
    return _WAITS.get(frames[0].name) if "torch/" in frames[0].filename else None


def own_frame(frames: list[StackFrame]) -> StackFrame:
    """Return the innermost frame that is the program's own, and not a library's."""
    return next((frame for frame in frames if not _is_of_library(frame)), frames[0])


def _is_of_library(frame: StackFrame) -> bool:
    package = frame.filename.partition("/")[0].removesuffix(".py")
    return package in sys.stdlib_module_names or bool(_LIBRARY.search(frame.filename))


def describe(frame: StackFrame) -> str:
    return shown(f"`{frame.name}` ({PurePosixPath(frame.filename).name}:{frame.line})")


def as_excerpt(frames: list[StackFrame]) -> str:
    lines = (shown(f"{frame.name} ({frame.filename}:{frame.line})") for frame in frames)
    return "\n".join(line[:_EXCERPT_LINE_CHARACTERS] for line in list(lines)[:EXCERPT_LINES])


def shown(text: str) -> str:
    return printable(one_line(text))
