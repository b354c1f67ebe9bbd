"""`reconciler explain`."""

import shlex
import sys
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from reconciler.cli import options, reading
from reconciler.cli.output import as_json
from reconciler.cli.story import each_run_once, story
from reconciler.settings import Settings
from reconciler.util.errors import ReconcilerError
from reconciler.util.times import parse_time, utcnow

if TYPE_CHECKING:
    from reconciler.util.documents import Document


def _instant(text: str) -> datetime:
    if instant := parse_time(text):
        return instant
    raise ValueError(f"{text!r} is not an RFC 3339 time, such as 2026-01-31T09:00:00Z")


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text")
@click.option("--at", type=options.Parsed("time", _instant), help="Judge the end at this time.")
@click.option(
    "--logs",
    "log_folder",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Also read POD.CONTAINER.log or POD.log from this folder.",
)
@reading.whole_history
@options.user_key
@options.pull_grace
@options.create_grace
@options.stuck_after
@options.silent_after
def explain(
    files: tuple[str, ...],
    output: str,
    at: datetime | None,
    log_folder: Path | None,
    whole: bool,
    **given: Any,
) -> None:
    """Judge saved objects or watch events, with no cluster and no database.

    \b
    kubectl get jobset,job,pod,event -o yaml | reconciler explain -
    kubectl get notebook,pod,event -o yaml | reconciler explain -
    """
    from reconciler.cli.log_folder import LogFolder
    from reconciler.explain.files import explain as explain_documents

    _point_to_why(files)
    settings = Settings(logs=log_folder is not None, **given)
    read_log = LogFolder(log_folder).read if log_folder else None
    documents = (document for name in files for document in _read(name))
    items, ended_at = explain_documents(documents, settings, utcnow(), at, read_log)
    if not items:
        places = ", ".join("standard input" if name == "-" else name for name in files)
        raise ReconcilerError(
            f"{places}: no Notebook or run to judge; try `kubectl get jobset,job,pod -o yaml`"
        )
    if output == "json":
        click.echo(as_json(items))
    else:
        stories = (story(item, ended_at, whole=whole) for item in each_run_once(items))
        click.echo("\n\n\n".join(stories))


def _point_to_why(words: tuple[str, ...]) -> None:
    """`explain jobset NAME` is a question about the cluster, unless such a file exists."""
    names_a_file = Path(words[0]).exists() or words[0].endswith(
        (".yaml", ".yml", ".json", ".jsonl")
    )
    if reading.kinds_named(words[0]) and not names_a_file:
        command = shlex.join(["reconciler", "why", *words])
        raise ReconcilerError(f"explain reads files; to ask the cluster, run `{command}`")


def _read(name: str) -> Iterator["Document"]:
    from reconciler.util.documents import read_documents

    if name == "-":
        yield from read_documents(sys.stdin.buffer, "standard input", split=True)
        return
    try:
        with Path(name).open("rb") as file:
            yield from read_documents(file, name, split=True)
    except OSError as error:
        raise ReconcilerError(f"can't read {name}: {error.strerror}") from None
