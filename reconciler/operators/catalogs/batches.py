"""Reads a large catalog file a few documents at a time, so that memory doesn't grow with it."""

import io
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import IO

from reconciler.util import documents
from reconciler.util.documents import Document, DocumentError, read_documents

BATCH_BYTES = 2**20
# No string holds a raw line break in JSON, or an unindented line in YAML. So these bytes always
# lie between two documents, and a match ends where the second document begins.
_BOUNDARY = re.compile(rb"\}\r?\n(?=\{)|\n(?=---\s)")


def read_in_batches(file: IO[bytes], source: str) -> Iterator[Document]:
    lines_before = 0
    for batch in _batches(file, source):
        try:
            for document in read_documents(io.BytesIO(batch), source):
                yield replace(document, line=document.line + lines_before)
        except DocumentError:
            if lines_before:
                # Blank lines stand in for the earlier batches, so the error names the right line.
                list(read_documents(io.BytesIO(b"\n" * lines_before + batch), source))
            raise
        lines_before += batch.count(b"\n")


def _batches(file: IO[bytes], source: str) -> Iterator[bytes]:
    size = 0
    pending = io.BytesIO()
    while block := file.read(BATCH_BYTES):
        if (size := size + len(block)) > documents.MAX_BYTES:
            raise documents.too_large(source)
        if pending.tell() and (boundary := _BOUNDARY.search(block)):
            pending.write(block[: boundary.end()])
            yield pending.getvalue()
            pending = io.BytesIO()
            block = block[boundary.end() :]
        pending.write(block)
    yield pending.getvalue()
