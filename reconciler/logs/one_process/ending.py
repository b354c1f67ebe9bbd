"""Digests one log into its ending, so that the text can be dropped."""

import re
from collections import Counter

from msgspec.structs import replace

from reconciler.logs import excerpts, peer_names
from reconciler.logs.matching import best_hit
from reconciler.logs.model import Ending, RankLog, Role
from reconciler.logs.one_process.deciding import DecidingError, cause_of_exit, decide
from reconciler.logs.one_process.errors import LoggedError, find
from reconciler.logs.one_process.survival import unsurvived
from reconciler.logs.parse import joined, labels
from reconciler.logs.parse.lines import (
    TAIL_CHARACTERS,
    LineKind,
    LogLine,
    break_lines,
    last_lines,
    printed_at,
    stamped_at,
    tidy,
)
from reconciler.logs.patterns.signature import Marks
from reconciler.util.secrets import mask

_LAST_LINES = 10
_TIMED_OUT = re.compile(r"WorkNCCL\(SeqNum=(\d+), OpType=(\w+)(?:, NumelIn=(\d+))?")
_GROUP = re.compile(r"\[PG (?:ID )?(\d+)")
_FINGERPRINT = re.compile(r"is running collective: CollectiveFingerPrint\(([^)]{0,300})")
_JOINED = re.compile(r"(\d{1,6})/([1-9]\d{0,5}) clients joined")
# These operations take the same number of elements from every rank.
_SAME_SIZE = ("ALLREDUCE", "BROADCAST", "_ALLGATHER_BASE", "_REDUCE_SCATTER_BASE")


class ScannedLog(str):
    """A log's text, of which the costly part of the reading has been done.

    Making one takes up to some tenths of a second, so a server does that in a thread. It can be
    passed on as any text is, and `read_ending` then takes next to no time.
    """

    def __init__(self, text: str) -> None:
        self.scan = _Scan(text)
        # Other codes make no difference to which errors count.
        for exit_code in (None, 0, 1):
            self.scan.own.judged(exit_code)


def read_ending(log: RankLog) -> Ending:
    """Say how one log ends. A launcher's log also gives the endings of the ranks that it relays."""
    scan = log.text.scan if isinstance(log.text, ScannedLog) else _Scan(log.text)
    if not scan.relayed:
        return scan.own.ending(log)
    ending = scan.own.ending(replace(log, exit_code=None))
    parts = (ending, *scan.relayed)
    return replace(
        ending,
        role=Role.IDLE if ending.role is Role.QUIET else ending.role,
        shows_error=any(part.shows_error for part in parts),
        last_line_at=max(filter(None, (part.last_line_at for part in parts)), default=None),
        exit_code=log.exit_code,
        relayed=scan.relayed,
        may_lack_ranks=scan.may_lack_ranks,
    )


class _Scan:
    """A log's own lines, and the endings of the ranks whose output it holds."""

    def __init__(self, text: str) -> None:
        text = tidy(text)
        self.may_lack_ranks = False
        streams = labels.split(text)
        self.own = _Stream(streams.pop("", "") if streams else text)
        relayed = self._labelled(streams) if streams else self._joined(text)
        self.relayed = tuple(sorted(relayed, key=lambda part: (part.victim, part.role)))

    def _labelled(self, streams: dict[str, str]) -> list[Ending]:
        launcher = self.own.judged(None)
        # A rank that the launcher reports dead may never have printed a line.
        if launcher.victim and all(label.startswith("rank ") for label in streams):
            streams = {name: "" for name in launcher.peers if name.startswith("rank ")} | streams
        endings = []
        for label, text in sorted(streams.items()):
            ending = _Stream(text).ending(RankLog(mask(label), "", (label,)))
            endings.append(replace(ending, name_is_quoted=not label.startswith("rank ")))
        return endings

    def _joined(self, text: str) -> list[Ending]:
        texts = joined.split(text)
        if not texts and self.own.judged(None).role in (Role.VICTIM, Role.STOPPED):
            texts = joined.split_without_times(text)
        parts = [_Stream(part).ending(RankLog("", "")) for part in texts]
        # A program's own times also go back when it flushes a buffer after its error.
        self.may_lack_ranks = not joined.is_stamped(text)
        if sum(part.shows_error for part in parts) < (2 if self.may_lack_ranks else 1):
            return []
        self.own = _Stream("")
        ranks = Counter(part.process for part in parts)
        return [
            replace(part, name=part.process)
            if part.process and ranks[part.process] == 1
            else replace(part, name=f"log {number} in the file")
            for number, part in enumerate(parts, 1)
        ]


class _Stream:
    """The output of one rank. It remembers its ending for each set of errors that may count."""

    def __init__(self, text: str) -> None:
        if len(text) > TAIL_CHARACTERS:
            # The word that the cut falls in could be the rest of a secret.
            text = re.sub(r"\A\S+", "", text[-TAIL_CHARACTERS:], count=1)
        text = break_lines(text)
        self._lines, self._progress = last_lines(text)
        self._found = find(self._lines)
        self._names = peer_names.own_names(text, {line.process for line in self._lines})
        self._by_exit_code: dict[int | None, Ending] = {}
        self._by_findings: dict[tuple[LoggedError, ...], Ending] = {}

    def ending(self, log: RankLog) -> Ending:
        judged = self.judged(log.exit_code)
        ending = replace(
            judged,
            name=log.name,
            aliases=tuple(dict.fromkeys([*map(peer_names.normal, log.aliases), *judged.aliases])),
            exited_at=log.exited_at,
            exit_code=log.exit_code,
            running=log.running,
        )
        return ending if ending.shows_error else _without_error(ending, self._lines, self._progress)

    def judged(self, exit_code: int | None) -> Ending:
        """Return what the findings alone say."""
        code = exit_code if exit_code in (0, 1) else None
        if code not in self._by_exit_code:
            findings = unsurvived(self._found, self._lines, self._progress, code)
            if code == 0:
                findings = [each for each in findings if each.uncaught or not each.raised]
            key = tuple(findings)
            if key not in self._by_findings:
                self._by_findings[key] = self._judge(findings)
            self._by_exit_code[code] = self._by_findings[key]
        return self._by_exit_code[code]

    def _judge(self, findings: list[LoggedError]) -> Ending:
        lines = self._lines
        decision = decide(findings, lines)
        ending = Ending(
            name="",
            role=decision.role,
            cause=decision.cause,
            aliases=tuple(self._names),
            last_line_at=stamped_at(lines),
        )
        if decision.finding:
            return _with_error(ending, decision, decision.finding, findings, lines)
        last = [line for line in lines[-4 * _LAST_LINES :] if line.text][-_LAST_LINES:]
        return replace(ending, excerpt=excerpts.excerpt(last))


def _with_error(
    ending: Ending,
    decision: DecidingError,
    told: LoggedError,
    findings: list[LoggedError],
    lines: list[LogLine],
) -> Ending:
    key = told.line
    position = key.number - lines[0].number
    quoted = [line for finding in decision.related for line in _chain_lines(finding)]
    summary = excerpts.summary(told)
    if told.marks in (Marks.EXIT, Marks.STALL, Marks.STOP, Marks.DEATH):
        # These say only that it ended, so what it was doing just before is worth reading.
        first = min(quoted).number - lines[0].number
        before = [line for line in lines[:first] if line.text][-_LAST_LINES:]
        quoted = before + ([key] if told.marks in (Marks.EXIT, Marks.STOP) else quoted)
        if decision.cause == "Unknown" and (error := _last_error(before)):
            summary = excerpts.one_line(error.text)
    process = key.process
    ending = replace(
        ending,
        summary=summary,
        excerpt=excerpts.excerpt(quoted, key),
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


def _without_error(ending: Ending, lines: list[LogLine], progress: int) -> Ending:
    if cause_of_exit(str(ending.exit_code)) == "NativeCrash":
        summary = f"It crashed with exit code {ending.exit_code}, and printed no error."
        return replace(
            ending, role=Role.SUSPECT, cause="NativeCrash", summary=summary, shows_error=True
        )
    recent = [line for line in lines[progress:] if line.text]
    error = _last_error(recent[-_LAST_LINES if ending.exit_code else -1 :])
    if error and ending.exit_code != 0:
        return replace(ending, summary=excerpts.one_line(error.text), shows_error=True)
    return ending


def _last_error(lines: list[LogLine]) -> LogLine | None:
    """Find a line that a program logged as an error, in words that no table knows."""
    for line in lines[::-1]:
        if line.form.kind is LineKind.PROGRESS:
            break
        logged_error = line.form.level == "E" or ": error: " in line.text
        if logged_error and not best_hit(line.text, line.form.patterns):
            return line
    return None


def _chain_lines(finding: LoggedError | None) -> list[LogLine]:
    lines = []
    while finding:
        lines += finding.lines
        finding = finding.context
    return lines


def _peers(finding: LoggedError) -> tuple[str, ...]:
    said = [finding.raised or finding.lines[0], *finding.message]
    return peer_names.peers_in(mask("\n".join(line.text for line in said)))


def _collective(key: LogLine, findings: list[LoggedError]) -> tuple[str, str] | None:
    """Return where this rank stood when it gave up, for comparing with the other ranks."""
    if fingerprint := _FINGERPRINT.search(key.text):
        return "", mask(fingerprint[1])
    if not (work := _TIMED_OUT.search(key.text)):
        return None
    group = next((m[1] for f in findings[:8] if (m := _GROUP.search(f.line.text))), "0")
    return f"{group}/{work[1]}", f"{work[2]} {work[3] if work[2] in _SAME_SIZE else ''}"
