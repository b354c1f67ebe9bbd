"""Reads the JSON and YAML files that people hand us, however they were saved."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

import yaml

from reconciler.util.errors import ReconcilerError

# The largest public catalog, as one file, is about half of this.
MAX_BYTES = 256 * 2**20
# CRD schemas, the deepest real documents, reach about 40.
MAX_DEPTH = 200
# What the aliases of one YAML file may expand to, beyond what is written out.
MAX_ALIASED_VALUES = 1_000_000


# Files joined with `cat` have marks in the middle; RFC 7464 and DOS add the control characters.
_BETWEEN_JSON_VALUES = re.compile(r"[\s\ufeff\x1a\x1e]*")


@dataclass(frozen=True)
class Document:
    value: Any
    source: str
    line: int

    @property
    def place(self) -> str:
        return f"{self.source}, line {self.line}"


class DocumentError(ReconcilerError):
    def __init__(self, source: str, problem: str, line: int | None = None) -> None:
        super().__init__(f"{source}, line {line}: {problem}" if line else f"{source}: {problem}")


class _TextLoader(yaml.CSafeLoader):
    """Leaves scalars as text, so that a channel 4.10 stays one. The structs know the types."""


_TextLoader.yaml_implicit_resolvers = {
    first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
    for first, resolvers in yaml.CSafeLoader.yaml_implicit_resolvers.items()
}


def too_large(source: str) -> DocumentError:
    return DocumentError(source, f"larger than the limit of {MAX_BYTES // 2**20} MiB")


def read_text(file: IO[bytes], source: str) -> str:
    data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise too_large(source)
    encoding = json.detect_encoding(data)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        problem = f"not valid {encoding.removesuffix('-sig').upper()}; save it as UTF-8 text"
        raise DocumentError(source, problem, line) from None


def read_documents(file: IO[bytes], source: str) -> Iterator[Document]:
    """Yield each JSON value or YAML document that isn't empty; content tells which it is."""
    text = read_text(file, source)
    if text.lstrip().startswith(("```", "//", "/*")):
        raise DocumentError(source, "remove the comment or Markdown fence that it begins with", 1)
    if not re.match(_BETWEEN_JSON_VALUES.pattern + r"[{\[]", text):
        yield from _yaml_documents(text, source)
        return
    count = 0
    try:
        for document in _json_documents(text, source):
            yield document
            count += 1
    except DocumentError as as_json:
        # YAML may begin with a brace as well, and may hold JSON between `---` lines.
        try:
            yield from list(_yaml_documents(text, source))[count:]
        except DocumentError:
            raise as_json from None


def _json_documents(text: str, source: str) -> Iterator[Document]:
    decoder = json.JSONDecoder()
    line, start, end = 1, 0, 0
    while (gap := _BETWEEN_JSON_VALUES.match(text, end)) and gap.end() < len(text):
        line += text.count("\n", start, gap.end())
        start = gap.end()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            cut_off = error.pos >= len(text.rstrip()) or "Unterminated" in error.msg
            problem = "the JSON is cut off" if cut_off else f"not valid JSON ({error.msg})"
            raise DocumentError(source, problem, error.lineno) from None
        except RecursionError:
            raise _too_deep(source, line) from None
        except ValueError:
            raise DocumentError(source, "a number is too long", line) from None
        if _depth(value) > MAX_DEPTH:
            raise _too_deep(source, line)
        yield Document(value, source, line)


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [item for item in level if isinstance(item, dict | list)]:
        depth += 1
        level = [v for item in level for v in (item.values() if isinstance(item, dict) else item)]
    return depth


def _yaml_documents(text: str, source: str) -> Iterator[Document]:
    text = text.replace("\n\ufeff", "\n").rstrip("\x1a")
    loader = _TextLoader(text)
    try:
        _check_yaml_limits(text, source)
        while loader.check_node():
            node = loader.get_node()
            if node and (value := loader.construct_document(node)) not in (None, ""):
                yield Document(value, source, node.start_mark.line + 1)
    except yaml.YAMLError as error:
        raise yaml_error(error, source) from None
    except (ValueError, KeyError, AttributeError):
        raise DocumentError(source, "a value doesn't fit its YAML tag") from None
    finally:
        loader.dispose()


def yaml_error(error: yaml.YAMLError, source: str) -> DocumentError:
    """Say where and what, without quoting the file, which may hold secrets."""
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        if "nesting depth" in (error.problem or ""):  # the scanner reads ahead of our own count
            return _too_deep(source, error.problem_mark.line + 1)
        problem = f"not valid YAML ({error.problem})"
        return DocumentError(source, problem, error.problem_mark.line + 1)
    return DocumentError(source, "not YAML or JSON: it holds control characters")


def _check_yaml_limits(text: str, source: str) -> None:
    """Measure the events before anything is built: the C loader recurses without a limit."""
    sizes: dict[str | None, int] = {}
    unclosed: list[tuple[str | None, int]] = []
    written = aliased = 0
    for event in yaml.parse(text, _TextLoader):
        mark: Any = event.start_mark
        if isinstance(event, yaml.ScalarEvent):
            written += 1
            sizes[event.anchor] = 1
        elif isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, written + aliased))
            written += 1
            sizes[event.anchor] = MAX_ALIASED_VALUES + 1  # an alias inside it would never end
            if len(unclosed) > MAX_DEPTH:
                raise _too_deep(source, mark.line + 1)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = unclosed.pop()
            sizes[anchor] = written + aliased - before
        elif isinstance(event, yaml.AliasEvent):
            aliased += sizes.get(event.anchor, 1)
            if aliased > MAX_ALIASED_VALUES:
                problem = f"its aliases expand past the limit of {MAX_ALIASED_VALUES:,} values"
                raise DocumentError(source, problem, mark.line + 1)


def _too_deep(source: str, line: int) -> DocumentError:
    return DocumentError(source, f"nested deeper than the limit of {MAX_DEPTH} levels", line)
