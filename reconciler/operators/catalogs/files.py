"""Lists the files of a catalog directory, and detects when they change."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from pathspec import GitIgnoreSpec

from reconciler.operators.catalogs.model import CatalogError
from reconciler.util.documents import read_text

IGNORE_FILE = ".indexignore"
# The largest public catalog has a few thousand files, so more than this means a wrong directory.
MAX_FILES = 50_000

_Rules = tuple[tuple[Path, GitIgnoreSpec], ...]


def catalog_files(root: Path) -> list[Path]:
    """Return each file once, however many links lead to it."""
    try:
        if not stat.S_ISDIR(root.stat().st_mode):
            return [root]
        files = []
        for file in _walk(root, (), {_inode(root.stat())}):
            files.append(file)
            if len(files) > MAX_FILES:
                raise CatalogError(f"{root}: holds more than the limit of {MAX_FILES:,} files")
    except OSError as error:
        raise CatalogError(f"{error.filename or root}: {error.strerror}") from None
    return files


def fingerprint(root: Path) -> int:
    """Return a number that changes with the catalog, without reading it."""
    marks: list[object] = []
    for file in catalog_files(root):
        try:
            facts = file.stat()
            marks.append((file, facts.st_ino, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns))
        except OSError:
            marks.append(file)
    return hash(tuple(marks))


def _walk(directory: Path, rules: _Rules, seen: set[tuple[int, int]]) -> Iterator[Path]:
    if (directory / IGNORE_FILE).is_file():
        rules = (*rules, (directory, _read_rules(directory / IGNORE_FILE)))
    for path in sorted(directory.iterdir()):
        # The kubelet keeps a ConfigMap's files under `..data`, and links to them from outside.
        if path.name in (IGNORE_FILE, ".git") or path.name.startswith(".."):
            continue
        try:
            facts = path.stat()
        except OSError:
            if not _ignored(path, "", rules):
                yield path  # Reading the file will report the error.
            continue
        is_directory = stat.S_ISDIR(facts.st_mode)
        if _inode(facts) in seen:
            continue
        if is_directory:
            if not _ignored(path, "/", rules) or _any_exceptions(rules):
                seen.add(_inode(facts))
                yield from _walk(path, rules, seen)
        elif stat.S_ISREG(facts.st_mode) and not _ignored(path, "", rules):
            seen.add(_inode(facts))
            yield path


def _read_rules(path: Path) -> GitIgnoreSpec:
    with path.open("rb") as file:
        lines = read_text(file, str(path)).splitlines()
    try:
        return GitIgnoreSpec.from_lines(lines)
    except ValueError as error:
        raise CatalogError(f"{path}: {error}") from None


def _ignored(path: Path, suffix: str, rules: _Rules) -> bool:
    for base, spec in reversed(rules):
        verdict = spec.check_file(path.relative_to(base).as_posix() + suffix).include
        if verdict is not None:
            return verdict
    return False


def _any_exceptions(rules: _Rules) -> bool:
    """Unlike git, OLM lets `!*.yaml` bring back a file from a directory that `**/*` ignores."""
    return any(pattern.include is False for _, spec in rules for pattern in spec.patterns)


def _inode(facts: os.stat_result) -> tuple[int, int]:
    return facts.st_dev, facts.st_ino
