from datetime import timedelta

import pytest

from reconciler.model import causes

KNOWN = dict(kind="jobset", name="train", pod="train-0", container="main", node="node-1")
USUAL = timedelta(minutes=10)


@pytest.mark.parametrize("cause", causes.CATALOGUE.values(), ids=lambda cause: cause.word)
def test_an_entry_is_complete_and_its_commands_can_be_filled(cause):
    assert cause.means.endswith(".") and cause.do.endswith(".")
    assert "|" not in cause.means + cause.do
    assert cause.whose in (causes.USER, causes.SYSTEM, causes.EITHER, causes.NOBODY)
    for command in cause.commands:
        assert "{" not in command.format(queue="main", **KNOWN)
    assert causes.command_for(cause.word, kind="jobset", name="train")


@pytest.mark.parametrize(
    ("word", "unknown", "command"),
    [
        ("NodeNotReady", (), "describe node node-1"),
        ("NodeNotReady", ("node",), "describe pod train-0"),
        ("GpuOutOfMemory", (), "logs train-0 -c main"),
        ("OOMKilled", ("container",), "logs train-0 --all-containers"),
        ("OOMKilled", ("pod",), "describe jobset train"),
        ("Preempted", (), "describe pod train-0"),
        ("SysctlForbidden", (), "describe pod train-0"),
    ],
)
def test_the_command_makes_do_with_what_is_known(word, unknown, command):
    assert causes.command_for(word, **KNOWN | dict.fromkeys(unknown)) == command.split()


def test_a_name_stays_one_argument():
    assert causes.command_for("NoPod", kind="job", name="a {pod}") == ["describe", "job", "a {pod}"]


@pytest.mark.parametrize(
    ("word", "scope", "kind"),
    [
        ("GpuUnavailable", "one", "SYSTEM"),
        ("GpuUnavailable", "all", "USER"),
        ("GpuUnavailable", "unknown", None),
        ("DiskFull", "unknown", "USER"),
        ("PeerLost", "one", None),
        ("SysctlForbidden", "one", None),
    ],
)
def test_whose_fault(word, scope, kind):
    assert causes.error_kind(word, scope) == kind


@pytest.mark.parametrize(
    ("word", "after"),
    [("ExceedsQuota", timedelta()), ("WaitingForQuota", None), ("SysctlForbidden", USUAL)],
)
def test_when_it_is_stuck(word, after):
    assert causes.stuck_after(word, USUAL) == after
