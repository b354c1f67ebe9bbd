"""Pieces of logs, from which tests build failures."""

STEPS = "".join(f"INFO step {step} loss 2.{step} lr 2e-4\n" for step in (10, 20, 30))
SSHD = "Server listening on 0.0.0.0 port 22.\n"
GLOO = "RuntimeError: [../gloo/transport/tcp/pair.cc:534] Connection closed by peer [{}]:2381"
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
DURING = "\nDuring handling of the above exception, another exception occurred:\n\n"
BECAUSE = "\nThe above exception was the direct cause of the following exception:\n\n"


def labelled(label, text):
    return "".join(f"{label}{line}\n" for line in text.splitlines())


def stamped(second, text):
    return labelled(f"2026-03-02T10:00:{second:02}.000000000Z ", text)


def raised(error, rank=None, within="<module>", source="main()", file="train.py"):
    text = (
        "Traceback (most recent call last):\n"
        f'  File "{file}", line 9, in {within}\n    {source}\n{error}\n'
    )
    return text if rank is None else labelled(f"[rank{rank}]: ", text)


def caught(error):
    return raised(error, within="fetch")


def lost(peer="10.0.0.9", rank=None):
    return raised(GLOO.format(peer), rank)


def timed_out(rank, sequence=7, operation="ALLREDUCE"):
    return (
        f"[rank{rank}]:[E302 10:24:15.3 ProcessGroupNCCL.cpp:616] [Rank {rank}] Watchdog caught "
        f"collective operation timeout: WorkNCCL(SeqNum={sequence}, OpType={operation}, NumelIn=1, "
        "NumelOut=1, Timeout(ms)=600000) ran for 600011 milliseconds before timing out.\n"
    )


def torchrun(code, rank=0, host="host"):
    return (
        f"E0302 10:24:17.4 1 api.py:869] failed (exitcode: {code}) local_rank: 0 (pid: 7)\n"
        + raised("torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ")
        + f"Root Cause (first observed failure):\n[0]:\n  host      : {host}\n"
        f"  rank      : {rank} (local_rank: 0)\n  exitcode  : {code} (pid: 7)\n"
    )


STOPPED = raised(
    "torch.distributed.elastic.multiprocessing.api.SignalException: Process 1 got signal: 15"
)
