"""The Events that tell of a run's failure."""

from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from reconciler.kinds.jobset import JOBSET
from reconciler.outputs.events import RunEvents
from tests.kinds.test_culprits import UP, died, fail
from tests.support.objects import at


@pytest.mark.parametrize(
    ("earlier", "corrections"),
    [({"exit_code": None}, 1), ({"error_kind": None}, 1), ({"why": "Fewer logs said so."}, 0)],
)
def test_an_event_is_corrected_when_a_fact_of_its_failure_changes(earlier, corrections):
    after = fail([died(), UP]).row
    before = replace(after, failures=(replace(after.failures[0], **earlier),))
    posted = []
    RunEvents(JOBSET, SimpleNamespace(post=posted.append)).changed(before, after, at(61))
    assert len(posted) == corrections
