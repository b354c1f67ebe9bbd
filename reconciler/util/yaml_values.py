"""Builds plain values from the events of PyYAML's parser.

PyYAML's own loader first builds a tree of nodes for the whole document, which takes many times the
time and the memory. Scalars stay text, so that a channel 4.10 stays one. Structs know the types.
"""

from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

import yaml
from yaml import AliasEvent, MappingEndEvent, MappingStartEvent, ScalarEvent, SequenceEndEvent

from reconciler.util.values import MAX_DEPTH, BadValueError, ParsedValue, stands_alone, too_deep

# What the aliases of one YAML file may expand to, beyond what is written out.
MAX_ALIASED_VALUES = 1_000_000
# An alias of a long text counts as one value for each so many characters.
_CHARACTERS_A_VALUE = 100
# PyYAML's work on a number grows faster than its length.
_LONGEST_NUMBER = 100

_MERGE = object()
# These are the unquoted words that aren't text.
_SPECIAL = {"": None, "~": None, "null": None, "Null": None, "NULL": None, "<<": _MERGE}
_PLAIN_TAGS = (None, "!", "tag:yaml.org,2002:map", "tag:yaml.org,2002:seq")


def yaml_values(chunks: Iterator[str], split: bool) -> Iterator[ParsedValue]:
    parser = yaml.CSafeLoader(_JoinedFiles(chunks))
    try:
        yield from _Builder(parser).documents(split)
    finally:
        parser.dispose()


class _JoinedFiles:
    """Leaves out the marks that joined files have at the start of a line, and DOS's last byte."""

    def __init__(self, chunks: Iterator[str]) -> None:
        self._chunks = chunks
        self._last = "\n"

    def read(self, _size: int = -1, /) -> str:
        for chunk in self._chunks:
            text = (self._last + chunk).replace("\n\ufeff", "\n")[1:].rstrip("\x1a")
            if text:
                self._last = text[-1]
                return text
        return ""


class _Anchor(NamedTuple):
    value: Any
    # How many values it holds, and how many levels deep.
    size: int
    height: int


class _Builder:
    def __init__(self, parser: Any) -> None:
        self._next = parser.get_event
        self._peek = parser.peek_event
        self._anchors: dict[str, _Anchor] = {}
        self._written = 0
        self._aliased = 0
        # The deepest level that has been reached within the innermost anchor.
        self._deepest = 0

    def documents(self, split: bool) -> Iterator[ParsedValue]:
        while event := self._next():
            if isinstance(event, yaml.DocumentStartEvent):
                self._anchors = {}
                event = self._next()
                line = _line_of(event)
                if split and _is_plain(event, yaml.SequenceStartEvent):
                    value = yield from self._items(None, line)
                elif split and _is_plain(event, MappingStartEvent):
                    value, line = yield from self._holders(line)
                else:
                    value = self._value(event, 1)
                if value not in (None, ""):
                    yield ParsedValue(value, line)

    def _holders(self, line: int) -> Generator[ParsedValue, None, tuple[Any, int]]:
        """Return the document's last object and its line, and yield all that comes before.

        `kubectl get -o yaml >> FILE` writes no `---`, so a key that comes again begins an object.
        """
        holder: dict[Any, Any] = {}
        while type(event := self._next()) is not MappingEndEvent:
            key = self._key(event, 2)
            if key in holder and key is not _MERGE:
                yield ParsedValue(_merged(holder, line), line)
                holder = {}
                line = _line_of(event)
            start = self._next()
            if key == "items" and _is_plain(start, yaml.SequenceStartEvent):
                holder[key] = yield from self._items(holder, line)
            else:
                holder[key] = self._value(start, 2)
        return _merged(holder, line), line

    def _items(self, holder: dict[str, Any] | None, line: int) -> Generator[ParsedValue, None, Any]:
        kept = []
        number = 0
        while type(event := self._next()) is not SequenceEndEvent:
            item = self._value(event, 3)
            number += 1
            if stands_alone(item, holder):
                yield ParsedValue(item, line, number)
            else:
                kept.append(item)
        return kept

    def _key(self, event: Any, depth: int) -> Any:
        key = self._value(event, depth)
        if isinstance(key, (dict, list)):
            raise BadValueError("not valid YAML (found unhashable key)", _line_of(event))
        return key

    def _value(self, event: Any, depth: int) -> Any:
        if type(event) is AliasEvent:
            return self._alias(event, depth)
        if not event.anchor:
            return self._written_value(event, depth)
        # An alias inside its own anchor would never end.
        self._anchors[event.anchor] = _Anchor(None, size=MAX_ALIASED_VALUES + 1, height=0)
        size_before = self._written + self._aliased
        deepest_before = self._deepest
        self._deepest = depth - 1
        value = self._written_value(event, depth)
        size = self._written + self._aliased - size_before
        self._anchors[event.anchor] = _Anchor(value, size=size, height=self._deepest - depth + 1)
        self._deepest = max(self._deepest, deepest_before)
        return value

    def _written_value(self, event: Any, depth: int) -> Any:
        if type(event) is not ScalarEvent:
            self._written += 1
            return self._collection(event, depth)
        value = event.value
        self._written += 1 + len(value) // _CHARACTERS_A_VALUE
        if event.tag not in (None, "!"):
            return _tagged(event)
        if value in _SPECIAL and event.implicit[0]:
            is_text = value == "<<" and type(self._peek()) is ScalarEvent
            return value if is_text else _SPECIAL[value]
        return value

    def _collection(self, start: Any, depth: int) -> Any:
        self._reach(depth, start)
        if start.tag not in _PLAIN_TAGS:
            raise BadValueError(f"not valid YAML (the tag {start.tag} is unknown)", _line_of(start))
        get = self._next
        depth = depth + 1
        if type(start) is not MappingStartEvent:
            items = []
            while type(event := get()) is not SequenceEndEvent:
                item = self._value(event, depth)
                items.append("<<" if item is _MERGE else item)
            return items
        mapping: dict[Any, Any] = {}
        while type(event := get()) is not MappingEndEvent:
            key = self._key(event, depth)
            item = self._value(get(), depth)
            if key is _MERGE and key in mapping:
                item = [item, mapping[key]]
            mapping[key] = "<<" if item is _MERGE else item
        return _merged(mapping, _line_of(start)) if _MERGE in mapping else mapping

    def _reach(self, depth: int, event: Any) -> None:
        if depth > self._deepest:
            self._deepest = depth
            if depth > MAX_DEPTH:
                raise too_deep(_line_of(event))

    def _alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            raise BadValueError("not valid YAML (found undefined alias)", _line_of(event))
        anchor = self._anchors[event.anchor]
        self._reach(depth - 1 + anchor.height, event)
        self._aliased += anchor.size
        if self._aliased > MAX_ALIASED_VALUES:
            problem = f"its aliases expand past the limit of {MAX_ALIASED_VALUES:,} values"
            raise BadValueError(problem, _line_of(event))
        return anchor.value


def _merged(mapping: dict[Any, Any], line: int) -> dict[Any, Any]:
    """Of the mappings under `<<` the first wins, and the keys beside it win over all."""
    merged: dict[Any, Any] = {}
    sources = [mapping.pop(_MERGE, {})]
    while sources:
        source = sources.pop()
        if isinstance(source, list):
            sources += source
        elif isinstance(source, dict):
            merged |= source
        else:
            raise BadValueError("not valid YAML (expected a mapping for merging)", line)
    return merged | mapping


def _tagged(event: Any) -> Any:
    if event.tag.endswith((":int", ":float")) and len(event.value) > _LONGEST_NUMBER:
        raise BadValueError("a number is too long", _line_of(event))
    node = yaml.ScalarNode(event.tag, event.value, event.start_mark, event.end_mark)
    try:
        return yaml.constructor.SafeConstructor().construct_document(node)
    except (ValueError, KeyError, AttributeError, IndexError):
        raise BadValueError("a value doesn't fit its YAML tag", _line_of(event)) from None


def _is_plain(event: Any, sort: Any) -> bool:
    return event.__class__ is sort and not event.anchor and event.tag in _PLAIN_TAGS


def _line_of(event: Any) -> int:
    return int(event.start_mark.line) + 1
