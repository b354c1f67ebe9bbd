"""Reads the kinds and the names that a command was given."""

from typing import Any

import click

from reconciler.kinds import KINDS
from reconciler.model.kinds import Kind
from reconciler.reading import telling

Kinds = tuple[Kind[Any], ...]

PLURALS = ("runs", *(kind.resource.plural for kind in KINDS))


def kinds_named(subject: str) -> Kinds | None:
    """Read `notebook`, `notebooks.kubeflow.org` or `notebook/NAME`, as kubectl does, or `runs`."""
    return telling.kinds_named(KINDS, subject.partition("/")[0]) or None


def parse_subject(subject: str, names: tuple[str, ...]) -> tuple[Kinds, tuple[str, ...]]:
    name = subject.partition("/")[2]
    if not (kinds := kinds_named(subject)):
        known = ", ".join(PLURALS)
        raise click.UsageError(f"no kind {subject!r}; choose from {known}")
    return kinds, tuple(each.rpartition("/")[2] for each in (name, *names) if each)
