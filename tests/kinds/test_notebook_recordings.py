import pytest

from reconciler.sandbox.replay import load_recording
from tests.support.endings import NOTEBOOKS, check_notebook_history, recording_names
from tests.support.playback import explain, skewed


def test_every_recording_has_an_ending():
    assert recording_names("notebook") == sorted(f"notebook/{name}" for name in NOTEBOOKS)


@pytest.mark.parametrize("name", NOTEBOOKS)
@pytest.mark.slow
def test_ends_right_with_the_streams_up_to_two_seconds_apart(name):
    for lines in skewed(load_recording(f"notebook/{name}"), ("Notebook", "Pod", "Event")):
        [item] = explain(lines)
        assert (item["phase"], item["reason"]) == NOTEBOOKS[name]
        check_notebook_history(name, [step["phase"] for step in item["transitions"]])


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_the_notebook_alone_tells_all_that_it_can(name):
    lines = [x for x in load_recording(f"notebook/{name}") if x["object"]["kind"] == "Notebook"]
    [item] = explain(lines)
    unknowable = {
        "quota-exceeded": ("creating", "Creating"),
        "missing-configmap-volume": ("creating", "Creating"),
        "sidecar-crash": ("waiting", "NotReady"),
    }
    assert (item["phase"], item["reason"]) == (NOTEBOOKS | unknowable)[name]
    check_notebook_history(name, [step["phase"] for step in item["transitions"]])


@pytest.mark.parametrize(
    ("name", "reasons"),
    [
        ("start-stop-start", "Creating Ready Stopping Stopped Creating Ready"),
        ("evicted", "Creating Ready Evicted Creating Ready"),
        ("oom-then-recovers", "Creating Ready OOMKilled Ready"),
        ("deleted", "Creating Ready Deleting Deleted"),
        ("v1.5-image-pull", "Creating Pulling ImagePullBackOff"),
    ],
)
def test_history(name, reasons):
    [item] = explain(load_recording(f"notebook/{name}"))
    assert [step["reason"] for step in item["transitions"]] == reasons.split()
