"""Reads JSON values from pieces of text."""

import json
import re
from collections.abc import Generator, Iterator
from typing import Any

from reconciler.util.values import MAX_DEPTH, BadValueError, ParsedValue, stands_alone, too_deep

# Files joined with `cat` have marks in the middle; RFC 7464 and DOS add the control characters.
BETWEEN_VALUES = re.compile(r"[\s\ufeff\x1a\x1e]*")
# No number, keyword or escape is this long, so one that ends so near the end may be incomplete.
_TOKEN_CHARACTERS = 64
_decode = json.JSONDecoder().raw_decode


class CutOffError(BadValueError):
    """The text ends within a value."""


def json_values(chunks: Iterator[str], split: bool) -> Iterator[ParsedValue]:
    text = _Text(chunks)
    while first := text.peek():
        line = text.line
        if split and first == "[":
            value = yield from _items(text, None, line)
        elif split and first == "{":
            value = yield from _object(text, line)
        else:
            value = text.value()
        yield ParsedValue(value, line)


def _object(text: "_Text", line: int) -> Generator[ParsedValue, None, Any]:
    holder: dict[str, Any] = {}
    for _ in text.members("}"):
        if text.peek() != '"':
            raise text.error("Expecting property name enclosed in double quotes")
        key = text.value()
        text.expect(":")
        if key == "items" and text.peek() == "[":
            holder[key] = yield from _items(text, holder, line)
        else:
            holder[key] = text.value()
    return holder


def _items(
    text: "_Text", holder: dict[str, Any] | None, line: int
) -> Generator[ParsedValue, None, Any]:
    kept = []
    for number, _ in enumerate(text.members("]"), 1):
        item = text.value()
        if stands_alone(item, holder):
            yield ParsedValue(item, line, number)
        else:
            kept.append(item)
    return kept


class _Text:
    """The part of the text that has been read and not yet consumed."""

    def __init__(self, chunks: Iterator[str]) -> None:
        self.line = 1
        self._chunks = chunks
        self._text = ""
        self._at = 0

    def peek(self) -> str:
        """Skip white space, and return the next character if there is one."""
        while True:
            gap = BETWEEN_VALUES.match(self._text, self._at)
            assert gap
            self._move_to(gap.end())
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def expect(self, character: str) -> None:
        if self.peek() != character:
            raise self.error(f"Expecting {character!r} delimiter")
        self._at += 1

    def members(self, closer: str) -> Iterator[None]:
        """Step into an array or an object, and stop at each member for the caller to read it."""
        self._at += 1
        if self.peek() != closer:
            yield
            while self.peek() != closer:
                self.expect(",")
                yield
        self._at += 1

    def value(self) -> Any:
        self.peek()
        while True:
            near_end = len(self._text) - _TOKEN_CHARACTERS
            try:
                value, end = _decode(self._text, self._at)
            except json.JSONDecodeError as error:
                if (error.pos > near_end or "Unterminated" in error.msg) and self._read_more():
                    continue
                self._move_to(error.pos)
                raise self.error(error.msg) from None
            except RecursionError:
                raise too_deep(self.line) from None
            except ValueError:
                raise BadValueError("a number is too long", self.line) from None
            if end <= near_end or not self._read_more():
                break
        if end - self._at > 2 * MAX_DEPTH and _depth(value) > MAX_DEPTH:
            raise too_deep(self.line)
        self._move_to(end)
        return value

    def error(self, problem: str) -> BadValueError:
        if "Unterminated" in problem or not self._text[self._at :].strip():
            return CutOffError("the JSON is cut off", self.line)
        return BadValueError(f"not valid JSON ({problem})", self.line)

    def _move_to(self, position: int) -> None:
        self.line += self._text.count("\n", self._at, position)
        self._at = position

    def _read_more(self) -> bool:
        """Double what we have, so that a long value isn't parsed again for every chunk."""
        pieces = []
        wanted = len(self._text) - self._at
        for chunk in self._chunks:
            pieces.append(chunk)
            if (wanted := wanted - len(chunk)) < 0:
                break
        if pieces:
            self._text = "".join([self._text[self._at :], *pieces])
            self._at = 0
        return bool(pieces)


def _depth(value: Any) -> int:
    depth = 0
    level = [value]
    while level := [item for item in level if isinstance(item, (dict, list))]:
        depth += 1
        level = [v for item in level for v in (item.values() if isinstance(item, dict) else item)]
    return depth
