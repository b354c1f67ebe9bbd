"""No saved file crashes `explain`, and none costs much more than its size."""

import io

import pytest

from reconciler.explain.files import judge as files
from reconciler.settings import Settings
from reconciler.util.documents import read_documents
from reconciler.util.errors import ReconcilerError
from tests.cli.saved_file_fuzzing import damaged_file, judge
from tests.support.objects import T0

CHAIN = "".join(f"a{n + 1}: &a{n + 1} {'[' * 150}*a{n}{']' * 150}\n" for n in range(20))
COSTLY = [
    (f"a0: &a0 x\n{CHAIN}kind: *a20\n", "nested deeper"),
    (f"a: &a {'x' * 100_000}\nb: &b [{'*a,' * 100}]\nc: [{'*b,' * 20}]\n", "aliases expand"),
    (f"kind: !!int 0x{'f' * 10_000}", "number is too long"),
    (f"kind: !!float 1{':1' * 4000}", "number is too long"),
    ('{"kind": "' + "x" * 10_000 + 'List", "items": [{}]}', "no kind's name"),
    ('{"kind": [1], "items": [{}]}', "no kind's name"),
    ('{"kind": "Job", "metadata": {"name": "a", "uid": "\\u0000"}}', "control character"),
    ('{"kind": "Job", "metadata": {"name": "' + "a" * 5000 + '"}}', "too long"),
]


def test_a_damaged_file_is_judged_or_refused():
    outcomes = {judge(damaged_file(seed)) is None for seed in range(200)}
    assert outcomes == {True, False}


@pytest.mark.parametrize(("text", "cause"), COSTLY, ids=[cause for _, cause in COSTLY])
def test_what_is_past_a_limit_is_refused(text, cause):
    documents = read_documents(io.BytesIO(text.encode()), "file", split=True)
    with pytest.raises(ReconcilerError, match=cause):
        files.explain(documents, Settings(), T0)
