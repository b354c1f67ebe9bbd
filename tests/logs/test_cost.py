"""The work for one log is bounded, and can be done ahead in a thread."""

import time

import pytest

from reconciler.logs.digest import ScannedLog, read_ending
from reconciler.logs.model import RankLog
from reconciler.model.log_requests import TAIL_BYTES
from tests.logs.samples import RECORDED, as_files
from tests.logs.texts import raised

FILLERS = ("-", "--a_key", "%3A%2F%2F", "://a:", " a:@", "sk-a-", "a/auth:a ", "\t", "\x1b]")


@pytest.mark.parametrize(
    "text",
    [
        *(raised(f"RuntimeError: token {filler * 16_000}"[:16_000]) * 8 for filler in FILLERS),
        "AError\r" * (TAIL_BYTES // 7),
    ],
    ids=[*FILLERS, "a flood of errors"],
)
def test_a_hostile_log_costs_little_cpu(text):
    """The worst of these takes about 0.1 s. The limit leaves room for a slow machine."""
    began = time.process_time()
    assert read_ending(RankLog("a", text)).shows_error
    assert time.process_time() - began < 0.8


@pytest.mark.parametrize("exit_code", [None, 0, 1, 2, 139])
def test_a_scanned_log_ends_as_its_text_does(exit_code):
    for attempt in list(RECORDED.values())[::5]:
        for name, text in as_files(attempt).items():
            scanned = read_ending(RankLog(name, ScannedLog(text), exit_code=exit_code))
            assert scanned == read_ending(RankLog(name, text, exit_code=exit_code))
