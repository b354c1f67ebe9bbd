"""Which of the errors in one log is its ending."""

import json

import pytest

from reconciler.logs.diagnosis import read_ending
from reconciler.logs.model import RankLog
from reconciler.util.times import parse_time
from tests.logs.texts import (
    BECAUSE,
    DURING,
    OOM,
    STEPS,
    STOPPED,
    caught,
    labelled,
    lost,
    raised,
    stamped,
    timed_out,
    torchrun,
)

BUG = "ValueError: bad batch"
BAR = " 23%|##   | {}/5000 [19:40<63:40,  1.00it/s]"
C10D = "/site-packages/torch/distributed/distributed_c10d.py"
XID = "NVRM: Xid (PCI:0000:3b:00): {}, pid=71\n"
NCCL = "torch.distributed.DistBackendError: NCCL error in: x.cpp:1, unhandled system error"
DUMP = (
    "[rank1]:[E ProcessGroupNCCL.cpp:1] Received a dump signal due to a collective timeout from "
    "rank 0. Last enqueued NCCL work: {}, last completed NCCL work: 6."
)

ENDINGS = {
    "progress after an error": (caught(OOM) + STEPS, "QUIET"),
    "a bar that moves on": (caught(OOM) + BAR.format(1) + "\r" + BAR.format(2), "QUIET"),
    "a bar that is drawn once more": (caught(BUG) + BAR.format(1), BUG),
    "a traceback on a bar's line": (BAR.format(1) + raised(BUG, 3), BUG),
    "a retry before training": ("WARNING retrying\n" + caught(OOM) + lost(), "VICTIM"),
    "the last retry": ("WARNING retrying\n" + raised(BUG) + "INFO uploading\n", BUG),
    "a caught error, then another": (caught(OOM) + "INFO ready\n" + raised(BUG), BUG),
    "output flushed on exit": (raised(BUG) + STEPS + torchrun(1), BUG),
    "a sibling's last step": (raised(BUG, 1) + STEPS + lost(rank=0), BUG),
    "a restart by the launcher": (raised(BUG, 1) + torchrun(1) + STEPS + lost(rank=0), "VICTIM"),
    "the metrics after a crash": (caught(BUG) + "wandb: train/loss 2.31\n", BUG),
    "a sibling's complaint first": (lost(rank=0) + raised(BUG, 1), BUG),
    "the same without prefixes": (lost() + raised(BUG), BUG),
    "garbage after a timeout": (timed_out(0) + raised(OOM, 0), "VICTIM"),
    "an abort after a timeout": (timed_out(0) + "Fatal Python error: Aborted\n", "VICTIM"),
    "a victim that crashes on exit": (lost(rank=0) + torchrun(-11, rank=0), "VICTIM"),
    "a sibling that crashed": (lost(rank=0) + torchrun(-11, rank=1), "exitcode: -11"),
    "a failed barrier in a finally": (caught(BUG) + DURING + lost(), BUG),
    "an error while handling a loss": (lost() + DURING + raised(BUG), "VICTIM"),
    "an accident while cleaning up": (caught(BUG) + DURING + raised("OSError: closed"), BUG),
    "a wrapped error": (caught("OSError: x") + BECAUSE + raised(BUG), BUG),
    "an error after being stopped": (STOPPED + raised(BUG), "STOPPED"),
    "a reset inside c10d": (raised("ConnectionResetError: [Errno 104]", file=C10D), "VICTIM"),
    "a thread's error": ("Exception in thread T:\n" + caught("OSError: x") + lost(), "VICTIM"),
    "a data loader's worker": (
        raised("ValueError: Caught ValueError in DataLoader worker process 0.")
        + f"Original {caught(BUG)}",
        BUG,
    ),
    "a spawned process": (
        raised("torch.multiprocessing.spawn.ProcessRaisedException: ")
        + f"\n-- Process 1 terminated with the following error:\n{caught(BUG)}",
        BUG,
    ),
    "a traceback in JSON": (json.dumps({"level": "ERROR", "error": caught(BUG)}), BUG),
    "Ray's wrapper": (
        raised("ray.exceptions.RayTaskError(ValueError): ray::f()") + caught(BUG),
        BUG,
    ),
    "only torchrun's report": (
        "  exitcode  : 1 (pid: 7)\n  traceback : " + labelled("  ", caught(BUG)),
        BUG,
    ),
    "a tail that begins among the frames": (raised(BUG)[50:], BUG),
    "interleaved processes": (
        "".join(
            a + b
            for a, b in zip(lost(rank=0).splitlines(1), raised(BUG, 1).splitlines(1), strict=True)
        ),
        BUG,
    ),
    "an exception of any name": (raised("queue.Empty"), "queue.Empty"),
    "a bare assertion": (raised("AssertionError", source="assert n > 0"), "assert n > 0"),
    "a logged error and an exit": ("ERROR no such dataset\n" + torchrun(1), "no such dataset"),
    "a hardware Xid": (timed_out(0) + XID.format(79), "Xid"),
    "a program's Xid": (timed_out(0) + XID.format(45), "VICTIM"),
    "a warning of no GPU, and a bug": (
        "x.py:1: UserWarning: CUDA initialization: CUDA unknown error\n" + raised(BUG),
        BUG,
    ),
    "a message that quotes the loss": (caught(BUG) + "losses = {'loss': 157.09}\n", BUG),
    "a program that prints its NaN and exits": (
        "INFO Loss is nan, stopping training\n" + torchrun(1),
        "Loss is nan",
    ),
    "a NaN that training went past": ("loss: nan\nloss: nan\n" + lost(), "VICTIM"),
    "a logged error that was got over": ("ERROR 403 Forbidden\nINFO ready\n" + lost(), "VICTIM"),
    "a script's error before a timeout": ("a.sh: x: command not found\n" + timed_out(0), "VICTIM"),
    "a script's error before a stop": ("a.sh: x: command not found\n" + STOPPED, "STOPPED"),
    "a caught error before a timeout": (caught(OOM) + "INFO ready\n" + timed_out(0), "VICTIM"),
    "a hang after NCCL's warning": (
        "h:1:1 [0] a.h:1 NCCL WARN Cuda failure 'out of memory'",
        "out of",
    ),
    "a peer's error in a complaint": (
        raised("AbortedError: Collective ops is aborted by: OOM when allocating tensor"),
        "VICTIM",
    ),
    "a master that can't be found": (
        raised("ValueError: host not found: Name or service not known", file=C10D),
        "VICTIM",
    ),
    "one process outside the collective": (timed_out(0) + DUMP.format(6), "STALLED"),
    "one process inside it": (timed_out(0) + DUMP.format(7), "VICTIM"),
    "kills after a cancellation": (
        "slurmstepd: error: *** STEP 1 ON a CANCELLED AT 2026-03-02T10:00:00 ***\n"
        "srun: error: a: tasks 0-15: Killed",
        "STOPPED",
    ),
    "NCCL's last error": (
        raised(f"{NCCL}\nLast error:\nError while creating shared memory segment /dev/shm/n", 0),
        "shared memory segment",
    ),
}


@pytest.mark.parametrize(("text", "expected"), ENDINGS.values(), ids=ENDINGS)
def test_endings(text, expected):
    ending = read_ending(RankLog("pod", STEPS + text))
    if expected.isupper():
        assert ending.role.name == expected
    else:
        assert ending.role.name in ("FAULT", "DIED") and expected in ending.summary


def test_an_excerpt_keeps_the_end_of_a_deep_traceback_within_its_limits():
    for width, lines in ((10, 50), (400, 19)):
        frames = "".join(
            f'  File "{"é" * width}{"x" * n}", line 1, in f\n    f()\n' for n in range(99)
        )
        text = f"Traceback (most recent call last):\n{frames}{BUG}\n{torchrun(1)}"
        excerpt = read_ending(RankLog("pod", text)).excerpt
        assert excerpt.endswith(f"    f()\n{BUG}") and len(excerpt.encode()) <= 8192
        assert lines - 2 <= len(excerpt.split("\n")) <= min(50, lines + 2)


def test_a_very_long_message_keeps_both_ends():
    summary = read_ending(RankLog("pod", raised(f"ValueError: {'x' * 10**6} is bad"))).summary
    assert summary.startswith("ValueError: x") and summary.endswith("x is bad")
    assert len(summary) <= 600


def test_the_times_of_the_error_and_of_the_last_line():
    ending = read_ending(RankLog("pod", stamped(1, raised(BUG)) + stamped(5, "INFO bye") + "\rbye"))
    assert ending.failed_at == parse_time("2026-03-02T10:00:01Z")
    assert ending.last_line_at == parse_time("2026-03-02T10:00:05Z")
    assert read_ending(RankLog("pod", "")).last_line_at is None
