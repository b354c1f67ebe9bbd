"""The short version of `make chaos`, with the program's timeouts shortened."""

import pytest

from tests.chaos.trial import FAULTS, Trial

pytestmark = [pytest.mark.timeout(400), pytest.mark.usefixtures("cluster", "postgres")]


def test_all_comes_right_after_each_kind_of_fault():
    assert Trial(1, ["quick"]).run(list(FAULTS)) == []


@pytest.mark.parametrize(
    ("change", "faults", "words"),
    [
        ("no-fencing", ["delay_write"] * 3, "deposed leader"),
        ("no-relist", ["restart_api"], "its row"),
    ],
)
def test_the_check_catches_a_build_without_a_safeguard(change, faults, words):
    assert [problem for problem in Trial(1, ["quick", change]).run(faults) if words in problem]
