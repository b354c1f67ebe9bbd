"""Tells the errors that a process got over from those that ended it.

An error doesn't count if any rank's progress or a retry follows it. Nor does noise after training
has finished, an error in Python's own housekeeping such as `__del__`, or what goes wrong while a
failed process cleans up. If nothing else fails, neither do up to 30 s of warnings that the TCPStore
has closed, or the error of a tool that the program called, such as a compiler.
"""

import re
from collections import Counter
from datetime import timedelta
from functools import lru_cache

from reconciler.logs.one_process.errors import LoggedError
from reconciler.logs.parse.lines import LineKind, LogLine, printed_at, shape_of
from reconciler.logs.patterns.signature import Marks
from reconciler.model.causes import GPU_HARDWARE, KERNEL_FAULT

_HANDLED = re.compile(
    r"(?i)retry|retries left|trying again|try again in|falling back|fall back|ignoring"
    r"|skipp(?:ing|ed)|continuing|recovered|reconnect|resuming|reducing|halving"
    r"|thrown while requesting|will (?:use|be disabled)"
    r"|(?:using|running on|defaulting to|switching to) (?:the )?cpu"
)
_GAVE_UP = re.compile(r"(?i)giving up|gave up|exhausted|max(?:imum)? retries|no more retries")
_CLEANING_UP = re.compile(r"(?i)kill|shut|clean|exit|upload|flush|destroy|clos|elastic|_allocator")
# No process gets over these.
LASTING_CAUSES = (GPU_HARDWARE, KERNEL_FAULT)
# An error that was caught and logged has been survived after this many ordinary lines.
_LINES_OF_RECOVERY = 8
# Of a flood of errors, this many at its start and at its end are weighed, and the first of each
# process in between.
_MOST_FINDINGS = 64
_NEAR_LINES = 300
_ROUTINE_ERRORS = 6
_FINISHED = re.compile(
    r"(?:training|fine-?tuning) (?:is |has )?(?:complete|finished|done|ended|succeeded)"
    r"|(?:finished|completed|done) training|successfully finished|fit` stopped"
    r"|'train_runtime'|after training is done|status: succeeded|job '\S+' succeeded"
    r"|exits successfully|job completed successfully|reporting training success"
    r"|training (?:took|time:?) \d+:\d\d|saved (?:the )?final (?:model|checkpoint)"
    r"|final validation metrics|\* train metrics \*|exiting program (?:at|after) "
)
# The first process to exit takes the run's store with it, and the others warn until they exit too.
_STORE_CLOSED = re.compile(
    r"(?:recvValue|sendBytes) failed|flag on TCPStore|keep-alive heartbeat|shutdown the rendezvous"
)
_LONGEST_EXIT = timedelta(seconds=30)
# Programs call these tools to see what is there, and go on when they fail.
_OF_A_TOOL = re.compile(
    r"collect2: |LINK : |\.(?:c|cc|cpp|cu|h):\d+:\d+: |ld\.so: |pip's dependency|git repository"
    r"|git root error"
)
# Native libraries and daemons go on after what they log as an error. What ends them is fatal.
_OF_A_LIBRARY = re.compile(r"\.(?:cc|cpp|c|h):\d+[\]:] |^slurmstepd|^\(raylet|^\[\w+ @ 0x|\[NeMo E")
_KILLED = re.compile(r"^Killed$|\d Killed  ")
_WORDS = re.compile("[A-Za-z]+")
_STARTED_AGAIN = re.compile(r"(?i)resum|restor|restart|loading|loaded|initiali[sz]|starting")


def unsurvived(
    findings: list[LoggedError], lines: list[LogLine], progress: int, exit_code: int | None
) -> list[LoggedError]:
    """Keep the findings that belong to the ending. `progress` counts the lines before that."""
    begins = lines[progress - 1].number if progress else -1
    earlier = [finding for finding in findings if finding.line.number <= begins][-_MOST_FINDINGS:]
    recent = [finding for finding in findings if finding.line.number > begins]
    if has_finished(lines, progress) and not any(map(_is_final, recent)) and not exit_code:
        return []
    recent = _without_flood(_without_own_kill(recent))
    if not exit_code and not any(map(_ends_a_process, recent)):
        recent = _without_routine(_without_old(recent, lines, progress))
    findings = earlier + recent
    kept = [each for each in recent if not _was_handled(each, recent, lines, progress)]
    kept += [each for each in earlier if _cancelled_for_good(each, lines)]
    if lines and " Exit code " in lines[-1].text:
        # Paddle reports a failure, and then prints that process's last lines, progress and all.
        kept += [each for each in earlier if " status failed cmd " in each.line.text]
    # A launcher that has reported an exit and is followed by progress has restarted its workers.
    restart = max((i for i, found in enumerate(earlier) if found.marks is Marks.EXIT), default=-1)
    raised = [found for found in findings[restart + 1 :] if found.raised and not found.warning]
    errors = [f for f in kept if f.marks in (Marks.FAULT, Marks.COMPLAINT) and not f.warning]
    exited = exit_code == 1 or any(f.hit and f.hit.code == "1" for f in kept)
    is_kept = set(kept)
    fatal = [
        found
        for found in raised
        if found not in is_kept
        and found.marks is not Marks.NOTHING
        and not any(error.line.process == found.line.process for error in errors)
        and _ended_its_process(found, lines, exited and not errors, found in recent)
    ]
    return sorted(fatal + kept, key=lambda finding: finding.line.number)


def has_finished(lines: list[LogLine], progress: int) -> bool:
    """The words may be in the last line of progress, as where a trainer sums up its metrics."""
    return any(
        _says_finished(shape_of(line.text[:400]))
        for line in lines[max(0, progress - 1) : progress + _NEAR_LINES]
        if line.form.kind in (LineKind.TEXT, LineKind.PROGRESS) and line.form.level in ("", "I")
    )


@lru_cache(maxsize=1024)
def _says_finished(shape: bytes) -> bool:
    return bool(_FINISHED.search(shape.decode().lower()))


def is_handled(line: LogLine) -> bool:
    return bool(_HANDLED.search(line.text)) and not _GAVE_UP.search(line.text)


def is_from_a_tool(line: LogLine) -> bool:
    return bool(_OF_A_TOOL.search(line.text))


def is_from_a_library(line: LogLine) -> bool:
    return bool(_OF_A_LIBRARY.search(line.text, 0, 200))


def may_be_orderly_exit(errors: list[LoggedError]) -> bool:
    if not errors or not all(e.warning and _STORE_CLOSED.search(e.line.text) for e in errors):
        return False
    first = printed_at([errors[0].line])
    last = printed_at([errors[-1].line])
    return bool(first and last and abs(last - first) <= _LONGEST_EXIT)


def _cancelled_for_good(finding: LoggedError, lines: list[LogLine]) -> bool:
    """Only a job that Slurm has queued again gets over being cancelled."""
    return " CANCELLED AT " in finding.line.text and not any(
        _STARTED_AGAIN.search(line.text) for line in finding.message + _after(finding, lines)
    )


def _is_final(finding: LoggedError) -> bool:
    """After training has finished, only a process that dies makes a failure.

    Ray then kills its workers, which may crash. If that matters, its driver raises an error.
    """
    if " pid=" in finding.line.process or finding.line.text.startswith("(raylet"):
        return False
    return _ends_a_process(finding)


def _ends_a_process(finding: LoggedError) -> bool:
    is_report = finding.marks in (Marks.EXIT, Marks.REPORT, Marks.DEATH, Marks.STOP)
    timed_out = finding.hit is not None and finding.hit.signature.cause == "CollectiveTimeout"
    return not finding.warning and (finding.uncaught or is_report or timed_out)


def _without_old(
    findings: list[LoggedError], lines: list[LogLine], progress: int
) -> list[LoggedError]:
    """Standard error is read after standard output, so only the clock shows what came last.

    One logger's clock may be in another time zone, so the next line that is dated must agree.
    """
    progress_at = printed_at(lines[:progress][-1:])
    if not progress_at:
        return findings

    def is_old(finding: LoggedError) -> bool:
        at = printed_at([finding.line, finding.lines[0], *filter(None, [finding.before])])
        next_at = printed_at(_after(finding, lines))
        return at is not None and max(at, next_at or at) + _LONGEST_EXIT < progress_at

    return [each for each in findings if _is_lasting(each) or not is_old(each)]


def _without_routine(findings: list[LoggedError]) -> list[LoggedError]:
    """A process dies only once, so one that prints exception after exception is catching them."""
    counts = Counter(each.line.process for each in findings if each.raised and not each.hit)
    catching = {process for process, count in counts.items() if count >= _ROUTINE_ERRORS}
    if not catching - {""}:
        return findings
    return [each for each in findings if each.hit or not each.line.process]


def _is_lasting(finding: LoggedError) -> bool:
    return finding.hit is not None and finding.hit.signature.cause in LASTING_CAUSES


def _without_own_kill(findings: list[LoggedError]) -> list[LoggedError]:
    """Lightning's first process kills itself once a child has failed, and the shell says so."""
    if not any("Forcefully terminating" in each.line.text for each in findings):
        return findings
    return [each for each in findings if not _KILLED.search(each.line.text)]


def _without_flood(findings: list[LoggedError]) -> list[LoggedError]:
    if len(findings) <= 2 * _MOST_FINDINGS:
        return findings
    seen: Counter[tuple[str, Marks]] = Counter()
    kept = findings[:_MOST_FINDINGS]
    for finding in findings[_MOST_FINDINGS:-_MOST_FINDINGS]:
        seen[finding.line.process, finding.marks] += 1
        if seen[finding.line.process, finding.marks] <= 2:
            kept.append(finding)
    return kept + findings[-_MOST_FINDINGS:]


def _ended_its_process(
    finding: LoggedError, lines: list[LogLine], exit_unexplained: bool, recent: bool
) -> bool:
    """Progress can follow a fatal error: from a sibling process, or from a buffer on exit."""
    if not (finding.uncaught or recent) or _is_said_to_be_handled(finding, _after(finding, lines)):
        return False
    if exit_unexplained:
        return True
    process = finding.line.process
    return (
        process.startswith("rank")
        and any("in <module>" in line.text for line in finding.lines[:4])
        and not any(
            line.form.kind is LineKind.PROGRESS and (line.process == process or line.form.logged)
            for line in _after(finding, lines)[3:]
        )
    )


def _was_handled(
    finding: LoggedError, recent: list[LoggedError], lines: list[LogLine], progress: int
) -> bool:
    if finding.uncaught or finding.warning or finding.marks not in (Marks.FAULT, Marks.COMPLAINT):
        return False
    if not finding.raised and finding.marks is Marks.COMPLAINT:
        return False
    if not (finding.raised or finding.hit) and is_from_a_tool(finding.line):
        return True
    after = _after(finding, lines)
    ordinary = sum(map(_is_ordinary, after[:200]))
    later = [f for f in recent[-40:] if f.line.number > finding.line.number and not f.warning]
    failed_again = any(
        f.marks is Marks.COMPLAINT or (f.marks is Marks.FAULT and f.uncaught) for f in later
    )
    if _is_said_to_be_handled(finding, after):
        is_warning = finding.before and finding.before.form.level == "W"
        return bool(ordinary or failed_again or is_warning or not finding.raised)
    if progress and any(_is_next_step(line, lines[progress - 1]) for line in after):
        return not _is_lasting(finding)
    if finding.raised:
        announced = finding.before and finding.before.form.level in ("E", "F")
        return ordinary >= (1 if failed_again and not announced else _LINES_OF_RECOVERY)
    if not finding.hit or _is_lasting(finding):
        return False
    if failed_again or any(f.marks is Marks.STOP for f in later):
        return bool(ordinary or finding.vague)
    return ordinary >= _LINES_OF_RECOVERY


def _is_next_step(line: LogLine, step: LogLine) -> bool:
    is_progress = line.form.kind is LineKind.PROGRESS and line.number > step.number
    return is_progress and _WORDS.findall(line.text) == _WORDS.findall(step.text)


def _is_ordinary(line: LogLine) -> bool:
    """A launcher logs its cleaning up at the same level as a program logs its work."""
    ordinary = line.form.level == "I" or line.form.kind in (LineKind.BAR, LineKind.PROGRESS)
    return ordinary and not _CLEANING_UP.search(line.text)


def _is_said_to_be_handled(finding: LoggedError, after: list[LogLine]) -> bool:
    if not finding.raised:
        near = [finding.line, *finding.message[:1]]
    else:
        near = [*filter(None, [finding.before]), *finding.message[:1], *after[:1]]
        near = [line for line in near if line.form.logged or len(line.text) < 80]
        if finding.uncaught and finding.before in near:
            # The last retry's warning comes just before the traceback that ends the program.
            near.remove(finding.before)
    return any(map(is_handled, near))


def _after(finding: LoggedError, lines: list[LogLine]) -> list[LogLine]:
    start = finding.lines[-1].number - lines[0].number + 1
    return lines[start : start + _NEAR_LINES]
