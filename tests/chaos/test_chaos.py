"""The short version of `make chaos`, with the program's timeouts shortened."""

import pytest

from tests.chaos import audit, checks
from tests.chaos.faults import FAULTS
from tests.chaos.trial import Trial

pytestmark = [pytest.mark.timeout(400), pytest.mark.usefixtures("cluster", "postgres")]


# These faults are slow, and tests/cluster has a test for each.
_SLOW = ("restore_etcd", "remove_crd", "silence_host", "reset_idle", "start_in_outage")


def test_all_comes_right_after_each_kind_of_fault():
    assert Trial(1, ["quick"]).run([fault for fault in FAULTS if fault not in _SLOW]) == []


def test_the_check_catches_a_build_that_does_not_relist():
    problems = Trial(1, ["quick", "no-relist"]).run(["restart_api"])
    assert [problem for problem in problems if "its row" in problem]


def test_the_check_catches_a_build_without_the_fence():
    trial = Trial(1, ["quick", "no-fencing"])

    def shows_it(problems):
        return any("deposed leader" in problem for problem in problems)

    def faults():
        """The write that is held back may hold no transition, so it can take several."""
        for _ in range(12):
            yield "delay_write"
            if shows_it(checks.deposed_writes(trial.db, [])):
                return

    assert shows_it(trial.run(faults()))


def write(who, code=200, resource="operators", based_on="7"):
    return {
        "user": {"username": f"system:serviceaccount:default:{who}"},
        "objectRef": {"resource": resource},
        "requestURI": resource,
        "requestObject": {"metadata": {"resourceVersion": based_on}},
        "responseStatus": {"code": code},
    }


@pytest.mark.parametrize(
    ("late", "words"),
    [
        ([write("old", 409), write("old"), write("old", 201, based_on=None)], None),
        ([write("old", based_on=None)], "overwrote"),
        ([write("old", 409) for _ in range(audit.MOST_UNDER_WAY + 1)], "went on writing"),
    ],
)
def test_the_audit_of_late_writes_to_the_cluster(late, words):
    entries = [
        write("old", resource="leases"),
        write("old"),
        write("new", resource="leases"),
        *late,
    ]
    for number, entry in enumerate(entries):
        entry["stageTimestamp"] = entry["requestReceivedTimestamp"] = number
    _, problems = audit.judge(entries)
    assert [words in problem for problem in problems] == [True] * bool(words)
