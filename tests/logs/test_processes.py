"""Which process an error belongs to, for each way in which launchers tell, or don't."""

import json

import pytest

from tests.logs.samples import judge
from tests.logs.texts import (
    OOM,
    STEPS,
    caught,
    labelled,
    lost,
    raised,
    stamped,
    timed_out,
    torchrun,
)

BUG = "ValueError: bad batch"
TIME_LIMIT = (
    "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-03-02T10:00:00 DUE TO TIME LIMIT ***\n"
)
OOM_KILL = "slurmstepd: error: Detected 1 oom_kill event in StepId=7.0.\n"
SPAWN = raised("torch.multiprocessing.spawn.ProcessRaisedException: ")
SPAWN += f"\n-- Process 1 terminated with the following error:\n{caught(BUG)}"
RAY_TASK = "ray.exceptions.RayTaskError(ValueError): ray::W.f() (pid=7, ip=10.0.0.2, repr=W)"
RAY_TABLE = "".join(
    f"(T pid=1) - (ip=10.0.0.{n + 1}, pid=7) world_rank={n}, local_rank=0\n" for n in range(3)
)


def old_timeout(rank):
    return timed_out(rank).removeprefix(f"[rank{rank}]:")


def tasks(*texts, label="{}: "):
    return "".join(labelled(label.format(n), text) for n, text in enumerate(texts))


def as_records(text):
    return "".join(json.dumps({"log": line}) + "\n" for line in text.splitlines(True))


# Each log, and then its rank, host and cause, or else its scope and cause.
LOGS = {
    "a task that is a node": (
        tasks(STEPS + lost(rank=0), raised(BUG, 13) + torchrun(1, 13, "n2")),
        (13, "n2", "Exception"),
    ),
    "a task that may be a node": (tasks(STEPS + lost(), raised(BUG)), (None, None, "Exception")),
    "a task that is a rank": (
        tasks(lost(rank=0), lost(rank=1), STEPS) + "srun: error: n2: task 2: Segmentation fault\n",
        (2, "n2", "NativeCrash"),
    ),
    "a task that is a node, and is killed": (
        tasks(STEPS + lost(rank=0) + torchrun(1), lost(rank=9), OOM_KILL)
        + "srun: error: n3: task 2: Out Of Memory\n",
        (None, "n3", "Killed"),
    ),
    "an OOM kill without labels": (
        STEPS + OOM_KILL + "srun: error: n3: task 2: Out Of Memory\n" + lost(rank=0),
        (None, "n3", "Killed"),
    ),
    "an OOM kill that torchrun sees": (
        STEPS + torchrun(-9, 8, "n2") + OOM_KILL + "srun: error: n2: task 1: Out Of Memory\n",
        (8, "n2", "Killed"),
    ),
    "a time limit, and its victims": (
        tasks(STEPS + TIME_LIMIT, lost(rank=1), lost(rank=2)),
        ("all", "Terminated"),
    ),
    "a time limit, and its kills": (
        STEPS + TIME_LIMIT + lost(rank=1) + torchrun(-9, 8, "n2"),
        ("all", "Terminated"),
    ),
    "a bug before the time limit": (
        STEPS + raised(BUG, 3) + TIME_LIMIT,
        (3, None, "Exception"),
    ),
    "a rank that mpirun saw crash": (
        lost(rank=0)
        + "mpirun noticed that process rank 5 with PID 0 on node n2 exited on signal 11 (Segv).\n",
        (5, "n2", "NativeCrash"),
    ),
    "the same with tags": (
        tasks(STEPS + lost(), lost(), label="[1,{}]<stderr>:")
        + "mpirun noticed that process rank 5 with PID 0 on node n2 exited on signal 9 (Killed).\n",
        (5, "n2", "Killed"),
    ),
    "a spawned process on the only node": ("nnodes=1\n" + SPAWN, (1, None, "Exception")),
    "a spawned process on some node": ("world size 4\n" + SPAWN, (None, None, "Exception")),
    "a local rank alone": (labelled("[default3]:", raised(BUG)), (None, None, "Exception")),
    "a local rank that looks global": (
        labelled("[rank0]:", STEPS + raised(BUG)) + torchrun(1, 8, "n2"),
        (8, "n2", "Exception"),
    ),
    "no labels, and one exit": (raised(BUG) + torchrun(1, 8, "n2"), (8, "n2", "Exception")),
    "no labels, and an exit that may be a victim's": (
        raised(BUG) + lost() + torchrun(1, 8, "n2"),
        (None, "n2", "Exception"),
    ),
    "no labels, and the same error twice": (raised(BUG) * 2, ("all", "Exception")),
    "an error that is logged and raised again": (
        caught(BUG) + raised(BUG) + torchrun(1, 8, "n2"),
        (8, "n2", "Exception"),
    ),
    "the one rank that doesn't time out": (
        "".join(map(timed_out, (0, 1, 3))),
        (2, None, "CollectiveTimeout"),
    ),
    "the same without labels": (
        "".join(map(old_timeout, (0, 1, 3))),
        (2, None, "CollectiveTimeout"),
    ),
    "many ranks that don't": (
        "world_size=16\n" + "".join(map(timed_out, (0, 1, 3))),
        ("unknown", "CollectiveTimeout"),
    ),
    "all time out": ("".join(map(timed_out, range(4))), ("unknown", "CollectiveTimeout")),
    "one victim's log alone": (lost(rank=1) + torchrun(1, 1), ("unknown", "PeerLost")),
    "Ray's workers with one pid": (
        RAY_TABLE + raised(RAY_TASK) + caught(BUG),
        (1, "10.0.0.2", "Exception"),
    ),
    "an error that the run got past": (
        tasks("", "", caught("OSError: x")) + tasks(STEPS + lost(rank=0), raised(OOM, 1)),
        (1, None, "GpuOutOfMemory"),
    ),
    "a store's prefix that names the pod": (
        tasks(STEPS + lost(), STEPS + raised(BUG) + torchrun(1, 8, "n2"), label="w-{} main "),
        (8, "n2", "Exception"),
    ),
    "a cancelled step's first task": (
        tasks(
            STEPS + TIME_LIMIT.replace("JOB", "STEP").replace("DUE TO TIME LIMIT ", ""),
            lost(rank=1),
        ),
        ("unknown", "PeerLost"),
    ),
    "a node that Slurm lost": (
        STEPS + "srun: error: Node failure on n7\n",
        (None, "n7", "PeerLost"),
    ),
    "a rank that only a victim names": (
        raised("RuntimeError: [Rank 0]: Rank 2 failed to pass monitoredBarrier in 2000 ms", 0),
        (2, None, "CollectiveTimeout"),
    ),
    "a host that one host names": (
        raised("RuntimeError: Connection closed by remote peer n7<4000>", 0) + torchrun(1, 0, "n1"),
        ("unknown", "PeerLost"),
    ),
    "a container that compose saw killed": (
        tasks(STEPS + lost(), STEPS, label="w-{}  | ") + "w-1 exited with code 137\n",
        (None, None, "Killed"),
    ),
    "records in JSON": (as_records(raised(BUG, 3) + lost(rank=0)), (3, None, "Exception")),
    "a crash after training": (
        STEPS + "Training completed.\n" + raised(BUG, 0),
        (0, None, "Exception"),
    ),
}


@pytest.mark.parametrize(("text", "expected"), LOGS.values(), ids=LOGS)
def test_one_log(text, expected):
    found = judge({"job.log": text})
    who = (found.global_rank, found.host) if found.scope == "one" else (found.scope,)
    assert (*who, found.cause) == expected


@pytest.mark.parametrize(
    "logs",
    [
        {"a": STEPS + "Training finished\n" + caught("OSError: [Errno 9] Bad file descriptor")},
        {"a": STEPS + "Training finished\n", "b": caught("OSError: x")},
        {"a": tasks("", caught("OSError: x")) + tasks(STEPS)},
        {"a": stamped(9, STEPS), "b": stamped(1, caught("OSError: x"))},
        {"a": STEPS + "Training finished\n" + labelled("[rank1]: ", "INFO bye"), "b": ""},
        {"a": STEPS + "Training finished\nException ignored in: <f>\n" + caught("OSError: x")},
    ],
)
def test_what_a_run_got_past_is_no_failure(logs):
    assert judge(logs) is None
