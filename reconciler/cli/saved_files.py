"""Finds and opens the files that `explain` was given."""

import gzip
import os
import stat
import sys
import zlib
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, cast

from reconciler.explain.files.judge import WHAT_TO_GIVE
from reconciler.util.documents import Document, NotYamlError, read_documents
from reconciler.util.errors import ReconcilerError

SUFFIXES = (".yaml", ".yml", ".json", ".jsonl")
_STANDARD_INPUT = Path("-")


def find_files(arguments: Sequence[str]) -> list[Path]:
    files = []
    for path in map(Path, arguments):
        files += _files_in(path) if path.is_dir() else [path]
    return files


def _files_in(folder: Path) -> list[Path]:
    files = [
        path
        for path in sorted(folder.rglob("[!.]*"))
        if path.name.lower().removesuffix(".gz").endswith(SUFFIXES) and path.is_file()
    ]
    if not files:
        raise ReconcilerError(f"{folder} holds no *.yaml or *.json; {WHAT_TO_GIVE}")
    return files


def last_saved_at(files: Sequence[Path]) -> datetime | None:
    """Return None if any is a pipe, whose content is as new as can be."""
    try:
        found = [os.fstat(0) if path == _STANDARD_INPUT else path.stat() for path in files]
    except OSError:  # reading the file names the cause
        return None
    if not all(stat.S_ISREG(each.st_mode) for each in found):
        return None
    return datetime.fromtimestamp(max(each.st_mtime for each in found), UTC)


def read(path: Path) -> Iterator[Document]:
    try:
        if path == _STANDARD_INPUT:
            yield from read_documents(sys.stdin.buffer, "standard input", split=True)
            return
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            yield from read_documents(cast(IO[bytes], file), str(path), split=True)
    except NotYamlError as error:
        raise ReconcilerError(str(error), remedy=WHAT_TO_GIVE) from None
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise ReconcilerError(f"can't read {path}: {reason}") from None
