"""A verdict claims no more than its evidence shows, and says when no more is to come."""

import cProfile
import pstats

import pytest

from reconciler.kinds.jobset import JOBSET
from reconciler.kinds.kubeflow import PYTORCHJOB
from reconciler.util.log_marks import with_log
from tests.kinds.test_culprits import RUNS, UP, Logs, died, fail
from tests.kinds.timeline import NO_IMAGE, UNPLACED, Timeline, ended, up
from tests.support.logs import complaint, log, own_error
from tests.support.objects import (
    at,
    condition,
    jobset,
    node,
    pod_status,
    replicated,
    stamp,
    waiting,
    worker,
)
from tests.support.playback import Player, converted, events_of, explain

PULL = 'failed to pull and unpack image "registry.example.com/train:v503": '
FAILED = {"conditions": [condition("Failed", reason="FailedJobs", seconds=62)]}


def on(node_name, pod):
    return pod | {"spec": pod["spec"] | {"nodeName": node_name}}


def is_settled(player):
    return player.report()[-1]["settled"]


@pytest.mark.parametrize(
    ("words", "whose"),
    [
        ("unexpected status from HEAD request to https://x/v2/: 503 Service Unavailable", "SYSTEM"),
        ("received unexpected HTTP status: 500", "SYSTEM"),
        ("unexpected status code https://x/v2/blobs/sha256:404: 502 Bad Gateway", "SYSTEM"),
        ("unexpected status from HEAD request to https://r/: 507 Insufficient Storage", "SYSTEM"),
        ("unexpected status from GET request to https://r/token?service=r: 520 ", "SYSTEM"),
        ("unexpected status code https://r/v2/blobs/sha256:ab: 524 ", "SYSTEM"),
        ("rpc error: code = DeadlineExceeded desc = failed to pull", "SYSTEM"),
        ("rpc error: code = Unavailable desc = error reading from server: EOF", "SYSTEM"),
        ("unexpected status from HEAD request to https://r:500/v2/503: 403 Forbidden", "USER"),
        ("dial tcp 10.0.0.1:443: i/o timeout", "SYSTEM"),
        ("net/http: TLS handshake timeout", "SYSTEM"),
        ("toomanyrequests: You have reached your pull rate limit", "SYSTEM"),
        ("pull QPS exceeded", "SYSTEM"),
        ("registry.example.com/train:v503: not found", "USER"),
        ("pull access denied, repository does not exist or may require authorization", "USER"),
        ("no match for platform in manifest", "USER"),
        ("dial tcp: lookup registry.example.com: no such host", None),
        ("", None),
    ],
)
def test_whose_fault_a_failed_pull_is(words, whose):
    player = fail([pod_status(waiting("ErrImagePull", PULL + words))], seconds=0).judge(200)
    assert (player.row.reason, player.row.details.error_kind) == ("ImagePullBackOff", whose)


@pytest.mark.parametrize(
    ("reason", "words", "whose"),
    [
        ("BackoffLimitExceeded", "Job has reached the specified backoff limit", None),
        ("DeadlineExceeded", "Job was active longer than specified deadline", "USER"),
        ("PodFailurePolicy", "Container main for pod ns/a failed with exit code 42", "USER"),
        ("PodFailurePolicy", "Pod ns/a has condition DisruptionTarget matching FailJob", "SYSTEM"),
    ],
)
def test_whose_fault_it_is_where_no_pod_was_seen(reason, words, whose):
    row = Timeline.of_job(1).says(5, "Failed", reason, words).play().row
    assert (row.details.error_kind, row.failures[0].error_kind) == (whose, whose)


@pytest.mark.parametrize(
    ("logs", "whose"),
    [(Logs(complaint(), None), None), (Logs(own_error(), complaint()), "USER"), (None, "USER")],
)
def test_a_victims_word_does_not_say_whose_fault_it_is(logs, whose):
    assert fail([died(), UP], logs).row.details.error_kind == whose


@pytest.mark.parametrize("name", RUNS)
@pytest.mark.slow
def test_exits_alone_never_blame_a_victim_among_ranks_that_all_crashed(name):
    player = Player(JOBSET)
    for event in events_of(RUNS[name]["lines"]):
        player.take(event)
    for found, planted in zip(player.row.failures, RUNS[name]["failures"], strict=True):
        assert found.scope != "one" or found.pod == (planted["pod"] or found.pod)


def test_an_open_culprit_leads_no_message_and_accuses_no_node():
    row = fail([died(1, 50), died(1, 60)]).row
    assert (row.failures[0].scope, row.details.troubled_node) == ("unknown", None)
    assert row.message.startswith("can't tell which rank is to blame (the ranks' logs would settle")
    assert "node-1" not in row.message


@pytest.mark.parametrize(
    ("exits", "scope"),
    [
        ([died(134, 50), died(1, 55), died(1, 60)], "unknown"),
        ([died(143, 50), died(1, 60)], "unknown"),
        ([died(1, 50), died(137, 57, "OOMKilled")], "unknown"),
        ([died(139, 50), died(139, 60)], "unknown"),
        ([died(139, 50), died(134, 55), died(1, 60)], "one"),
    ],
)
def test_exiting_first_counts_only_with_a_signal_that_no_victim_gets(exits, scope):
    row = fail(exits).row
    assert row.failures[0].scope == scope
    assert bool(row.details.troubled_node) == (scope == "one")


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2), (1, 2, 0)], ids=str)
def test_a_log_with_no_error_does_not_hide_its_pods_termination_message(order):
    statuses = [died(message="RuntimeError: loss is NaN"), UP, UP]
    player = fail([statuses[n] for n in order], Logs(log(), log(), log()))
    failure = player.row.failures[0]
    assert (failure.scope, failure.completion_index) == ("one", order.index(0))
    assert failure.cause == "NonFiniteLoss"
    assert "2 only stopped" in failure.why


def keep_failing(times, every, logs=None, pods=2, status=died):
    def run(attempt):
        return jobset({"restarts": attempt}, 100, jobs=[replicated(pods=pods)])

    player = Player(JOBSET, logs)
    for attempt in range(times + 1):
        start, born = attempt * every, {"creationTimestamp": stamp(attempt * every)}
        player.advance(at(start))
        ready = up(start) | {"conditions": [condition("Ready", seconds=start)]}
        ranks = [worker(n, ready, attempt, **born) for n in range(pods)]
        player.see(run(attempt), *ranks, seconds=start)
        if attempt < times:
            end = start + every - 1
            player.advance(at(end))
            ranks = [worker(n, status(1, end), attempt, **born) for n in range(pods)]
            player.see(*ranks, seconds=end).delete(*ranks)
    return player


def test_logs_that_were_skipped_are_not_said_to_have_been_read():
    player = keep_failing(8, 10, Logs(log(), log()))
    whys = [failure.why for failure in player.row.failures]
    assert all("No log tells them apart" in why for why in whys[:5])
    assert all("weren't read, because this run fails too often" in why for why in whys[6:])
    assert [failure.why for failure in player.restart().row.failures] == whys


def test_attempts_that_keep_failing_are_a_crash_loop_until_one_lasts():
    player = keep_failing(21, 9, Logs(own_error(), complaint()))
    assert (player.row.phase, player.row.cause, player.row.stuck) == (
        "Running",
        "CrashLooping",
        False,
    )
    assert player.restart().row.cause == "CrashLooping"
    player.advance(at(21 * 9 + 61))
    assert player.row.cause is None


def test_a_loop_of_attempts_becomes_stuck_once():
    player = keep_failing(40, 30)
    stuck = [step.row.stuck for step in player.transitions]
    assert stuck == sorted(stuck) and player.row.stuck
    assert player.row.details.cause_since == at(29)


def preempted(_code, seconds):
    target = condition("DisruptionTarget", reason="PreemptionByScheduler", seconds=seconds)
    return died(143, seconds) | {"conditions": [target]}


@pytest.mark.parametrize(
    "how",
    [dict(times=2, every=9), dict(times=5, every=3600), dict(times=5, every=9, status=preempted)],
    ids=["twice", "hourly", "preempted"],
)
def test_what_is_no_loop_of_attempts(how):
    assert not [step for step in keep_failing(**how).transitions if step.row.cause]


def test_pods_that_are_replaced_again_and_again_are_a_crash_loop():
    story = Timeline.of_job(1, backoffLimit=100)
    for turn in range(4):
        story.pods(20 * turn, up(20 * turn), f"main-0-{turn}")
        story.pods(20 * turn + 5, ended(1, 20 * turn + 5), f"main-0-{turn}")
        story.says(20 * turn + 5, failed=turn + 1)
    assert story.play().row.cause == "CrashLooping"


def crash_beside_a_silent_node(logs=None):
    player = Player(JOBSET, logs).see(jobset(jobs=[replicated(pods=2)]))
    player.see(worker(0, died()), on("node-2", worker(1, UP)), seconds=61)
    return player.see(jobset(FAILED, jobs=[replicated(pods=2)]), seconds=62)


@pytest.mark.parametrize("logs", [None, Logs(complaint(), None)], ids=["exits", "logs"])
def test_blame_is_open_while_a_node_may_prove_to_be_lost(logs):
    player = crash_beside_a_silent_node(logs)
    assert (player.row.final, is_settled(player), player.row.details.open_blame) == (True, False, 0)
    player.see(node("Unknown", 100, "node-2"), seconds=100)
    assert (player.row.cause, player.row.details.error_kind) == ("NodeNotReady", "SYSTEM")
    assert (is_settled(player), player.row.details.open_blame) == (True, None)


def test_blame_settles_within_a_minute_and_then_stays():
    player = crash_beside_a_silent_node()
    player.advance(at(121))
    assert is_settled(player)
    before = player.row
    player.see(node("Unknown", 100, "node-2"), seconds=130)
    assert player.row == before == player.restart().row


def test_blame_settles_once_every_pod_has_ended():
    player = crash_beside_a_silent_node()
    player.delete(on("node-2", worker(1, died(143, 70), deletionTimestamp=stamp(90))), seconds=70)
    assert is_settled(player)


def test_an_error_of_its_own_is_told_at_once():
    assert crash_beside_a_silent_node(Logs(own_error(), complaint())).row.details.open_blame is None


def test_a_success_is_settled_at_once_and_a_live_run_never():
    player = fail([UP])
    assert not is_settled(player)
    assert is_settled(player.see(jobset({"conditions": [condition("Completed")]})))


@pytest.mark.parametrize("workers_say", ["Server listening on 0.0.0.0 port 2222.", "", None])
@pytest.mark.parametrize("prefix", ["[rank2]: ", ""])
def test_a_launchers_node_is_not_blamed_for_what_it_relays(workers_say, prefix):
    def logs(request, now):
        ecc = f"{prefix}RuntimeError: CUDA error: uncorrectable ECC error encountered\n"
        return ecc if request.pod.startswith("launcher") else workers_say

    run = jobset(jobs=[replicated("node", pods=2), replicated("launcher", pods=1)])
    player = Player(JOBSET, logs).see(run, *(worker(n, UP, group="node") for n in range(2)))
    row = player.see(worker(0, died(), group="launcher"), seconds=61).row
    assert (row.cause, row.failures[0].scope) == ("GpuHardware", "unknown")
    assert row.details.troubled_node is None


@pytest.mark.parametrize("counts", [{}, {"succeeded": 1}, {"failed": 1}], ids=str)
def test_a_job_with_no_parallelism_is_paused_and_never_stuck(counts):
    row = Timeline.of_job(4, parallelism=0).says(1, **counts).play(until=7200).row
    assert (row.phase, row.cause, row.stuck) == ("Queued", None, False)
    assert row.message.startswith("paused")


@pytest.mark.parametrize("was_suspended", [False, True])
@pytest.mark.parametrize("restarts", ["never", "before", "after"])
def test_a_job_that_is_resumed_has_its_time_to_make_pods(restarts, was_suspended):
    said = {"conditions": [condition("Suspended", "False", seconds=1)] if was_suspended else []}
    story = Timeline.of_job(4, parallelism=0)
    player = story.play().see(story.run | {"status": said}, seconds=1).judge(7199)
    resumed = story.run | {"spec": story.spec | {"parallelism": 2}, "status": said}
    player.see(resumed, seconds=7200, judge=restarts != "before")
    if restarts != "never":
        player.restart()
    player.see(resumed, seconds=7260)
    assert not any(step.row.stuck for step in player.transitions)
    assert (player.judge(7801).row.cause, player.row.stuck) == ("NoPod", True)


def test_the_history_tells_of_a_deadline_that_the_kubelet_names_after_the_kill():
    story = Timeline.of_job(1, backoffLimit=3).pods(0, up(), "main-0-a")
    story.pods(30, ended(137, 30), "main-0-a").says(30, failed=1)
    words = {"reason": "DeadlineExceeded", "message": "Pod was active on the node longer than 30s"}
    story.pods(31, ended(137, 30) | words, "main-0-a").pods(40, up(40), "main-0-b")
    [item] = explain(story.says(40, failed=1, active=1).lines)
    [retry] = [step for step in item["transitions"] if step["reason"] == "Restarting"]
    assert "passed its deadline" in retry["message"]


@pytest.mark.parametrize(
    ("fourth", "words"),
    [
        (NO_IMAGE, "3 of 4 ranks run, and its pods hold 16 GPUs; 1 can't start"),
        (
            pod_status(up()["containerStatuses"][0]["state"], None, [condition("Ready", "False")]),
            "4 of 4 ranks run and hold 16 GPUs, but 1 isn't ready",
        ),
    ],
)
def test_a_message_agrees_with_its_rows_figures(fourth, words):
    pods = [worker(n, each, gpus=4) for n, each in enumerate([UP, UP, UP, fourth])]
    row = Player(JOBSET).see(jobset(jobs=[replicated(pods=4, gpus=4)]), *pods, seconds=60).row
    assert row.message.startswith(words)
    assert (row.gpus_held, row.details.pods_running) == (16, int(words[0]))


def test_nobody_is_said_to_have_given_up_while_the_run_goes_on():
    story = Timeline.of_replicas(PYTORCHJOB, "ExitCode", Master=1, Worker=1)
    story.pods(0, up(), "master-0").pods(0, UNPLACED, "worker-0")
    row = story.pods(60, ended(130, 60), "master-0").play().row
    assert not row.final
    assert "had not started" not in with_log(row.message)


@pytest.mark.slow
def test_the_work_for_a_run_grows_only_as_its_restarts_do():
    def calls(restarts):
        converted.cache_clear()  # both runs must decode their own objects
        with cProfile.Profile() as profile:
            keep_failing(restarts, 10, pods=1)
        return pstats.Stats(profile).total_calls

    assert calls(1000) < 11 * calls(100)
