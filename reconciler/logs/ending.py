"""Digests one log into its ending, so that the text can be dropped."""

import re

from msgspec.structs import replace

from reconciler.logs import merged, names, quoting
from reconciler.logs.deciding import Decision, cause_of_exit, decide
from reconciler.logs.findings import Finding, find
from reconciler.logs.lines import (
    TAIL_CHARACTERS,
    Kind,
    Line,
    break_lines,
    last_lines,
    printed_at,
    stamped_at,
    tidy,
)
from reconciler.logs.matching import best_hit
from reconciler.logs.messages.signature import Marks
from reconciler.logs.model import Ending, RankLog, Role
from reconciler.logs.secrets import mask
from reconciler.logs.survival import unsurvived

_LAST_LINES = 10
_TIMED_OUT = re.compile(r"WorkNCCL\(SeqNum=(\d+), OpType=(\w+)(?:, NumelIn=(\d+))?")
_GROUP = re.compile(r"\[PG (?:ID )?(\d+)")
_FINGERPRINT = re.compile(r"is running collective: CollectiveFingerPrint\(([^)]{0,300})")
_JOINED = re.compile(r"(\d{1,6})/([1-9]\d{0,5}) clients joined")
# These operations take the same number of elements from every rank.
_SAME_SIZE = ("ALLREDUCE", "BROADCAST", "_ALLGATHER_BASE", "_REDUCE_SCATTER_BASE")


def read_ending(log: RankLog) -> Ending:
    """Say how one log ends. A launcher's log also gives the endings of the ranks that it relays."""
    log = replace(log, text=tidy(log.text))
    streams = merged.split(log.text)
    if not streams:
        return _read(log)
    own = streams.pop("", "")
    ending = _read(replace(log, text=own, exit_code=None))
    # A rank that the launcher reports dead may never have printed a line.
    if ending.victim and all(label.startswith("rank ") for label in streams):
        streams = {name: "" for name in ending.peers if name.startswith("rank ")} | streams
    relayed = tuple(
        _read(RankLog(mask(label), text, (label,))) for label, text in sorted(streams.items())
    )
    last = max(filter(None, (part.last_line_at for part in (ending, *relayed))), default=None)
    return replace(
        ending,
        role=Role.IDLE if ending.role is Role.QUIET else ending.role,
        shows_error=any(part.shows_error for part in (ending, *relayed)),
        last_line_at=last,
        exit_code=log.exit_code,
        relayed=relayed,
    )


def _read(log: RankLog) -> Ending:
    text = log.text
    if len(text) > TAIL_CHARACTERS:
        # The word that the cut falls in could be the rest of a secret.
        text = re.sub(r"\A\S+", "", text[-TAIL_CHARACTERS:], count=1)
    text = break_lines(text)
    lines, progress = last_lines(text)
    findings = unsurvived(find(lines), lines, progress, log.exit_code)
    if log.exit_code == 0:
        findings = [finding for finding in findings if finding.uncaught or not finding.raised]
    decision = decide(findings, lines)
    own_names = names.own_names(text, {line.process for line in lines})
    ending = Ending(
        log.name,
        decision.role,
        decision.cause,
        aliases=tuple(dict.fromkeys([*map(names.normal, log.aliases), *own_names])),
        last_line_at=stamped_at(lines),
        exited_at=log.exited_at,
        exit_code=log.exit_code,
        running=log.running,
    )
    if decision.finding:
        return _with_error(ending, decision, decision.finding, findings, lines)
    return _without_error(ending, lines, progress)


def _with_error(
    ending: Ending, decision: Decision, told: Finding, findings: list[Finding], lines: list[Line]
) -> Ending:
    key = told.line
    position = key.number - lines[0].number
    quoted = [line for finding in decision.related for line in _chain_lines(finding)]
    summary = quoting.summary(told)
    if told.marks in (Marks.EXIT, Marks.STALL, Marks.STOP, Marks.DEATH):
        # These say only that it ended, so what it was doing just before is worth reading.
        first = min(quoted).number - lines[0].number
        before = [line for line in lines[:first] if line.text][-_LAST_LINES:]
        quoted = before + ([key] if told.marks in (Marks.EXIT, Marks.STOP) else quoted)
        if decision.cause == "Unknown" and (error := _last_error(before)):
            summary = quoting.one_line(error.text)
    process = key.process
    ending = replace(
        ending,
        summary=summary,
        excerpt=quoting.excerpt(quoted, key),
        shows_error=True,
        doubtful=ending.victim and told.vague and ending.cause != "PeerLost",
        process=f"rank {process[4:]}" if process.startswith("rank") else "",
        failed_at=stamped_at(lines[: position + 1]),
        printed_at=printed_at(lines[position:]),
        collective=_collective(key, findings),
    )
    if joined := _JOINED.search(key.text):
        ending = replace(ending, absent_share=1 - int(joined[1]) / int(joined[2]))
    if ending.victim and told.marks is not Marks.REPORT:
        naming = [told, *(f for f in findings if f.marks is Marks.COMPLAINT)][:4]
    else:
        naming = sorted((f for f in findings if f.marks is Marks.REPORT), key=lambda f: f.vague)
    return replace(ending, peers=next(filter(None, map(_peers, naming)), ()))


def _without_error(ending: Ending, lines: list[Line], progress: int) -> Ending:
    last = [line for line in lines[-4 * _LAST_LINES :] if line.text][-_LAST_LINES:]
    ending = replace(ending, excerpt=quoting.excerpt(last))
    if cause_of_exit(str(ending.exit_code)) == "NativeCrash":
        summary = f"It crashed with exit code {ending.exit_code}, and printed no error."
        return replace(
            ending, role=Role.SUSPECT, cause="NativeCrash", summary=summary, shows_error=True
        )
    recent = [line for line in lines[progress:] if line.text]
    error = _last_error(recent[-_LAST_LINES if ending.exit_code else -1 :])
    if error and ending.exit_code != 0:
        return replace(ending, summary=quoting.one_line(error.text), shows_error=True)
    return ending


def _last_error(lines: list[Line]) -> Line | None:
    """Find a line that a program logged as an error, in words that no table knows."""
    for line in lines[::-1]:
        if line.form.kind is Kind.PROGRESS:
            break
        logged_error = line.form.level == "E" or ": error: " in line.text
        if logged_error and not best_hit(line.text, line.form.patterns):
            return line
    return None


def _chain_lines(finding: Finding | None) -> list[Line]:
    lines = []
    while finding:
        lines += finding.lines
        finding = finding.context
    return lines


def _peers(finding: Finding) -> tuple[str, ...]:
    said = [finding.raised or finding.lines[0], *finding.message]
    return names.peers_in(mask("\n".join(line.text for line in said)))


def _collective(key: Line, findings: list[Finding]) -> tuple[str, str] | None:
    """Return where this rank stood when it gave up, for comparing with the other ranks."""
    if fingerprint := _FINGERPRINT.search(key.text):
        return "", mask(fingerprint[1])
    if not (work := _TIMED_OUT.search(key.text)):
        return None
    group = next((m[1] for f in findings[:8] if (m := _GROUP.search(f.line.text))), "0")
    return f"{group}/{work[1]}", f"{work[2]} {work[3] if work[2] in _SAME_SIZE else ''}"
