"""Whose logs are read before a run is called silent, and what an empty one shows."""

import weakref
from collections import defaultdict

import pytest

from reconciler.kinds.jobset import JOBSET
from reconciler.reading.telling import kubectl_line
from tests.support.objects import (
    READY_POD,
    at,
    container,
    jobset,
    replicated,
    running,
    stamp,
    worker,
)
from tests.support.playback import Player

MINUTE = 60
HOUR = 3600


def line(seconds):
    return f"{stamp(seconds)} step\n"


def play(groups, read, seconds=0, status=READY_POD):
    """`read` is given a pod's group and index, a container's name, and the time in seconds."""

    def read_log(request, now):
        group, _, index, _ = request.pod.split("-")
        return read(group, int(index), request.container, (now - at(0)).total_seconds())

    run = jobset(jobs=[replicated(name, pods=size) for name, size in groups.items()])
    pods = [worker(n, status, group=name) for name, size in groups.items() for n in range(size)]
    return Player(JOBSET, read_log).see(run, *pods, seconds=seconds)


def was_silent(player, until):
    player.advance(at(until))
    return any(step.row.cause == "NoProgress" for step in player.transitions)


@pytest.mark.parametrize("size", [1, 9, 15, 16, 64, 128])
@pytest.mark.parametrize("printer", ["launcher", "zeta"])
def test_one_group_that_prints_speaks_for_the_run(size, printer):
    def read(group, index, name, now):
        return line(min(now, 2 * HOUR) if group == printer else 0)

    player = play({"node": size, printer: 1, "zz": size}, read)
    assert not was_silent(player, 2 * HOUR + 29 * MINUTE)
    assert was_silent(player, 2 * HOUR + 31 * MINUTE)
    assert player.row.details.cause_since == at(2 * HOUR)


def test_a_run_that_printed_often_is_stuck_sooner_and_the_command_selects_its_pods():
    def read(group, index, name, now):
        end = int(min(now, HOUR))
        return "".join(map(line, range(max(0, end - 1000), end + 1, 5)))

    player = play({"w": 2}, read)
    assert not was_silent(player, HOUR + 14 * MINUTE)
    assert was_silent(player, HOUR + 16 * MINUTE)
    item = defaultdict(bool, kind="JobSet", namespace="a", name="b;c", cause="NoProgress")
    command = kubectl_line(JOBSET.presentation, item)
    assert "-n a -l 'jobset.sigs.k8s.io/jobset-name=b;c'" in command
    assert command.endswith("| reconciler diagnose -")


def test_any_container_that_prints_speaks_for_the_run():
    status = READY_POD | {"containerStatuses": [container(running(), n, True) for n in "abcdef"]}
    player = play({"w": 2}, lambda g, i, name, now: line(now if name == "f" else 0), status=status)
    assert not was_silent(player, 2 * HOUR)


@pytest.mark.parametrize("sidecar", ["istio-proxy", "vault-agent", "gke-gcsfuse-sidecar"])
def test_a_sidecar_of_the_platform_does_not_speak_for_the_run(sidecar):
    statuses = [container(running(), name, True) for name in (sidecar, "main")]
    status = READY_POD | {"containerStatuses": statuses}
    player = play({"w": 2}, lambda g, i, name, now: line(now * (name == sidecar)), status=status)
    assert was_silent(player, 31 * MINUTE)


@pytest.mark.parametrize("end", ["", "\n"], ids=["cut short", "finished"])
def test_a_long_progress_bar_is_silent_only_from_its_last_part(end):
    def read_log(request, now):
        """The runtime stores a part of the line each minute, and only the first gets a stamp."""
        parts = range(0, int(min((now - at(0)).total_seconds(), 2 * HOUR)) + 1, MINUTE)
        asked = parts[-request.lines :]
        return (
            f"{stamp(asked[0])} " + "\r 10%|# | 1/10" * len(asked) + end * (parts[-1] == 2 * HOUR)
        )

    run = jobset(jobs=[replicated(pods=1)])
    player = Player(JOBSET, read_log).see(run, worker(0, READY_POD))
    assert not was_silent(player, 2 * HOUR + 29 * MINUTE)
    assert was_silent(player, 2 * HOUR + 31 * MINUTE)


def test_a_run_with_too_many_logs_is_neither_read_nor_called_silent():
    reads = []
    player = play({f"g{n}": 1 for n in range(300)}, lambda *asked: reads.append(asked) or line(0))
    assert not was_silent(player, 2 * HOUR)
    assert not reads


@pytest.mark.parametrize(("printer", "gap"), [(0, 1), (0, 25 * MINUTE), (1, 1), (1, 3 * MINUTE)])
def test_a_log_that_has_just_rotated_at_the_first_look_is_no_silence(printer, gap):
    def read(group, index, name, now):
        if index != printer:
            return line(0)
        return "" if now < 2 * HOUR + gap else line(now)

    assert not was_silent(play({"w": 2}, read, seconds=2 * HOUR), 4 * HOUR)


@pytest.mark.parametrize("printer", [0, 1])
def test_a_log_that_turns_empty_was_written_to(printer):
    def read(group, index, name, now):
        if index != printer:
            return line(0)
        return line(now) if now < 2 * HOUR else ""

    player = play({"w": 2}, read)
    assert not was_silent(player, 2 * HOUR + 29 * MINUTE)
    assert was_silent(player, 2 * HOUR + 31 * MINUTE)
    assert player.row.details.cause_since == at(2 * HOUR)


def test_ranks_that_never_print_delay_the_verdict_a_little_and_a_restart_keeps_it():
    player = play({"w": 4}, lambda g, index, name, now: "" if index else line(min(now, HOUR)))
    assert was_silent(player, HOUR + 35 * MINUTE)
    row = player.row
    assert row.details.cause_since == at(HOUR)
    assert player.restart(2 * HOUR).row == row


def test_the_evidence_of_a_run_is_freed_without_the_garbage_collector():
    """The collector runs rarely, so a cycle would keep the evidence of many ended runs."""
    player = Player(JOBSET).see(jobset(), worker(0))
    player.delete(worker(0), jobset())
    evidence = weakref.ref(player.engine.tracker._evidence[player.row.uid])
    player.engine.forget(player.row.uid)
    assert evidence() is None
