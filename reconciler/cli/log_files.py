"""Finds the log files that a command was given, and reads the end of each."""

import gzip
import os
import re
import sys
import zlib
from collections import defaultdict
from collections.abc import Sequence
from io import BufferedIOBase
from pathlib import Path
from typing import cast

import webencodings

from reconciler.util.errors import ReconcilerError

MAX_FILES = 20_000
# A pipe or a compressed file has to be read from its start.
MAX_STREAM_BYTES = 4 * 2**30

_LOG_NAME = re.compile(r"(?i)[^.].*\.(?:log|out|err|txt|std(?:out|err)|[oe]\d+)(?:\.\d+)?(?:\.gz)?")
_BARE_NAME = re.compile(r"[^.]*\d[^.]*(?:\.gz)?|std(?:out|err)")
_STREAM = re.compile(r"(?:\.|\bstd)(out|err)(?=(?:\.log|\.txt)?(?:\.gz)?$)")
# This is the head, and the word that the cut falls in, which could be the rest of a secret.
_CUT_START = re.compile(r"(?s)\A.{4}[^\s\0]{0,4096}")
_NOT_TEXT = re.compile("[\x00-\x06\x0e-\x1a\x1c-\x1f\ufffd]")


class NotALogError(ReconcilerError):
    """A file can't be read as a log."""


def find_logs(arguments: Sequence[str]) -> dict[str, list[Path]]:
    """Return each rank's name and files. Its standard output comes before its standard error."""
    found: dict[Path, str] = {}
    for path in map(Path, arguments):
        if path.is_dir():
            found |= {file: str(file.relative_to(path)) for file in _logs_in(path)}
        elif path.exists() or str(path) == "-":
            found[path] = path.name
        else:
            raise ReconcilerError(f"can't read {path}: No such file or directory")
    if len(found) > MAX_FILES:
        raise ReconcilerError(f"{len(found)} files are more than the limit of {MAX_FILES}")
    if len(set(found.values())) < len(found):
        found = {path: str(path) for path in found}
    ranks: dict[str, list[Path]] = defaultdict(list)
    for path in sorted(found, reverse=True):
        ranks[_STREAM.sub("\0", str(path))].append(path)
    return {found[paths[-1]]: paths for paths in ranks.values()}


def _logs_in(folder: Path) -> list[Path]:
    """Subfolders are searched only if the folder has no logs itself, as with torchrun's."""
    for pattern in ("*", "**/*"):
        paths = [
            path
            for path in folder.glob(pattern)
            if (_LOG_NAME.fullmatch(path.name) or _BARE_NAME.fullmatch(path.name))
            and path.is_file()
        ]
        if paths:
            return paths
    raise ReconcilerError(f"{folder} holds no *.log, *.out, *.err or *.txt; name the files instead")


def read_tail(path: Path, limit: int) -> str:
    """Return the text in the last `limit` bytes."""
    try:
        if str(path) == "-":
            head, data = _ends(cast(BufferedIOBase, sys.stdin.buffer), limit, seek=False)
        elif path.suffix == ".gz":
            with gzip.open(path) as unpacked:
                head, data = _ends(unpacked, limit, seek=False)
        else:
            with path.open("rb") as file:
                head, data = _ends(file, limit, seek=file.seekable())
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise NotALogError(f"can't read {path}: {reason}") from None
    if head.startswith(b"\x1f\x8b"):
        raise NotALogError(f"{path} is compressed; unpack it, or end its name in .gz")
    # The head goes along, since a byte order mark there says how the rest is encoded.
    text, _ = webencodings.decode(head + data, "utf-8")
    if len(data) >= limit:
        text = _CUT_START.sub("", text)
    text = text.strip("\0")
    sample = text[-8192:]
    if (head[:1] == b"\0" and not text) or len(_NOT_TEXT.findall(sample)) > len(sample) / 4:
        raise NotALogError(f"{path} is binary, not a text log")
    return text


def _ends(file: BufferedIOBase, limit: int, seek: bool) -> tuple[bytes, bytes]:
    """Return the first four bytes, and the end of the rest from an even offset, for UTF-16."""
    head = file.read(4)
    if seek:
        start = max(len(head), file.seek(0, os.SEEK_END) - limit)
        file.seek(start - start % 2 if len(head) == 4 else start)
        return head, file.read(limit + 1)
    tail = b""
    total = 0
    while chunk := file.read(limit):
        total += len(chunk)
        tail = (tail + chunk)[-limit - total % 2 :]
        if total > MAX_STREAM_BYTES:
            raise OSError("it is longer than the limit of 4 GiB; pass it through `tail`")
    return head, tail
