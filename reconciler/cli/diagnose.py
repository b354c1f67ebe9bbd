"""`reconciler diagnose`."""

import textwrap
from dataclasses import dataclass, field
from pathlib import Path

import click

from reconciler.cli.log_files import NotALogError, find_logs, opened, read_text
from reconciler.cli.output import as_json, warn
from reconciler.logs import diagnosis
from reconciler.logs.hangs.by_collectives import RankRecord, diagnose_collectives
from reconciler.logs.hangs.by_stacks import diagnose_stacks
from reconciler.logs.model import Diagnosis, Ending, RankLog
from reconciler.logs.other_files import named_unlike_ranks, shows_no_process
from reconciler.logs.parse.flight_recorder import is_flight_record, read_flight_record
from reconciler.logs.parse.stack_dumps import ProcessStack, is_stack_dump, read_stacks
from reconciler.logs.two_streams import join_streams
from reconciler.model import causes
from reconciler.util.errors import ReconcilerError
from reconciler.util.text import plural, printable

MAX_RECORD_BYTES = 64 * 2**20

_FIELDS = ("scope", "culprit", "cause", "error_kind", "summary", "excerpt", "why")
_PLACE_FIELDS = ("global_rank", "host")
_WHOSE = {"USER": " (the workload's fault)", "SYSTEM": " (the platform's fault)", None: ""}


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text")
def diagnose(files: tuple[str, ...], output: str) -> None:
    """Name the rank that really failed or hangs, from the logs or dumps of a run.

    Give the logs of all ranks, in one file, several, or a folder. For a hang, give each rank's
    dump from py-spy, faulthandler or PyTorch's flight recorder.

    \b
    reconciler diagnose slurm-4711.out
    kubectl logs -l job-name=train --prefix --tail=1000 | reconciler diagnose -
    """
    evidence = _read(files)
    found = _judge(evidence)
    if not found:
        summary = f"No failure found at the end of {plural(len(evidence.endings), 'log')}."
        why = "No log ends in an error. One that is followed by more progress was survived."
        answer = dict.fromkeys(_FIELDS + _PLACE_FIELDS) | {"scope": "unknown", "summary": summary}
        click.echo(as_json(answer | {"excerpt": "", "why": why}) if output == "json" else summary)
    elif output == "json":
        answer = {name: getattr(found, name) for name in _FIELDS + _PLACE_FIELDS}
        click.echo(as_json(answer | {"culprit": found.label or found.culprit}))
    else:
        click.echo(_as_text(found, evidence))


@dataclass
class _Files:
    endings: list[Ending] = field(default_factory=list)
    stacks: list[ProcessStack] = field(default_factory=list)
    records: list[RankRecord] = field(default_factory=list)
    problems: list[NotALogError] = field(default_factory=list)
    has_text: bool = False
    # The names of the logs whose text doesn't show that a process of the run wrote it.
    doubtful: list[str] = field(default_factory=list)

    def add(self, name: str, paths: list[Path]) -> None:
        texts = []
        try:
            for path in paths:
                with opened(path) as file:
                    if is_flight_record(file.peek(1)):
                        self._add_record(name, file.read(MAX_RECORD_BYTES + 1))
                        return
                    texts.append(read_text(file, path))
            self._add_text(name, join_streams(*texts) if len(texts) == 2 else "\n".join(texts))
        except NotALogError as error:
            self.problems.append(error)
        except (ValueError, RecursionError) as error:
            self.problems.append(NotALogError(f"{name} is no dump that can be read: {error}"))

    def _add_record(self, name: str, data: bytes) -> None:
        if len(data) > MAX_RECORD_BYTES:
            raise ValueError("it is larger than the limit of 64 MiB")
        self.records.append(RankRecord(name, read_flight_record(data)))

    def _add_text(self, name: str, text: str) -> None:
        self.has_text |= bool(text.strip())
        if is_stack_dump(text) and (stacks := read_stacks(name, text)):
            self.stacks += stacks
        elif text.startswith("==> ") and all(
            line.startswith("==> ") for line in text.split("\n") if line
        ):
            raise ValueError("it holds only headings; see the errors of the command that made it")
        else:
            ending = diagnosis.read_ending(RankLog(name, text))
            self.endings.append(ending)
            if shows_no_process(ending, text):
                self.doubtful.append(ending.name)


def _read(arguments: tuple[str, ...]) -> _Files:
    files = _Files()
    for name, paths in sorted(find_logs(arguments).items()):
        files.add(name, paths)
    if not (files.endings or files.stacks or files.records):
        raise files.problems[0]
    for problem in files.problems:
        warn(f"{problem}; going on without it")
    others = set(named_unlike_ranks(files.doubtful, files.endings))
    for name in sorted(others):
        warn(f"{name} doesn't look like the log of a rank; going on without it")
    files.endings = [each for each in files.endings if each.name not in others]
    if not (files.has_text or files.records):
        raise ReconcilerError(f"{', '.join(arguments[:3])}: empty, so there is nothing to diagnose")
    return files


def _judge(files: _Files) -> Diagnosis | None:
    """Of logs and dumps that come together, the first that names a culprit gives the answer."""
    answers = [
        diagnosis.diagnose(files.endings, complete=not files.problems),
        diagnose_stacks(files.stacks) if files.stacks else None,
        diagnose_collectives(files.records) if files.records else None,
    ]
    return min(filter(None, answers), key=lambda found: found.scope != "one", default=None)


def _as_text(found: Diagnosis, files: _Files) -> str:
    is_hang = found.cause == causes.NO_PROGRESS
    if found.scope == "one":
        is_alone = len(files.endings) == 1 or found.culprit == "-"
        who = _culprit(found, source=found.label or (None if is_alone else found.culprit))
    elif found.scope == "all":
        who = "Every rank is stuck alike" if is_hang else "Every rank failed alike"
    else:
        who = "Can't tell which rank hangs" if is_hang else "Can't tell which rank failed first"
    lines = [f"{who}: {found.cause}{_WHOSE[found.error_kind]}", found.summary, "", found.why]
    if found.excerpt:
        lines += ["", textwrap.indent(found.excerpt, "    ")]
    return "\n".join([*lines, "", f"What to do: {causes.entry(found.cause).do}"])


def _culprit(found: Diagnosis, source: str | None) -> str:
    host = f" on {found.host}" if found.host else ""
    if found.global_rank is not None:
        is_said = source in (None, found.host, f"rank {found.global_rank}")
        where = "" if is_said else f" ({source})"
        return printable(f"rank {found.global_rank}{host}{where} is the culprit")
    if source:
        return printable(f"{source}{'' if source == found.host else host} is the culprit")
    return printable(f"A process{host} failed, and the log doesn't show its rank")
