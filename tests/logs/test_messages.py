"""The libraries' wordings, each as the last thing in a log."""

import re
from pathlib import Path
from typing import NamedTuple

import pytest

from reconciler.logs.diagnosis import read_ending
from reconciler.logs.matching import PATTERNS, SIGNATURES
from reconciler.logs.model import RankLog
from reconciler.model.causes import OF_LOGS
from tests.logs.texts import STEPS, raised

# Each heading gives a role and a cause. A line that begins with an exception gets a traceback.
WORDINGS = """
FAULT GpuHardware
RuntimeError: CUDA error: uncorrectable NVLink error detected during the execution
jaxlib.xla_extension.XlaRuntimeError: INTERNAL: CUDA_ERROR_ECC_UNCORRECTABLE
HW Exception by GPU node-4 (Agent handle: 0x55d0) reason :GPU Hang

FAULT GpuOutOfMemory
RuntimeError: CUDA error: out of memory
RuntimeError: cuda runtime error (2) : out of memory at THCStorage.cu:58
RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`
RuntimeError: Triton Error [CUDA]: out of memory
torch.OutOfMemoryError: HIP out of memory. Tried to allocate 2.00 GiB.
jax.errors.JaxRuntimeError: RESOURCE_EXHAUSTED: XLA:TPU compile permanent error. Ran out of memory
ValueError: RESOURCE_EXHAUSTED: Error allocating device buffer: Attempting to allocate 1.00G.

FAULT KernelFault
RuntimeError: CUDA error: misaligned address
RuntimeError: HIP error: an illegal memory access was encountered
Memory access fault by GPU node-2 (Agent handle: 0x55fe) on address 0x7fc1. Reason: Unknown.

FAULT GpuUnavailable
RuntimeError: No CUDA GPUs are available
RuntimeError: CUDA error: CUDA-capable device(s) is/are busy or unavailable
ValueError: ProcessGroupNCCL is only supported with GPUs, no GPUs found!
ImportError: libcuda.so.1: cannot open shared object file: No such file or directory
RuntimeError: Unable to initialize backend 'tpu': ABORTED: The TPU is already in use

FAULT SharedMemory
RuntimeError: unable to write to file </torch_18_3_0>: No space left on device (28)
RuntimeError: unable to allocate shared memory(shm) for file </torch_1_2_3>: No space left

FAULT DiskFull
OSError: [Errno 28] No space left on device
OSError: Not enough disk space. Needed: 31.2 GiB

FAULT NonFiniteLoss
ValueError: Loss is NaN
RuntimeError: grad norm is nan at step 4
RuntimeError: Function 'MulBackward0' returned nan values in its 0th output.
Exception: Current loss scale already at minimum - cannot decrease scale anymore. Exiting run.
FloatingPointError: invalid value (nan) encountered in jit(div)

FAULT AccessDenied
botocore.exceptions.ClientError: An error occurred (403) when calling the HeadObject operation
botocore.exceptions.NoCredentialsError: Unable to locate credentials
google.api_core.exceptions.Forbidden: 403 GET: Caller does not have storage.objects.get access
PermissionError: [Errno 13] Permission denied: '/ckpt'

FAULT RateLimited
botocore.exceptions.ClientError: An error occurred (SlowDown) when calling the PutObject operation
urllib.error.HTTPError: HTTP Error 429: Too Many Requests
ClientError: An error occurred (503) when calling the HeadObject operation: Slow Down

FAULT Storage
OSError: [Errno 5] Input/output error: '/lustre/data/shard-17.tar'
OSError: [Errno 116] Stale file handle
OSError: [Errno 107] Transport endpoint is not connected: '/gcs/data'
ClientError: An error occurred (503) when calling the GetObject operation: Service Unavailable
ClientError: An error occurred (ServiceUnavailable) when calling the UploadPart operation
ClientError: An error occurred (InternalError) when calling the ListObjectsV2 operation
OSError: When reading key 'a' in bucket 'b': AWS Error SERVICE_UNAVAILABLE during HeadObject
HTTPError: 503 Server Error: Service Unavailable for url: https://data.s3.amazonaws.com/a.tar

FAULT CollectiveMismatch
RuntimeError: DDP expects same model across all ranks, but Rank 0 has 8 params, while rank 1 has 9

FAULT Exception
KeyError: 'CUDA out of memory'
ValueError: could not convert string to float: 'banana'
RuntimeError: DefaultCPUAllocator: can't allocate memory: you tried to allocate 9000000000 bytes.
torch.distributed.DistNetworkError: The server socket has failed to listen on any local address.

SUSPECT NativeCrash
Fatal Python error: Segmentation fault
run.sh: line 4:    71 Segmentation fault      (core dumped) python train.py
[node:71   :0:71] Caught signal 11 (Segmentation fault: address not mapped to object at address 0)
torch.multiprocessing.spawn.ProcessExitedException: process 1 terminated with signal SIGSEGV
[2026-03-02 10:14:21,885] [ERROR] [launch.py:325] ['python', 'x.py'] exits with return code = -11

SUSPECT Killed
Killed
run.sh: line 4:    71 Killed                  python train.py
subprocess.CalledProcessError: Command '['python', 'train.py']' died with <Signals.SIGKILL: 9>.
ERROR:torch.distributed.elastic.multiprocessing.api:failed (exitcode: -9) local_rank: 0 (pid: 7)

SUSPECT Exception
python: can't open file '/workspace/train.py': [Errno 2] No such file or directory
/bin/sh: 1: torchrun: not found
exec /usr/bin/python: exec format error

SUSPECT Unknown
application called MPI_Abort(MPI_COMM_WORLD, 1) - process 0

SUSPECT Network
socket.gaierror: [Errno -3] Temporary failure in name resolution

VICTIM CollectiveTimeout
RuntimeError: [Rank 0]: Ranks 1, 2 failed to pass monitoredBarrier in 5000 ms
jaxlib.xla_extension.XlaRuntimeError: DEADLINE_EXCEEDED: Barrier timed out. Barrier_id: sync

VICTIM PeerLost
RuntimeError: Connection reset by peer
RuntimeError: NCCL communicator was aborted on rank 3.
torch.distributed.elastic.rendezvous.api.RendezvousConnectionError: The connection has failed.
torch.distributed.DistNetworkError: The client socket has timed out after 900s
tensorflow.python.framework.errors_impl.UnknownError: Horovod has been shut down.

VICTIM Network
host:71:140 [0] net_ib.cc:1 NCCL WARN NET/IB: Got completion from peer 10.0.0.1<5> with status=12

STALLED CollectiveTimeout
[F ProcessGroupNCCL.cpp:1169] [PG 0 Rank 1] ProcessGroupNCCL's watchdog got stuck for 600 seconds

STOPPED Terminated
KeyboardInterrupt
slurmstepd: error: *** JOB 7 ON gpu1 CANCELLED AT 2026-03-02T10:00:00 DUE TO TIME LIMIT ***
RuntimeError: DataLoader worker (pid 9) is killed by signal: Terminated.

QUIET Unknown
INFO sample: CUDA out of memory
prompt: why do I get CUDA error: uncorrectable ECC error encountered?
WARNING CUDA out of memory, so the batch is skipped
2026-03-02 10:00:02.1: E cuda_driver.cc:266] failed call to cuInit: CUDA_ERROR_NO_DEVICE
[W socket.cpp:697] [c10d] The client socket has failed to connect to [::]:29500 (errno: 97).
"""
CASES = [
    (*block.split("\n")[0].split(), line)
    for block in WORDINGS.strip().split("\n\n")
    for line in block.split("\n")[1:]
]


@pytest.mark.parametrize(("role", "cause", "line"), CASES)
def test_wordings(role, cause, line):
    is_exception = re.match(r"[\w.]*([Ee]rror|Exception|Interrupt|Forbidden)(: |$)", line)
    ending = read_ending(RankLog("pod", STEPS + (raised(line) if is_exception else line)))
    assert (ending.role.name, ending.cause) == (role, cause)
    assert ending.shows_error == (role != "QUIET")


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
