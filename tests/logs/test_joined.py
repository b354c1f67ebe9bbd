"""Ranks' logs that were joined into one file."""

import pytest

from tests.logs.samples import RECORDED, as_files, judge
from tests.logs.texts import OOM, STEPS, labelled, lost, raised, stamped, timed_out

OWN_ERRORS = [name for name in RECORDED if name.startswith(("exception", "slow-exit", "two-per"))]


@pytest.mark.parametrize("stamps", [True, False])
@pytest.mark.parametrize("name", OWN_ERRORS)
def test_the_error_is_the_same_as_from_separate_files(name, stamps):
    logs = as_files(RECORDED[name], stamps)
    apart = judge(logs)
    for texts in (list(logs.values()), list(logs.values())[::-1]):
        found = judge({"all.log": "\n".join(texts)})
        assert (found.scope, found.cause, found.summary) == ("one", apart.cause, apart.summary)


@pytest.mark.parametrize(
    ("text", "label"),
    [
        (STEPS + raised(OOM, 1) + STEPS + lost(rank=0) + STEPS * 300 + lost(rank=2), "rank 1"),
        (STEPS + raised(OOM) + STEPS + lost(), "log 1 in the file"),
        (f"==> a <==\n{raised(OOM)}\n==> b <==\n{STEPS}{lost()}", "log 1 in the file"),
    ],
)
def test_logs_without_times(text, label):
    found = judge({"all.log": text})
    assert (found.label, found.cause) == (label, "GpuOutOfMemory")


@pytest.mark.parametrize(
    "text",
    [
        stamped(0, STEPS) + stamped(10, raised(OOM)) + stamped(20, STEPS) + stamped(30, lost()),
        STEPS + raised(OOM) + STEPS.replace("step ", "step 1") + lost(),
    ],
)
def test_a_restart_is_no_join(text):
    assert judge({"rank0.log": text}).cause == "PeerLost"


@pytest.mark.parametrize("complaint", [lost(), timed_out(0)])
def test_a_victims_word_blames_nobody(complaint):
    assert judge({"a": complaint, "b": complaint}).error_kind is None
    assert judge({"a": complaint, "b": STEPS}).error_kind is None


@pytest.mark.parametrize(
    "logs",
    [
        {"a": lost("private-1"), "b": lost("private-1")},
        {"a": labelled("private-1: ", lost("private-2")) + labelled("private-2: ", STEPS)},
        {"a": labelled("private-1: ", raised(OOM)), "b": "Server listening on :: port 22."},
    ],
)
def test_why_quotes_no_name_from_a_log(logs):
    assert "private" not in judge(logs).why
