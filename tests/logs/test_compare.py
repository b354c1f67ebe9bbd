"""Which rank is the culprit, and when the logs don't say."""

import pytest

from reconciler.logs.diagnosis import named_peers, read_ending
from reconciler.logs.model import RankLog
from reconciler.util.times import parse_time
from tests.logs.samples import judge
from tests.logs.texts import (
    OOM,
    SSHD,
    STEPS,
    STOPPED,
    labelled,
    lost,
    raised,
    stamped,
    timed_out,
    torchrun,
)

BUG = raised("ValueError: bad batch")
ECC = raised("RuntimeError: CUDA error: uncorrectable ECC error encountered")
RESET = raised("ConnectionResetError: [Errno 104] Connection reset by peer")
MISSED = raised(
    "torch.distributed.DistStoreError: Timed out waiting for clients. 2/3 clients joined."
)
UNCONNECTED = raised("DistNetworkError: The client socket has timed out after 60s")
INTERNAL = raised("RuntimeError: NCCL error: ncclInternalError: Internal check failed.")
BARRIER = raised("RuntimeError: [Rank 0]: Rank 2 failed to pass monitoredBarrier in 2000 ms")
JAX = raised(
    "jaxlib.xla_extension.XlaRuntimeError: DEADLINE_EXCEEDED: Barrier timed out. Id: x.\n"
    "The first task at the barrier: /job:jax_worker/replica:0/task:1. Some timed out task names:\n"
    "/job:jax_worker/replica:0/task:2"
)
MPIRUN = "mpirun detected that one or more processes exited with non-zero status, thus causing\n"
MPIRUN += "  Process name: [[29973,1],5]\n"
SIGNAL = "mpirun noticed that process rank 5 with PID 0 on node w-2 exited on signal 6 (Aborted).\n"

# Rank N has the IP 10.0.0.N. The answer is the culprit's number, or else the scope.
RUNS = {
    "the named one of two silent": ([lost("10.0.0.2"), "", ""], 2),
    "two silent, and neither named": ([timed_out(0), "", STOPPED], "unknown"),
    "two silent, and both named": ([lost("10.0.0.2"), lost("10.0.0.3"), "", ""], "unknown"),
    "the earliest complaint": (
        [stamped(9, lost("10.0.0.2")), stamped(1, lost("10.0.0.3")), "", ""],
        3,
    ),
    "a victim is named": ([lost("10.0.0.1"), lost("10.0.0.0"), lost("10.0.0.1")], "unknown"),
    "a later victim is named": ([lost("10.0.0.1"), timed_out(1), ""], 2),
    "a named rank that was stopped later": (
        [stamped(9, lost("10.0.0.1")), stamped(8, STOPPED), stamped(1, STOPPED)],
        "unknown",
    ),
    "a rank's number": ([BARRIER, "", ""], 2),
    "a number that is no log's": ([BARRIER, "[rank2]: hello\n", ""], 1),
    "a late task": ([JAX, "", ""], 2),
    "a task without a log": ([JAX, ""], "unknown"),
    "an absent rank without a log": ([MISSED, ""], "unknown"),
    "a rank that couldn't connect": ([MISSED, STOPPED, UNCONNECTED], 2),
    "one vague complaint": ([INTERNAL, STOPPED], "unknown"),
    "many vague complaints": ([INTERNAL, INTERNAL, ""], 2),
    "a logged error among the stopped": ([lost(), STOPPED, "ERROR no such dataset"], 2),
    "a logged error that may be a complaint": ([lost(), STOPPED, "ERROR peer went"], "unknown"),
    "an absent rank": ([MISSED, lost(), ""], 2),
    "an own error outranks a name": ([lost("10.0.0.1"), "", BUG], 2),
    "unless it came much later": ([stamped(1, lost("10.0.0.1")), "", stamped(9, BUG)], 1),
    "a reset yields to a name": ([lost("10.0.0.1"), "", RESET], 1),
    "a reset yields to a bug": ([BUG, RESET, lost()], 0),
    "hardware outranks other errors": ([BUG, ECC, lost()], 1),
    "two errors at once": ([BUG, raised(OOM), lost()], "unknown"),
    "two errors in turn": ([stamped(9, BUG), stamped(1, raised(OOM)), lost()], 1),
    "half fail alike": ([BUG, BUG, lost(), lost()], "unknown"),
    "most fail alike before the rest are stopped": ([BUG, BUG, STOPPED], "all"),
    "all run out of memory": ([raised(OOM), raised(OOM.replace("2.00", "3.10"))], "all"),
    "all crash": ([torchrun(-11), torchrun(-11)], "all"),
    "two ranks in two collectives": ([timed_out(0), timed_out(1, 7, "BROADCAST")], "unknown"),
    "another collective, further on": (
        [timed_out(0), timed_out(1), timed_out(2, 9, "BROADCAST")],
        "unknown",
    ),
    "an idle worker isn't silent": ([timed_out(0), SSHD], "unknown"),
    "a launcher's own error": ([BUG, SSHD, SSHD], 0),
    "a relayed error on an unknown worker": ([BUG + MPIRUN, SSHD, SSHD], "unknown"),
    "the same with tags": ([labelled("[1,5]<stderr>:", BUG) + MPIRUN, SSHD, SSHD], "unknown"),
    "a relayed error on a named worker": ([ECC + SIGNAL, SSHD, SSHD], 2),
    "the same with tags, too": ([labelled("[1,5]<stderr>:", ECC) + SIGNAL, SSHD, SSHD], 2),
    "every relayed worker fails alike": (
        [labelled("w-1: ", BUG) + labelled("w-2: ", BUG), SSHD, SSHD],
        "all",
    ),
    "labels within a rank's own file": ([labelled("0: ", lost()), labelled("1: ", BUG)], 1),
}


def logs(texts):
    return [RankLog(f"rank{n}.log", text, (f"10.0.0.{n}",)) for n, text in enumerate(texts)]


def answer(found):
    return int(found.culprit[4:-4]) if found.scope == "one" else found.scope


def at(second):
    return parse_time(f"2026-03-02T10:00:{second:02}Z")


@pytest.mark.parametrize(("texts", "expected"), RUNS.values(), ids=RUNS)
def test_runs(texts, expected):
    assert answer(judge(logs(texts))) == expected


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        ([timed_out(0), timed_out(1), STEPS], "unknown"),
        ([lost("10.0.0.1"), STEPS], 1),
        ([lost(), BUG], 1),
        ([BUG], "unknown"),
        ([ECC], 0),
        ([BUG] * 3, "unknown"),
        ([BUG] * 16, "all"),
    ],
)
def test_when_some_logs_were_not_read(texts, expected):
    assert answer(judge(logs(texts), complete=False)) == expected


@pytest.mark.parametrize(("second", "expected"), [(1, ("one", "a", "Killed")), (9, None)])
def test_the_earliest_exit_decides_unless_it_is_a_tie(second, expected):
    first = RankLog("a", STEPS, exited_at=at(second), exit_code=137)
    found = judge([first, *(RankLog(n, STOPPED, exited_at=at(9), exit_code=1) for n in "bc")])
    assert (found.scope, found.culprit, found.cause) == (
        expected or ("unknown", None, "Terminated")
    )


def test_a_hung_rank_that_is_killed_in_the_end_was_not_killed_first():
    hung = RankLog("a", STEPS, exited_at=at(40), exit_code=137)
    found = judge([hung, RankLog("b", stamped(1, lost()))])
    assert (found.culprit, found.cause, found.error_kind) == ("a", "PeerLost", None)


@pytest.mark.parametrize(
    ("name", "report", "culprit"),
    [("node", "", "node1.log"), ("node", torchrun(1, host="gpu-7"), None), ("rank", "", None)],
    ids=["a node's log", "a log shows that the numbers differ", "a rank's log"],
)
def test_which_file_a_numbered_host_is_taken_for(name, report, culprit):
    victim = raised("RuntimeError: Connection closed by remote peer gpu-1.cluster<4000>")
    texts = enumerate([victim + report, "", ""])
    assert (
        judge([RankLog(f"{name}{number}.log", text) for number, text in texts]).culprit == culprit
    )


def test_named_peers_come_in_the_order_of_the_complaints():
    host = raised("RuntimeError: Connection closed by remote peer w-3.train.svc<4000>")
    texts = [stamped(9, lost("10.0.0.7")), stamped(2, host), stamped(5, lost("fd00::1")), BARRIER]
    assert named_peers([read_ending(log) for log in logs(texts)]) == ["w-3", "fd00::1", "10.0.0.7"]


def test_no_failure():
    assert judge([]) is None
    assert judge(logs(["", STEPS, SSHD])) is None
