"""Cuts a log of any length down to a few megabytes that still hold its first failure.

A thousand victims print the same lines but for the numbers. So beside the log's start and end,
only the surroundings of each new kind of error are kept, and the launchers' reports.
"""

from collections import deque
from collections.abc import Iterable, Iterator

from reconciler.logs.parse.lines import TAIL_CHARACTERS, shows_progress

_HEAD = 256 * 2**10
_TAIL = 3 * 2**20
_MIDDLE = 3 * 2**20
_BEFORE_ERROR = 24 * 2**10
_AFTER_ERROR = 8 * 2**10
_AROUND_REPORT = 600
_ERRORS_IN_A_BLOCK = 8
_REPORTS_IN_A_BLOCK = 256
_MOST_SHAPES = 50_000
_PROGRESS_WITHIN_LINES = 20
_ERROR_WORDS = (b"rror", b"xception", b"ERROR", b"Killed", b"ignal ", b" fault", b"CANCEL", b"Xid")
_REPORT_WORDS = (b"exitcode", b"srun: error")


def shortened(blocks: Iterable[bytes]) -> bytes:
    """`blocks` are consecutive pieces of UTF-8, of about a megabyte each."""
    whole_lines = _in_whole_lines(blocks)
    held: deque[bytes] = deque()
    size = 0
    for block in whole_lines:
        held.append(block)
        size += len(block)
        if size > TAIL_CHARACTERS:
            break
    else:
        return b"".join(held)
    head = _lines_between(held[0], 0, _HEAD)
    held[0] = held[0][len(head) :]
    size -= len(head)
    middle = _Middle()
    while True:
        while size - len(held[0]) >= _TAIL:
            size -= len(held[0])
            middle.take(held.popleft())
        if (following := next(whole_lines, None)) is None:
            return b"".join((head, *middle.pieces, *held))
        held.append(following)
        size += len(following)


def _in_whole_lines(blocks: Iterable[bytes]) -> Iterator[bytes]:
    rest = b""
    for block in blocks:
        end = (block.rfind(b"\n") + 1) or (block.rfind(b"\r") + 1) or len(block)
        yield rest + block[:end]
        rest = block[end:]
    yield rest


class _Middle:
    def __init__(self) -> None:
        self.pieces: deque[bytes] = deque()
        self._size = 0
        self._seen: set[int] = set()
        self._previous = b""
        self._owed = False  # The last piece ended with its block, in the middle of an error.
        self._before_progress = 0  # This many of the pieces may have been survived.

    def take(self, block: bytes) -> None:
        shapes = block.translate(None, b"0123456789").split(b"\n")
        distinct = list(dict.fromkeys(shapes))
        errors = self._new_errors(block, shapes, distinct)
        spans = [(0, _AFTER_ERROR)] if self._owed else []
        spans += [(at - _BEFORE_ERROR, at + _AFTER_ERROR) for at in errors]
        if _reports(b"\n".join(distinct)):
            spans += [(at - _AROUND_REPORT, at + _AROUND_REPORT) for at in _reports(block)]
        if spans and min(spans)[0] < 0 and not self._owed:
            self._keep(_lines_between(self._previous, len(self._previous) + min(spans)[0], None))
        done = 0
        for start, end in _merged(spans):
            self._keep(_lines_between(block, start, end))
            done = end
        self._owed = done > len(block)
        self._previous = block
        unkept = _lines_between(block, max(done, len(block) - _AFTER_ERROR), None)
        last = unkept.split(b"\n")[-_PROGRESS_WITHIN_LINES:]
        progress = [line for line in last if shows_progress(line.decode(errors="replace"))]
        if len(progress) > 1:
            # The run went on, so an error that comes again is new again.
            self._seen.clear()
            self._before_progress = len(self.pieces)
            self._keep(b"\n".join(progress[-2:]) + b"\n")

    def _new_errors(self, block: bytes, shapes: list[bytes], distinct: list[bytes]) -> list[int]:
        new = [shape for shape in distinct if hash(shape) not in self._seen]
        if len(self._seen) < _MOST_SHAPES:
            self._seen.update(map(hash, new))
        text = b"\n".join(new)
        found = sorted(
            at for word in _ERROR_WORDS for at in _places(text, word, _ERRORS_IN_A_BLOCK)
        )
        numbers = {shapes.index(new[text.count(b"\n", 0, at)]) for at in found[:_ERRORS_IN_A_BLOCK]}
        return [len(block) - len(block.split(b"\n", number)[-1]) for number in numbers]

    def _keep(self, piece: bytes) -> None:
        """When there is no room, what was survived goes first, and then the latest."""
        while self._size + len(piece) > _MIDDLE and self._before_progress:
            self._size -= len(self.pieces.popleft())
            self._before_progress -= 1
        if self._size + len(piece) <= _MIDDLE:
            self.pieces.append(piece)
            self._size += len(piece)


def _reports(block: bytes) -> list[int]:
    return [at for word in _REPORT_WORDS for at in _places(block, word, _REPORTS_IN_A_BLOCK)]


def _places(text: bytes, word: bytes, most: int) -> Iterator[int]:
    at = -1
    for _ in range(most):
        if (at := text.find(word, at + 1)) < 0:
            return
        yield at


def _merged(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1] + _AROUND_REPORT:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged


def _lines_between(block: bytes, start: int, end: int | None) -> bytes:
    """Only whole lines are kept, since a secret that is cut can't be recognised."""
    first = block.find(b"\n", start - 1) + 1 if start > 0 else 0
    if start > 0 and not first:
        return b""
    return block[first : block.rfind(b"\n", first, end) + 1]
