"""`reconciler diagnose`."""

import click

from reconciler.cli.log_files import NotALogError, find_logs, read_tail
from reconciler.cli.output import as_json, warn
from reconciler.logs import diagnosis
from reconciler.logs.model import Diagnosis, Ending, RankLog
from reconciler.logs.parse.lines import TAIL_CHARACTERS
from reconciler.model import causes
from reconciler.util.errors import ReconcilerError
from reconciler.util.text import plural, printable

# A log that comes alone may hold the lines of every rank.
MERGED_TAIL_BYTES = 8 * 2**20

_FIELDS = ("scope", "culprit", "cause", "error_kind", "summary", "excerpt", "why")
_WHOSE = {"USER": " (the workload's fault)", "SYSTEM": " (the platform's fault)", None: ""}


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text")
def diagnose(files: tuple[str, ...], output: str) -> None:
    """Name the rank that really failed, from its log and those of its peers.

    Give one log for each rank, a folder of them, or one log whose lines begin with a pod or rank.

    \b
    reconciler diagnose logs/
    kubectl logs -l job-name=train --prefix --tail=1000 | reconciler diagnose -
    """
    endings, complete = _read(files)
    found = diagnosis.diagnose(endings, complete=complete)
    if not found:
        summary = f"No failure found at the end of {plural(len(endings), 'log')}."
        why = "No log ends in an error. One that is followed by more progress was survived."
        answer = dict.fromkeys(_FIELDS) | {"scope": "unknown", "summary": summary}
        click.echo(as_json(answer | {"excerpt": "", "why": why}) if output == "json" else summary)
    elif output == "json":
        answer = {name: getattr(found, name) for name in _FIELDS}
        click.echo(as_json(answer | {"culprit": found.label or found.culprit}))
    else:
        click.echo(_as_text(found))


def _read(arguments: tuple[str, ...]) -> tuple[list[Ending], bool]:
    """Return the endings, and whether every file could be read."""
    ranks = find_logs(arguments)
    limit = MERGED_TAIL_BYTES if len(ranks) == 1 else TAIL_CHARACTERS
    endings = []
    problems = []
    any_text = False
    for name, paths in sorted(ranks.items()):
        try:
            text = "\n".join(read_tail(path, limit) for path in paths)
        except NotALogError as error:
            problems.append(error)
            continue
        any_text |= bool(text.strip())
        endings.append(diagnosis.read_ending(RankLog(name, text)))
    if not endings:
        raise problems[0]
    for problem in problems:
        warn(f"{problem}; going on without it")
    if not any_text:
        raise ReconcilerError(f"{', '.join(arguments[:3])}: empty, so there is nothing to diagnose")
    return endings, not problems


def _as_text(found: Diagnosis) -> str:
    who = {
        "one": f"{printable(found.label or found.culprit or '')} is the culprit",
        "all": "Every rank failed alike",
        "unknown": "Can't tell which rank failed first",
    }[found.scope]
    lines = [f"{who}: {found.cause}{_WHOSE[found.error_kind]}", found.summary, "", found.why]
    if found.excerpt:
        lines += ["", *(f"    {line}" for line in found.excerpt.split("\n"))]
    lines += ["", f"What to do: {causes.entry(found.cause).do}"]
    return "\n".join(lines)
