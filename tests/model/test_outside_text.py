"""No secret and no terminal's instruction gets from an object into anything that is written."""

import io
import json
import random

import pytest
import structlog

from reconciler.kinds import KINDS
from reconciler.sandbox.replay import load_recording
from reconciler.telemetry.logs import configure_logs
from reconciler.util.decoding import convert
from tests.support.endings import recording_names
from tests.support.objects import notebook, pod, pod_status, waiting, warning
from tests.support.planting import FORMS, RESOURCES, leaks, planted
from tests.support.playback import Player, events_of
from tests.support.process import cli

SHAPES = sorted({resource.shape for resource in RESOURCES}, key=repr)


@pytest.mark.parametrize("shape", SHAPES, ids=lambda shape: f"{shape.__module__}.{shape.__name__}")
def test_no_field_of_a_decoded_object_holds_a_secret(shape):
    for seed in range(len(FORMS)):
        sent = planted(None, shape, random.Random(seed))
        assert leaks(sent) or not any(sent.values())
        assert not leaks(convert(sent, shape))


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)
@pytest.mark.slow
def test_no_row_or_transition_of_a_recording_holds_a_secret(kind):
    shapes = {watch.resource.kind: watch.resource.shape for watch in kind.watches}
    rng = random.Random(kind.name)
    names = recording_names(kind.name)
    masked = 0
    for name in rng.sample(names, min(6, len(names))):
        lines = [
            line | {"object": planted(line["object"], shapes[line["object"]["kind"]], rng, 0.03)}
            for line in load_recording(name)
            if line["object"]["kind"] in shapes
        ]
        player = Player(kind)
        for event in events_of(lines):
            written = str(player.take(event).rows)
            assert not leaks(written)
            masked += "***" in written
        assert not leaks(player.transitions)
    assert masked


@pytest.mark.parametrize("output", ["text", "json"])
def test_explain_and_diagnose_print_no_secret(output):
    words = " and ".join(FORMS[::-1])
    waiter = pod(pod_status(waiting("ContainerCreating")))
    items = [notebook(), waiter, warning(waiter, "FailedMount", words)]
    listed = json.dumps({"kind": "List", "items": items})
    for command, text in (("explain", listed), ("diagnose", f"ValueError: {words}\n")):
        printed = cli(command, "-", "-o", output, stdin=text).stdout
        assert "***" in printed
        assert not leaks(printed)


@pytest.mark.parametrize("style", ["json", "console"])
def test_our_own_log_holds_no_secret(style):
    stream = io.StringIO()
    configure_logs("info", style, stream)
    try:
        for form in FORMS:
            structlog.get_logger().warning("refused", cause=form, exc_info=ValueError(form))
    finally:
        structlog.reset_defaults()
    assert "***" in stream.getvalue()
    assert not leaks(stream.getvalue())
