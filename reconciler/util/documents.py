"""Reads the JSON and YAML files that people hand us, however they were saved.

A file is read piece by piece, so that only the document in hand is held in memory.
"""

import codecs
import json
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import yaml

from reconciler.util.errors import ReconcilerError
from reconciler.util.json_values import BETWEEN_VALUES, CutOffError, json_values
from reconciler.util.values import BadValueError, ParsedValue, too_deep
from reconciler.util.yaml_values import yaml_values

# The largest public catalog, as one file, is about half of this.
MAX_BYTES = 256 * 2**20
_CHUNK_BYTES = 2**18


@dataclass(frozen=True)
class Document:
    value: Any
    source: str
    line: int
    # If the value was split off a list, this is its position there, from 1.
    item: int = 0

    @property
    def place(self) -> str:
        return f"{self.source}, line {self.line}" + (f", item {self.item}" if self.item else "")


class DocumentError(ReconcilerError):
    def __init__(self, source: str, problem: str, line: int | None = None) -> None:
        super().__init__(f"{source}, line {line}: {problem}" if line else f"{source}: {problem}")


class NotYamlError(DocumentError):
    """The text may be something else altogether."""


def too_large(source: str) -> DocumentError:
    return DocumentError(source, f"larger than the limit of {MAX_BYTES // 2**20} MiB")


def read_text(file: IO[bytes], source: str) -> str:
    return "".join(_chunks(file, source))


def read_documents(file: IO[bytes], source: str, *, split: bool = False) -> Iterator[Document]:
    """Yield each JSON value or YAML document that isn't empty; content tells which it is.

    With `split`, the items of an array or of a Kubernetes List come one by one, before the rest.
    """
    with ExitStack() as stack:
        if not file.seekable():  # what is not JSON is read a second time, as YAML
            pipe = file
            file = stack.enter_context(SpooledTemporaryFile(16 * _CHUNK_BYTES))
            while file.tell() <= MAX_BYTES and (data := pipe.read(_CHUNK_BYTES)):
                file.write(data)
        file.seek(MAX_BYTES)  # to find its end, all of a compressed file would be unpacked
        if file.read(1):
            raise too_large(source)

        def from_the_start() -> Iterator[str]:
            file.seek(0)
            return _chunks(file, source)

        try:
            for found in _values(from_the_start, split):
                yield Document(found.value, source, found.line, found.item)
        except BadValueError as error:
            raise DocumentError(source, str(error), error.line) from None
        except yaml.YAMLError as error:
            raise yaml_error(error, source) from None


def yaml_error(error: yaml.YAMLError, source: str) -> DocumentError:
    """Say where and what, without quoting the file, which may hold secrets."""
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        line = error.problem_mark.line + 1
        if "nesting depth" in (error.problem or ""):  # the scanner reads ahead of our own count
            return DocumentError(source, str(too_deep(line)), line)
        return NotYamlError(source, f"not valid YAML ({error.problem})", line)
    return NotYamlError(source, "not YAML or JSON: it holds control characters")


def _chunks(file: IO[bytes], source: str) -> Iterator[str]:
    data = file.read(_CHUNK_BYTES)
    encoding = json.detect_encoding(data)
    decoder = codecs.getincrementaldecoder(encoding)()
    size = 0
    line = 1
    while data:
        if (size := size + len(data)) > MAX_BYTES:
            raise too_large(source)
        following = file.read(_CHUNK_BYTES)
        try:
            text = decoder.decode(data, final=not following)
        except UnicodeDecodeError as error:
            line += error.object.count(b"\n", 0, error.start)
            problem = f"not valid {encoding.removesuffix('-sig').upper()}"
            problem += "; save it as UTF-8 text, or unpack it if it is compressed"
            raise DocumentError(source, problem, line) from None
        line += text.count("\n")
        data = following
        yield text


def _values(chunks: Callable[[], Iterator[str]], split: bool) -> Iterator[ParsedValue]:
    start = next((text for text in chunks() if not BETWEEN_VALUES.fullmatch(text)), "")
    if start.lstrip().startswith(("```", "//", "/*")):
        raise BadValueError("remove the comment or Markdown fence that it begins with", 1)
    if not re.match(BETWEEN_VALUES.pattern + r"[{\[]", start):
        yield from yaml_values(chunks(), split)
        return
    count = 0
    try:
        for found in json_values(chunks(), split):
            yield found
            count += 1
    except CutOffError:
        raise
    except BadValueError as as_json:
        # YAML may begin with a brace as well, and may hold JSON between `---` lines.
        try:
            yield from islice(yaml_values(chunks(), split), count, None)
        except (BadValueError, yaml.YAMLError):
            raise as_json from None
