"""Parses a catalog in a child process, so that the event loop stays free and memory is returned."""

import asyncio
import contextlib
import gzip
import io
import os
import signal
import sys
from pathlib import Path
from typing import IO, cast

import msgspec

from reconciler.operators.catalogs.model import Catalog, CatalogError, EmptyCatalogError, Package
from reconciler.operators.catalogs.parsing import read_path, read_stream
from reconciler.util.errors import ReconcilerError

# The deadline fits the largest file allowed, as YAML, the slower format, parses at 2 to 3 MiB/s.
DEADLINE_SECONDS = 120


class LoaderError(CatalogError):
    """The parser gave no answer, so the same content is worth another try."""


class _Answer(msgspec.Struct):
    error: str = ""
    faults: Catalog = Catalog()
    # Packages are decoded one by one, so that the event loop can run between them.
    packages: list[msgspec.Raw] = []
    empty: bool = False


async def load(source: str, gzipped: bytes | None = None) -> Catalog:
    """Parse `gzipped` if it is given, with `source` as its name, or else the path `source`."""
    try:
        async with asyncio.timeout(DEADLINE_SECONDS):
            output = await _run_parser(source, gzipped)
    except TimeoutError:
        raise LoaderError(f"{source}: not loaded within {DEADLINE_SECONDS} s") from None
    answer = msgspec.msgpack.decode(output, type=_Answer)
    if answer.error:
        raise (EmptyCatalogError if answer.empty else CatalogError)(answer.error)
    packages = {}
    for encoded in answer.packages:
        package = msgspec.msgpack.decode(encoded, type=Package)
        packages[package.name] = package
        await asyncio.sleep(0)
    return msgspec.structs.replace(answer.faults, packages=packages)


async def _run_parser(source: str, gzipped: bytes | None) -> bytes:
    pipe = asyncio.subprocess.PIPE
    mode = "path" if gzipped is None else "stdin"
    # -P keeps the working directory, which may well be the catalog, off the import path.
    command = (sys.executable, "-P", "-m", __name__, mode, source)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    try:
        child = await asyncio.create_subprocess_exec(
            *command, stdin=pipe, stdout=pipe, stderr=pipe, env=environment
        )
    except OSError as error:
        raise LoaderError(f"{source}: can't start the parser: {error.strerror}") from None
    try:
        assert child.stdin
        # We don't write to a dead child, because its exit status says more than a broken pipe.
        if gzipped and not child.stdin.is_closing():
            child.stdin.write(gzipped)
        child.stdin.close()
        output, errors = await child.communicate()
    finally:
        if child.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                child.kill()
            await child.wait()
    if child.returncode:
        last_line = errors.decode(errors="replace").strip().rpartition("\n")[2]
        cause = last_line or f"status {child.returncode}; is the memory limit too low?"
        raise LoaderError(f"{source}: the parser died: {cause}")
    return output


def _main(mode: str, source: str) -> None:
    signal.alarm(2 * DEADLINE_SECONDS)  # The child ends itself if its parent has died.
    try:
        if mode == "path":
            catalog = read_path(Path(source))
        else:
            with gzip.open(io.BytesIO(sys.stdin.buffer.read())) as file:  # it is read twice
                catalog = read_stream(cast(IO[bytes], file), source)
        packages = [msgspec.Raw(msgspec.msgpack.encode(p)) for p in catalog.packages.values()]
        answer = _Answer("", msgspec.structs.replace(catalog, packages={}), packages)
    except ReconcilerError as error:
        answer = _Answer(str(error), empty=isinstance(error, EmptyCatalogError))
    sys.stdout.buffer.write(msgspec.msgpack.encode(answer))


if __name__ == "__main__":
    _main(*sys.argv[1:])
