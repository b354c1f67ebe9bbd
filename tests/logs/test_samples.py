import pytest

from tests.logs.samples import RECORDED, WRITTEN, as_files, as_pods, judge

# Only the cluster knows these causes. The logs must name the right pod, or none.
OF_THE_CLUSTER = {"Evicted", "Preempted", "OOMKilled", "Unschedulable", "NodeNotReady"}
# This crash printed nothing, so only its exit code tells it from any other loss.
SILENT_CRASH = "native-crash-plain/0"
FORMS = {
    "pods": as_pods,
    "files": as_files,
    "files without stamps": lambda attempt: as_files(attempt, stamps=False),
}


@pytest.mark.parametrize("name", WRITTEN)
def test_written_failures(name):
    expected, found = WRITTEN[name]["expected"], judge(WRITTEN[name]["logs"])
    assert (found.scope, found.culprit, found.cause) == tuple(
        expected[field] for field in ("scope", "culprit", "cause")
    )
    assert found.error_kind in expected["error_kind"]
    assert expected["quote"] in found.summary or expected["quote"] in found.excerpt
    assert expected.get("not_the_cause", "\n") not in found.summary
    assert "ChildFailedError" not in found.excerpt and "[rank" not in found.summary


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", RECORDED)
def test_recorded_attempts(name, form):
    expected, found = RECORDED[name]["expected"], judge(FORMS[form](RECORDED[name]))
    if not expected:
        assert found is None
    elif expected["cause"][0] in OF_THE_CLUSTER:
        assert (found.scope, found.culprit) in (("one", expected["pod"]), ("unknown", None))
        assert found.error_kind is None
    else:
        assert (found.scope, found.culprit) == (expected["scope"], expected["pod"])
        silent = name == SILENT_CRASH and form != "pods"
        assert found.cause in (["PeerLost"] if silent else expected["cause"])
        assert expected.get("quote", "") in found.summary
