"""The patterns, against the real lines in `data/lines`."""

import re
from pathlib import Path
from typing import NamedTuple

import pytest

from reconciler.logs.diagnosis import read_ending
from reconciler.logs.matching import PATTERNS, SIGNATURES
from reconciler.logs.model import RankLog
from reconciler.model.causes import OF_LOGS
from tests.logs.texts import STEPS, raised


class RealLine(NamedTuple):
    text: str
    role: str
    cause: str
    followed_by: str


HEADING = re.compile(r"== (\w+) (\w+)(?:, if followed by (.+))?")
EXCEPTION = re.compile(r"[\w.]*(?:[Ee]rror\w*|Exception|Interrupt|Exit|exceptions\.\w+)(?:[:(]|$)")


def read_lines(path):
    """Under a heading, `@` names the source of the lines that follow it."""
    heading = None
    source = None
    for text in path.read_text().splitlines():
        if text.startswith("== "):
            heading = HEADING.fullmatch(text)
            source = None
        elif text.startswith("@ "):
            source = text
        elif text and not text.startswith("# "):
            assert heading and source, f"{path.name} gives no heading or no source for: {text}"
            yield RealLine(text, role=heading[1], cause=heading[2], followed_by=heading[3])


FILES = sorted((Path(__file__).parent / "data/lines").glob("*.txt"))
REAL_LINES = [line for path in FILES for line in read_lines(path)]


def printed(text):
    return raised(text) if EXCEPTION.match(text) else f"{text}\n"


@pytest.mark.parametrize("line", REAL_LINES, ids=lambda line: line.text[:80])
def test_a_real_line_at_the_end_of_a_log_gives_its_role_and_cause(line):
    log = STEPS + printed(line.text)
    if line.followed_by:
        log += printed(line.followed_by)
    ending = read_ending(RankLog("pod", log))
    assert (ending.role.name, ending.cause) == (line.role, line.cause)
    assert ending.shows_error == (line.role not in ("QUIET", "IDLE"))


def test_every_pattern_matches_a_real_line():
    texts = [line.text.lower() for line in REAL_LINES]
    without_a_line = [
        pattern.source
        for pattern in PATTERNS
        if not any(re.search(pattern.source, text) for text in texts)
    ]
    assert without_a_line == []


@pytest.mark.parametrize(
    ("role", "cause", "text"),
    [
        ("FAULT", "Exception", "KeyError: 'CUDA out of memory'"),
        ("FAULT", "Exception", "ValueError: could not convert string to float: 'banana'"),
        ("FAULT", "Exception", "RuntimeError: DefaultCPUAllocator: can't allocate memory"),
        ("FAULT", "Exception", "DistNetworkError: The server socket has failed to listen"),
        ("QUIET", "Unknown", "INFO sample: CUDA out of memory"),
        ("QUIET", "Unknown", "prompt: why do I get CUDA error: uncorrectable ECC error?"),
        ("QUIET", "Unknown", "WARNING CUDA out of memory, so the batch is skipped"),
        ("QUIET", "Unknown", "[W socket.cpp:697] [c10d] The client socket has failed to connect"),
        ("QUIET", "Unknown", "3 aborted requests"),
    ],
)
def test_a_line_that_only_resembles_a_known_message_is_not_taken_for_it(role, cause, text):
    ending = read_ending(RankLog("pod", STEPS + printed(text)))
    assert (ending.role.name, ending.cause) == (role, cause)


def test_every_pattern_is_quick_to_rule_out_and_cannot_backtrack_far():
    assert {signature.cause for signature in SIGNATURES} == set(OF_LOGS)
    for pattern in PATTERNS:
        re.compile(pattern.source)
        assert len(pattern.literal) >= 3, pattern.source
        unescaped = re.sub(r"\\.|\(\?P<", "", pattern.source)
        assert unescaped == unescaped.lower(), pattern.source
        assert not re.search(r"[*+]|,}", unescaped), pattern.source


LAUNCH_FAILURE = "RuntimeError: CUDA error: unspecified launch failure"
ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
BROKEN = (46, 48, 54, 62, 64, 74, 79, 95, 110, 119, 120, 136, 140, 143, 151, 155, 156, 158)


@pytest.mark.parametrize(
    ("xids", "error", "cause"),
    [
        *(([f"{xid}, pid=71"], LAUNCH_FAILURE, "GpuHardware") for xid in BROKEN),
        *(([f"{xid}, pid=71"], LAUNCH_FAILURE, "KernelFault") for xid in (13, 31, 43, 63, 123)),
        (["145, RLW_CTRL Fatal XC0 i0 Link 00"], LAUNCH_FAILURE, "GpuHardware"),
        (["145, RLW_CTRL Nonfatal XC0 i0 Link 00"], LAUNCH_FAILURE, "KernelFault"),
        (["109, pid=71, CTX SWITCH TIMEOUT"], LAUNCH_FAILURE, "GpuTransient"),
        (["94, pid=71, Contained: SM (0x1)"], LAUNCH_FAILURE, "GpuTransient"),
        (["94, pid=71, Contained: SM (0x1)"], ECC, "GpuTransient"),
        (["94, pid=71, Contained: SM (0x1)", "48, pid=71"], ECC, "GpuHardware"),
        (["94, pid=71, Contained: SM (0x1)"], "KeyError: 'labels'", "Exception"),
    ],
)
def test_an_xid_says_whose_fault_an_error_is(xids, error, cause):
    reports = "".join(f"NVRM: Xid (PCI:0000:3b:00): {xid}\n" for xid in xids)
    ending = read_ending(RankLog("pod", STEPS + reports + raised(error)))
    assert ending.cause == cause
    assert ending.error_kind == ("SYSTEM" if cause.startswith("Gpu") else "USER")
