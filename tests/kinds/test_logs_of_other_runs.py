"""Logs name the culprit of every kind of run, also where pods are retried one by one."""

import json

import pytest
from click.testing import CliRunner

from reconciler.cli.explain import explain
from reconciler.kinds.kubeflow import PYTORCHJOB, TFJOB, XGBOOSTJOB
from reconciler.sandbox.replay import load_recording
from reconciler.util.log_marks import with_log
from tests.kinds.timeline import Timeline, end, ended, up
from tests.support.job_stories import title_of
from tests.support.logs import complaint, log, own_error

AT_THE_LIMIT = "Job train has failed because it has reached the specified backoff limit"


def logs(**texts):
    """A text whose name ends in `_previous` is of a container that has since been restarted."""

    def read(request, now):
        return texts.get(request.pod.replace("-", "_") + "_previous" * request.previous, log())

    return read


def answer(player):
    [failure] = player.report()[0]["failures"]
    return failure["pod"], failure["scope"], failure["cause"], bool(failure["excerpt"])


@pytest.mark.parametrize("kind", [PYTORCHJOB, TFJOB, XGBOOSTJOB], ids=lambda kind: kind.name)
def test_a_victim_that_exits_first_is_not_blamed(kind):
    line = Timeline.of_replicas(kind, "Never", Master=1, Worker=2)
    line.pods(0, up(), "master-0", "worker-0", "worker-1").pods(60, ended(1, 60), "master-0")
    line.fails(60, "1 Master replica(s) failed.").pods(70, ended(1, 70), "worker-0", "worker-1")
    read = logs(master_0=complaint(), worker_0=complaint(), worker_1=own_error())
    for player in (*line.plays(read), *line.snapshots(read)):
        assert answer(player) == ("worker-1", "one", "Exception", True)
        assert player.row.message.startswith("worker/1 (pod worker-1 on node-1) failed")


def test_where_no_rank_is_to_blame_an_error_is_quoted_under_the_pod_that_printed_it():
    line = Timeline.of_replicas(PYTORCHJOB, "Never", Master=1, Worker=2)
    line.pods(0, up(), "master-0", "worker-0", "worker-1").pods(60, ended(1, 60), "master-0")
    line.fails(60, "1 Master replica(s) failed.").pods(60, ended(1, 60), "worker-0", "worker-1")
    errors = {"worker_0": own_error("KeyError: 'label'"), "worker_1": own_error()}
    player = line.play(logs(master_0=complaint(), **errors))
    assert answer(player)[:2] == ("master-0", "unknown")
    assert "with code 1, and pod worker-0 failed too: KeyError" in with_log(player.row.message)


def test_the_only_worker_is_blamed_when_it_hangs_and_its_master_gives_up():
    line = Timeline.of_replicas(PYTORCHJOB, "Never", Master=1, Worker=1)
    line.pods(0, up(), "master-0", "worker-0").pods(60, ended(1, 60), "master-0")
    line.fails(60, "1 Master replica(s) failed.")
    words = "[gloo/transport/tcp/unbound_buffer.cc:81] Timed out waiting 30000ms for recv operation"
    read = logs(master_0=own_error(f"RuntimeError: {words} to complete"))
    assert answer(line.play(read))[:2] == ("worker-0", "one")


def test_ranks_that_were_restarted_in_place_are_judged_by_their_previous_logs():
    line = Timeline.of_replicas(PYTORCHJOB, "OnFailure", limit=2, Master=1, Worker=1)
    line.pods(0, up(), "master-0", "worker-0").pods(61, up(61, end(1, 60)), "master-0")
    line.pods(64, up(64, end(1, 63)), "worker-0").removes(65, "master-0", "worker-0")
    read = logs(master_0_previous=complaint(), worker_0_previous=own_error())
    for player in line.fails(65, AT_THE_LIMIT).plays(read):
        assert answer(player) == ("worker-0", "one", "Exception", True)


def test_an_indexed_jobs_victim_is_not_blamed():
    line = Timeline.of_job(2, backoffLimit=0).pods(0, up(), "main-0", "main-1")
    line.pods(60, ended(1, 60), "main-0").says(61, "FailureTarget", "BackoffLimitExceeded")
    for player in line.plays(logs(main_0=complaint(), main_1=own_error())):
        assert answer(player) == ("main-1", "one", "Exception", True)


def test_a_pod_that_works_alone_is_not_blamed_for_anothers_lost_connection():
    line = Timeline.of_job(2, indexed=False, backoffLimit=0).pods(0, up(), "main-a", "main-b")
    line.pods(60, ended(1, 60), "main-a").says(61, "FailureTarget", "BackoffLimitExceeded")
    assert answer(line.play(logs(main_a=complaint())))[0] == "main-a"


@pytest.mark.parametrize("last", ["OOMKilled", "DeadlineExceeded"])
def test_the_excerpt_of_a_failure_that_was_retried_is_not_shown_for_another(last):
    line = Timeline.of_job(1, indexed=False, backoffLimit=1).pods(0, up(), "main-a")
    line.pods(10, ended(1, 10), "main-a").pods(20, up(20), "main-b")
    if last == "OOMKilled":
        line.pods(60, ended(137, 60, reason=last), "main-b")
    line.says(61, "Failed", "BackoffLimitExceeded" if last == "OOMKilled" else last)
    player = line.play(logs(main_a=own_error()))
    assert answer(player)[2:] == (last, False)


@pytest.mark.parametrize(
    "name", ["job/retries", "pytorchjob/backoff-limit", "tfjob/fails", "trainjob/fails"]
)
def test_explain_quotes_the_log_of_a_recordings_culprit(name, tmp_path):
    def failure(*flags):
        text = "\n".join(map(json.dumps, load_recording(name)))
        items = json.loads(CliRunner().invoke(explain, ["-", "-ojson", *flags], text).stdout)
        return next(item for item in items if item["kind"] == title_of(name))["failures"][0]

    pod = failure()["pod"]
    (tmp_path / f"{pod}.log").write_text(own_error("torch.OutOfMemoryError: CUDA out of memory."))
    found = failure("--logs", str(tmp_path))
    assert (found["pod"], found["cause"]) == (pod, "GpuOutOfMemory")
    assert found["excerpt"].startswith("Traceback")
