"""What must not change an answer, and what holds for any text at all."""

import os
import random
import re

import pytest

from tests.logs.samples import RECORDED, WRITTEN, as_files, judge
from tests.logs.texts import STEPS, caught, stamped

# Raise this to fuzz for longer.
ROUNDS = int(os.environ.get("RECONCILER_TEST_FUZZ_ROUNDS", "300"))
RUNS = {name: case["logs"] for name, case in WRITTEN.items()} | {
    name: as_files(attempt, stamps=False)
    for name, attempt in RECORDED.items()
    if attempt["expected"]
}
NOISE = (
    "2026-03-02 10:14:20 INFO metrics: queue depth 3, errors=0, timeouts=0",
    '2026-03-02 10:14:20 INFO sample: "RuntimeError: CUDA out of memory, No space left on device"',
    "x.py:1: FutureWarning: `torch.cuda.amp.autocast` is deprecated",
    "wandb: Network error (ReadTimeout), entering retry loop.",
    "[0] NCCL INFO misc/socket.cc:47 -> 3",
    "",
)
COMPLAINT = (
    r"(?m)^\[rank.*(by (remote )?peer|Timed out waiting|Watchdog caught|mismatch)|heartbeats"
)
SURVIVED = caught("OSError: [Errno 28] No space left on device") + STEPS


def answer(logs):
    found = judge(logs)
    return found.scope, found.culprit, found.cause, found.error_kind


def each(logs, change):
    return {name: change(text) for name, text in logs.items()}


@pytest.mark.parametrize("name", RUNS)
def test_order_colours_stamps_and_line_ends_change_nothing(name):
    logs, rng = RUNS[name], random.Random(name)
    found = judge(logs)

    def coloured(text):
        return re.sub(r"\w+", lambda w: f"\x1b[1;3{rng.randrange(8)}m{w[0]}\x1b[0m", text)

    assert judge(dict(rng.sample(list(logs.items()), len(logs)))) == found
    assert judge(each(logs, coloured)) == found
    assert judge(each(logs, lambda text: text.replace("\n", "\r\n"))) == found
    assert judge(each(logs, lambda text: text.replace("\n", "\r").replace(" ", "\xa0"))) == found
    assert answer(each(logs, lambda text: stamped(1, text))) == answer(logs)


@pytest.mark.parametrize("name", RUNS)
def test_noise_changes_nothing(name):
    logs, rng = RUNS[name], random.Random(name)

    def noisy(text):
        lines = text.split("\n")
        for _ in range(4):
            lines.insert(rng.randrange(len(lines) + 1), rng.choice(NOISE))
        return "\n".join(lines)

    for _ in range(3):
        assert answer(each(logs, noisy)) == answer(logs)
    assert answer(each(logs, lambda text: SURVIVED + text)) == answer(logs)


@pytest.mark.parametrize("name", RUNS)
def test_more_victims_change_nothing(name):
    logs, before = RUNS[name], answer(RUNS[name])
    if before[0] != "one":
        more = {f"copy-{n}-of-{other}": logs[other] for other in logs for n in "ab"}
    else:
        victims = [o for o, text in logs.items() if o != before[1] and re.search(COMPLAINT, text)]
        more = {f"victim-{n}-{'x' * i}": logs[o] for i, o in enumerate(victims) for n in "abc"}
    assert answer(logs | more) == before


@pytest.mark.slow
def test_any_text_gives_an_answer_within_the_limits():
    rng = random.Random(7)
    texts = [text for logs in RUNS.values() for text in logs.values()]
    pieces = ("\x00", "\x1b[", "\x1b]0;", "\r", "\n", "\ud800", "\u202e", "\x9b", "é" * 3000, "٣")
    pieces += ("9" * 5000, "[1,2]<stderr>:", "\n3: ", "[pod/a/b] ", "9999-99-99T99:99:99Z ", "²")

    def mangled():
        text = rng.choice(texts)[-6000:]
        for _ in range(rng.randrange(12)):
            at = rng.randrange(len(text) + 1)
            other = rng.choice(texts)[-rng.randrange(1, 3000) :][: rng.randrange(1500)]
            text = (
                text[:at] + rng.choice((other, rng.choice(pieces))) + text[at + rng.randrange(40) :]
            )
        label = rng.choice(("", "", "", "[1,{}]<stderr>:", "{}: ", "w-{}: "))
        return "\n".join(label.format(rng.randrange(3)) + line for line in text.split("\n"))

    for _ in range(ROUNDS):
        logs = {f"rank{n}.log": mangled() for n in range(rng.randrange(1, 5))}
        if not (found := judge(logs, complete=rng.random() < 0.8)):
            continue
        assert found.culprit in (logs if found.scope == "one" else [None])
        assert found.excerpt.count("\n") < 50 and len(found.excerpt.encode()) <= 8192
        assert found.summary and found.why
        shown = found.summary + found.why + found.excerpt.replace("\n", "")
        assert not re.search("[\x00-\x1f\x7f-\x9f\u202e\ud800-\udfff]", shown)
