"""The true culprit of a run: from the cluster's word, from logs, and from their silence."""

import json
import lzma
from datetime import timedelta
from pathlib import Path

import pytest

from reconciler.cli.log_folder import LogFolder
from reconciler.kinds.jobset import JOBSET
from reconciler.kinds.notebook import NOTEBOOK
from reconciler.runs.wording import tell_failure
from reconciler.util.log_marks import with_log, without_log
from tests.logs.texts import labelled, lost, torchrun
from tests.support.logs import complaint, log, own_error, traceback
from tests.support.objects import (
    at,
    condition,
    container,
    crashed,
    exited,
    job,
    jobset,
    node,
    notebook,
    pod,
    pod_status,
    replicated,
    running,
    stamp,
    waiting,
    worker,
)
from tests.support.playback import Player, delayed, events_of

# These are recordings of real PyTorch runs, with one fault planted in each attempt.
RUNS = json.loads(lzma.decompress(Path(__file__).with_name("pytorch_runs.json.xz").read_bytes()))
UNPLACED = pod_status(conditions=[condition("PodScheduled", "False", "Unschedulable", 0, "no GPU")])
UP = pod_status(running(), conditions=[condition("Ready")], ready=True)


def play(name, folder, lines=None, **settings):
    for file, text in RUNS[name]["logs"].items():
        (folder / file).write_text(text)
    player = Player(JOBSET, LogFolder(folder).read, **settings)
    for event in events_of(lines or RUNS[name]["lines"]):
        player.take(event)
    return player


@pytest.mark.parametrize("late", [{}, {"Pod": 2}, {"Job": 2, "JobSet": 2}], ids=str)
@pytest.mark.parametrize("name", RUNS)
@pytest.mark.slow
def test_every_attempt_of_a_real_run_has_its_true_pod_and_cause(name, late, tmp_path):
    player = play(name, tmp_path, delayed(RUNS[name]["lines"], late))
    for found, planted in zip(player.row.failures, RUNS[name]["failures"], strict=True):
        assert (found.scope, found.pod) == (planted["scope"], planted["pod"] or found.pod)
        assert (found.cause or found.reason) in planted["cause"]
        assert planted.get("quote", "") in found.summary
        assert found.error_kind == planted.get("error_kind", found.error_kind)
    if player.row.phase == "RetryableFailure":
        assert player.row.details.primary_pod == found.pod
        assert found.pod in player.row.message
    player.read_log, before = None, player.row.failures
    assert player.restart().row.failures == before


@pytest.mark.parametrize("name", ["silent-hang-torchrun", "healthy-plain"])
def test_only_the_real_hang_makes_no_progress(name, tmp_path):
    player = play(name, tmp_path, silent_after=timedelta(seconds=60))
    hangs = name.startswith("silent")
    assert any(step.row.cause == "NoProgress" for step in player.transitions) == hangs
    assert player.row.stuck == hangs


def died(code=1, seconds=60, reason="Error", message="", ip=""):
    end = exited(code, seconds, reason, message)["terminated"] | {"startedAt": stamp(0)}
    return pod_status({"terminated": end}, "Failed", podIP=ip)


class Logs(dict):
    """Holds a log for each rank, and notes the requests."""

    def __init__(self, *texts):
        super().__init__(enumerate(texts))
        self.requests = []

    def __call__(self, request, now):
        self.requests.append(request)
        return self.get(int(request.pod.split("-")[2]))


def fail(statuses, logs=None, seconds=61):
    player = Player(JOBSET, logs).see(jobset(jobs=[replicated(pods=len(statuses))]))
    return player.see(*(worker(n, each) for n, each in enumerate(statuses)), seconds=seconds)


def answer(player):
    failure = player.row.failures[-1]
    return failure.scope, failure.completion_index, failure.cause or failure.reason


NAN = traceback("AssertionError: loss is nan")
TIMED_OUT = traceback("torch.distributed.DistStoreError: Timed out after 61 seconds waiting for")
# The pods' states and their logs; and then the scope, the rank and the cause.
CASES = {
    "one crash": ([UP, died()], None, ("one", 1, "ContainerFailed")),
    "a tie": ([died(), died()], None, ("unknown", 0, "ContainerFailed")),
    "a signal wins a tie": ([died(), died(139), died(134)], None, ("one", 1, "ContainerFailed")),
    "a late OOM kill": ([died(), died(1, 63, "OOMKilled")], None, ("one", 1, "OOMKilled")),
    "all out of memory": ([died(137, 60, "OOMKilled")] * 2, None, ("all", 0, "OOMKilled")),
    "never placed": ([died(), UNPLACED], None, ("one", 1, "Unschedulable")),
    "never pulled": (
        [pod_status(waiting("ErrImagePull")), died()],
        None,
        ("one", 0, "ImagePullBackOff"),
    ),
    "two never placed": ([UNPLACED, died(), UNPLACED], None, ("unknown", 1, "Unschedulable")),
    "a crash too soon to have waited": (
        [died(1, 3), UNPLACED],
        None,
        ("one", 0, "ContainerFailed"),
    ),
    "a bug beside a late peer": (
        [died(), UNPLACED],
        Logs(own_error()),
        ("unknown", 0, "Exception"),
    ),
    "a wait for a late peer": (
        [died(), UNPLACED],
        Logs(log(TIMED_OUT)),
        ("one", 1, "Unschedulable"),
    ),
    "bad hardware beside a late peer": (
        [died(), UNPLACED],
        Logs(own_error("RuntimeError: CUDA error: uncorrectable ECC error encountered")),
        ("one", 0, "GpuHardware"),
    ),
    "a termination message": ([UP, died(message=NAN)], None, ("one", 1, "NonFiniteLoss")),
    "messages break a tie": (
        [died(message=complaint()), died(message=NAN)],
        None,
        ("one", 1, "NonFiniteLoss"),
    ),
    "a victim's message": ([died(message=complaint()), UP], None, ("unknown", 0, "PeerLost")),
    "a slow exit": ([died(), UP], Logs(complaint(), own_error()), ("one", 1, "Exception")),
    "a log that is gone": ([died(), UP, UP], Logs(complaint(), log()), ("unknown", 0, "PeerLost")),
    "an OOM kill outranks a log": (
        [died(137, 60, "OOMKilled"), died()],
        Logs(log(), own_error()),
        ("one", 0, "OOMKilled"),
    ),
}


@pytest.mark.parametrize(("statuses", "logs", "expected"), CASES.values(), ids=CASES)
def test_the_evidence_is_weighed_in_order(statuses, logs, expected):
    player = fail(statuses, logs)
    assert answer(player) == expected
    player.read_log, before = None, player.row.failures
    assert player.restart(without=[worker(n) for n in range(len(statuses))]).row.failures == before


def test_a_pod_with_eight_processes_gives_the_global_rank():
    own = labelled("[rank13]: ", traceback("KeyError: 'x'"))
    report = torchrun(1, rank=13).replace("local_rank: 0", "local_rank: 5")
    player = Player(JOBSET, Logs(complaint(), log(lost(rank=8), own, report)))
    player.see(jobset(jobs=[replicated(pods=2)]))
    player.see(worker(0, died(), gpus=8), worker(1, died(), gpus=8), seconds=61)
    failure = player.row.failures[-1]
    assert (failure.scope, failure.completion_index, failure.global_rank) == ("one", 1, 13)
    assert tell_failure(failure).startswith(f"rank 13 ({failure.rank}, GPU 5 on {failure.node})")
    player.read_log = None
    assert player.restart().row.failures[-1] == failure


@pytest.mark.parametrize(
    ("ip", "expected"), [("10.0.0.2", ("one", 2, "SYSTEM")), ("10.9.9.9", ("unknown", 0, "SYSTEM"))]
)
def test_an_error_that_a_pod_prints_for_a_worker_is_put_on_that_worker_or_on_none(ip, expected):
    task = f"ray.exceptions.RayTaskError(RuntimeError): ray::W.f() (pid=7, ip={ip}, repr=W)"
    error = traceback("RuntimeError: CUDA error: uncorrectable ECC error encountered")
    workers = [UP | {"podIP": f"10.0.0.{n}"} for n in (1, 2)]
    player = fail([died(ip="10.0.0.7"), *workers], Logs(log(traceback(task), error), "", ""))
    failure = player.row.failures[-1]
    assert (failure.scope, failure.completion_index, failure.error_kind) == expected


def test_a_restart_reads_no_log_whose_answer_is_stored():
    logs = Logs(complaint(), own_error())
    player = fail([died(), died()], logs)
    player.read_log = None  # `run` asks for logs only after a first verdict
    player.restart(70).read_log = logs
    player.judge()
    assert (answer(player), len(logs.requests)) == (("one", 1, "Exception"), 2)


def test_a_rank_that_complains_late_is_cleared():
    logs = Logs(complaint(), log())
    player = fail([died(), UP], logs)
    logs[1] = complaint(seconds=64)
    assert answer(player.see(worker(1, died(1, 65)), seconds=65))[0] == "unknown"


def test_a_quiet_pod_of_another_group_is_not_blamed():
    run = jobset(jobs=[replicated(pods=2), replicated("board", pods=1)])
    player = Player(JOBSET, Logs(complaint(), complaint(), log())).see(run)
    player.see(worker(0, died()), worker(1, died()), worker(2, UP, group="board"), seconds=61)
    assert answer(player) == ("unknown", 0, "PeerLost")
    assert "after losing a peer, so the fault lies elsewhere: " in player.row.message


def test_a_line_from_the_future_does_not_end_the_looks_for_silence():
    logs = Logs(log(seconds=10**6))
    player = fail([UP], logs, seconds=0)
    player.advance(at(2000))
    logs[0] = log()
    player.advance(at(4000))
    assert player.row.cause == "NoProgress"


@pytest.mark.parametrize(
    "words",
    [
        "Command '['wandb', 'login', 'S3CR0123456789']' returned 1",
        "Command '['docker', 'login', '-u', 'me', '-p', 'S3CRpw']' returned 1",
        "Command '['curl', '-u', 'me:S3CRpw']' returned 1",
        "Max retries exceeded with url: /services/T000/B000/S3CRabc",
        "https://example.com/api/webhooks/123/S3CRabc",
        "https://example.com/bot123456:S3CRabcdefghijklmnopqrstuvwxyz/send",
        "Invalid header value b'Basic S3CRdXNlcjpwYXNzd29yZA=='",
        "get(auth=('me', 'S3CRpw'))",
        "url=https%3A%2F%2Fme%3AS3CRpw%40example.com",
        "url: /a?sv=1&amp;sig=S3CRabc",
        "<Password>S3CRabc</Password>",
    ],
)
def test_a_secret_in_an_error_stays_out_of_the_message(words):
    message = fail([died()], Logs(own_error(f"RuntimeError: {words}"))).row.message
    assert "***" in message
    assert "S3CR" not in message


def test_broken_hardware_is_not_put_down_to_the_user():
    ecc = own_error("RuntimeError: CUDA error: uncorrectable ECC error encountered")
    row = fail([died(), died()], Logs(complaint(), ecc)).row
    assert (row.cause, row.reason, row.details.error_kind) == (
        "GpuHardware",
        "ContainerFailed",
        "SYSTEM",
    )
    assert "workers/0/1" in row.message
    assert "uncorrectable ECC" in row.message


@pytest.mark.parametrize(("seconds", "rank"), [(80, 1), (200, 0)])
def test_a_final_row_is_corrected_if_the_node_was_already_lost(seconds, rank):
    player = fail([died(), UP])
    player.see(jobset({"conditions": [condition("Failed", seconds=62)]}, jobs=[replicated(pods=2)]))
    assert player.row.final
    player.see(node("Unknown", seconds), seconds=seconds)
    assert answer(player)[1] == rank
    assert player.row.cause == ("NodeNotReady" if rank else "ContainerFailed")


def test_no_secret_of_a_log_or_a_termination_message_is_stored():
    error = (
        "OSError: can't fetch https://lab:hunter2hunter2@example.com/a?X-Amz-Signature=abc123def"
    )
    players = fail([died(message=error)]), fail([died()], Logs(own_error(error)))
    stored = repr([(player.transitions, player.report()) for player in players])
    assert stored.count("can't fetch") > 2
    assert "hunter2" not in stored
    assert "abc123def" not in stored


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.slow
def test_of_a_thousand_ranks_few_logs_are_read(named):
    """The culprit is found by its name in a complaint, or by being the last to run."""
    logs = Logs(*[complaint("10.0.2.188" if named else "10.9.9.9")] * 1000)
    logs[700] = own_error()
    addresses = [f"10.0.{n // 256}.{n % 256}" for n in range(1000)]
    player = Player(JOBSET, logs).see(jobset(jobs=[replicated(pods=1000)]))
    player.see(*(worker(n, UP | {"podIP": ip}) for n, ip in enumerate(addresses)))
    for n in [0] if named else set(range(1000)) - {700}:
        player.see(worker(n, died(ip=addresses[n])), seconds=61)
    assert answer(player) == ("one", 700, "Exception")
    assert len(logs.requests) <= 64


INDEX_ERROR = "IndexError: Target 17 is out of bounds."


def looping(turn):
    status = container(waiting("CrashLoopBackOff"), last=exited(1, 20 * turn))
    return pod_status(phase="Running", containerStatuses=[status | {"restartCount": turn}])


def test_a_crash_loop_is_quoted_and_not_read_at_every_turn():
    logs, spec = Logs(own_error()), replicated(pods=1, backoffLimit=100)
    spec["template"]["spec"]["template"]["spec"]["restartPolicy"] = "OnFailure"
    player = Player(JOBSET, logs).see(jobset(jobs=[spec]))
    for turn in range(1, 30):
        player.see(worker(0, looping(turn)), seconds=20 * turn)
    assert (player.row.cause, player.row.failures) == ("CrashLooping", ())
    assert with_log(player.row.message).endswith(f"last error: {INDEX_ERROR}")
    assert 1 <= len(logs.requests) <= 8
    assert all(request.previous for request in logs.requests)
    player.see(job("BackoffLimitExceeded", seconds=581), seconds=581)
    assert answer(player) == ("one", 0, "Exception")


@pytest.mark.parametrize("kind", [JOBSET, NOTEBOOK])
def test_an_error_that_the_termination_message_has_is_not_told_twice(kind):
    spec = replicated(pods=1, backoffLimit=100)
    spec["template"]["spec"]["template"]["spec"]["restartPolicy"] = "OnFailure"
    player = Player(kind, lambda *_: own_error())
    player.see(jobset(jobs=[spec]) if kind is JOBSET else notebook())
    for turn in range(1, 10):
        status = looping(turn)
        status["containerStatuses"][0]["lastState"]["terminated"]["message"] = INDEX_ERROR
        player.see(worker(0, status) if kind is JOBSET else pod(status), seconds=20 * turn)
    assert player.row.cause == "CrashLooping"
    assert player.row.message.count(INDEX_ERROR) == 1


def test_a_crashing_notebook_gets_its_last_error():
    asked = []
    player = Player(NOTEBOOK, lambda request, _: asked.append(request) or own_error())
    for turn in range(1, 10):
        player.see(notebook(), pod(looping(turn)), seconds=20 * turn)
    assert with_log(player.row.message).endswith(f"last error: {INDEX_ERROR}")
    assert without_log(player.row.message).endswith("last error: IndexError")
    assert [request.previous for request in asked] == [True]


@pytest.mark.parametrize(
    ("texts", "silent"),
    [
        ([log(), log(), ""], True),
        ([log(), log(seconds=1700), log()], False),
        (["", "", ""], False),
        ([log(), None, log()], False),
    ],
    ids=["all are silent", "one prints", "none ever printed", "one can't be read"],
)
def test_a_run_makes_no_progress_until_a_line_appears(texts, silent):
    logs = Logs(*texts)
    player = fail([UP] * 3, logs, seconds=0)
    assert not logs.requests
    player.advance(at(2000))
    assert (player.row.cause, player.row.stuck) == (
        ("NoProgress", True) if silent else (None, False)
    )
    assert player.restart(2000).row.stuck == silent
    logs[2] = log(seconds=2010)
    player.advance(at(2100))
    assert (player.row.cause, player.row.stuck) == (None, False)


@pytest.mark.parametrize("reason", ["FailedIndexes", "MaxFailedIndexesExceeded"])
def test_a_failed_index_is_blamed_however_late_its_job_ends(reason):
    player = Player(JOBSET).see(jobset(jobs=[replicated(backoffLimit=99)]), worker(1, crashed()))
    assert answer(player.see(job(reason, seconds=3600), seconds=3600))[1] == 1
