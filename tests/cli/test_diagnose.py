import gzip
import json
import os
import random

import pytest

from reconciler.cli.log_files import read_log
from reconciler.model.causes import entry
from tests.logs.samples import LAUNCHED, WRITTEN
from tests.logs.texts import OOM, STEPS, labelled, lost, raised, stamped
from tests.support.process import cli

LOGS = WRITTEN["ecc-watchdog"]["logs"]


def write(folder, logs):
    for name, text in logs.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


def answer(*arguments, **options):
    result = cli("diagnose", *arguments, "-o", "json", **options)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)


def test_a_folder_and_its_files_give_the_same_answer(tmp_path):
    found = answer(write(tmp_path, LOGS | {"config.yaml": "a: 1", ".hidden.log": "x"}))
    assert list(found) == [
        "scope",
        "culprit",
        "cause",
        "error_kind",
        "summary",
        "excerpt",
        "why",
        "global_rank",
        "host",
    ]
    assert list(found.values())[:4] == ["one", "rank1.log", "GpuHardware", "SYSTEM"]
    assert answer(*(tmp_path / name for name in LOGS)) == found


@pytest.mark.parametrize(
    "name", ["requirements.txt", "rank_map.txt", "nvidia-smi-0.log", "slurm-4711.out"]
)
@pytest.mark.parametrize("third", [lost(), STEPS], ids=["all complain", "one hangs"])
@pytest.mark.parametrize("folder", ["", "run1/"])
def test_a_file_beside_the_logs_is_not_taken_for_a_rank(tmp_path, folder, name, third):
    logs = {f"{folder}rank{n}.log": text for n, text in enumerate([lost(), lost(), third])}
    alone = answer(write(tmp_path, logs))
    result = cli("diagnose", write(tmp_path, {folder + name: "torch==2.4.0\n"}), "-o", "json")
    assert json.loads(result.stdout) == alone
    assert f"{name} doesn't look like the log of a rank" in result.stderr


@pytest.mark.parametrize(
    ("name", "text"),
    [("dgx3.log", "starting\n"), ("master.log", "starting\n"), ("dgx.log", STEPS)],
    ids=["numbered", "named for a role", "shows training"],
)
def test_a_silent_rank_is_still_blamed(tmp_path, name, text):
    logs = {"gpu0.log": lost(), "gpu1.log": lost(), name: text}
    assert answer(write(tmp_path, logs))["culprit"] == name


def test_a_silent_rank_of_another_role_is_kept(tmp_path):
    logs = {"master.log": STEPS, "worker-0.log": lost(), "trainer-1.log": "starting\n"}
    assert answer(write(tmp_path, logs))["scope"] == "unknown"


@pytest.mark.parametrize("name", ["slurm-4711.out", "config-v2.txt", "rank_map.txt"])
def test_a_file_of_another_sort_is_no_hosts_log(tmp_path, name):
    write(tmp_path, {"gpu0.log": lost(), "gpu1.log": lost(), name: "starting\n"})
    result = cli("diagnose", tmp_path, "-o", "json")
    assert json.loads(result.stdout)["scope"] == "unknown"


ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
CAUGHT = (
    "2026-03-02 10:05:00,000 ERROR can't upload\nTraceback (most recent call last):\n"
    '  File "train.py", line 9, in upload\n    put()\nOSError: the bucket is busy\n'
)


def step(minute):
    return f"2026-03-02 10:{minute:02}:00,000 INFO step {minute}00 loss 0.5\n"


@pytest.mark.parametrize(
    ("out", "err", "has_failed"),
    [
        (step(4) + step(30), CAUGHT, False),
        (step(3) + step(4), CAUGHT, True),
        (STEPS, CAUGHT, True),
        (step(4) + step(30), CAUGHT + raised(OOM), True),
        (step(4) + step(30), CAUGHT + "ERROR: loss is NaN, aborting\n", True),
        (step(4) + step(30), CAUGHT.replace("OSError: the bucket is busy", ECC), True),
    ],
    ids=["later steps", "earlier steps", "no times", "then a crash", "then an error", "hardware"],
)
def test_an_error_that_the_other_stream_outlasts_was_survived(tmp_path, out, err, has_failed):
    write(tmp_path, {"job.out": out, "job.err": err})
    assert bool(answer(tmp_path)["cause"]) == has_failed


def test_the_text_ends_with_what_to_do(tmp_path):
    write(tmp_path, {"a.log": raised(OOM), "b.log": lost()})
    last = cli("diagnose", tmp_path).stdout.splitlines()[-1]
    assert last == "What to do: Use a smaller batch, or shard the model."


def test_the_text_leads_with_the_answer_and_is_safe_on_a_terminal(tmp_path):
    error = "ValueError: \x1b]0;title\x07bad\x9b token=abc123"
    write(tmp_path, {"a\x1b.log": raised(error), "b.log": lost()})
    assert cli("diagnose", tmp_path).stdout.split("\n")[:2] == [
        "a\\x1b.log is the culprit: Exception (the workload's fault)",
        "ValueError: bad token=***",
    ]


@pytest.mark.parametrize(
    ("logs", "culprit"),
    [
        ({"a.log.gz": gzip.compress(raised(OOM).encode()), "b.log": lost()}, "a.log.gz"),
        ({"a.log": raised(OOM).replace("\n", "\r\n").encode("utf-8-sig")}, "a.log"),
        ({"a.log": b"caf\xe9\n" + stamped(1, raised(OOM)).encode(), "b.log": ""}, "a.log"),
        ({"a.log": raised(OOM).replace("\n", "\r\n").encode("utf-16")}, "a.log"),
        ({"0.out": STEPS, "0.err": raised(OOM), "1.out": STEPS, "1.err": lost()}, "0.err"),
        (
            {"0/stderr.log": lost(), "1/stdout.log": STEPS, "1/stderr.log": raised(OOM)},
            "1/stderr.log",
        ),
    ],
)
@pytest.mark.slow
def test_files_as_they_are_saved(tmp_path, logs, culprit):
    found = answer(write(tmp_path, logs))
    assert (found["culprit"], found["summary"]) == (culprit, OOM)


@pytest.mark.parametrize(
    ("label", "culprit"),
    [
        ("[pod/train-{}-x7k2p/main] ", "train-1-x7k2p"),
        ("[pod/train-{}-x7k2p/main] 2026-03-02T10:00:00.000000000Z ", "train-1-x7k2p"),
        (" {}: ", "task 1"),
        ("[1,{}]<stderr>:", "task 1"),
        ("[prterun-launcher-7@1,{}]<stderr>: ", "task 1"),
        ("Mon Mar  2 10:00:00 2026[{}]<stderr>:", "task 1"),
        ("worker-{}: ", "worker-1"),
    ],
)
@pytest.mark.slow
def test_one_merged_log(label, culprit):
    ranks = [
        labelled(label.format(n), text).splitlines(True) for n, text in enumerate(LOGS.values())
    ]
    turns = [n for n, lines in enumerate(ranks) for _ in lines]
    random.Random(label).shuffle(turns)
    found = answer("-", stdin="".join(ranks[n].pop(0) for n in turns))
    assert (found["scope"], found["culprit"], found["cause"]) == ("one", culprit, "GpuHardware")


def test_a_rank_that_only_srun_mentions():
    text = labelled("0: ", STEPS + lost()) + "srun: error: gpu7: task 3: Killed\n"
    found = answer("-", stdin=text)
    assert (found["culprit"], found["cause"]) == ("rank 3", "Killed")


@pytest.mark.parametrize(("before", "code"), [(STEPS, 0), ("", 1)])
def test_a_file_past_the_limit_is_refused_unless_its_end_holds_the_whole_failure(
    tmp_path, before, code
):
    with (tmp_path / "huge.log").open("wb") as file:
        file.seek(10**12)
        file.write(f"\n{before}{raised(OOM)}".encode())
    result = cli("diagnose", tmp_path)
    (tmp_path / "huge.log").unlink()
    assert result.returncode == code
    assert "limit of 4 GiB" in result.stderr if code else OOM in result.stdout


def test_a_file_that_comes_alone_is_not_called_the_culprit(tmp_path):
    lines = cli("diagnose", write(tmp_path, LAUNCHED["nodes-ecc"]["logs"])).stdout.splitlines()
    assert lines[0].startswith("rank 21 on dgx-c19 (dgx-c19.log) is the culprit: GpuHardware")
    assert lines[-1] == f"What to do: {entry('GpuHardware').do}"
    assert cli("diagnose", "-", stdin=raised(OOM)).stdout.startswith("A process failed")


def test_logs_with_no_failure(tmp_path):
    write(tmp_path, {"a.log": STEPS, "b.log": ""})
    assert cli("diagnose", tmp_path).stdout == "No failure found at the end of 2 logs.\n"
    assert list(answer(tmp_path).values())[:4] == ["unknown", None, None, None]


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.log", b"", "empty"),
        ("a.log", random.Random(1).randbytes(5000), "a.log is binary"),
        ("a.log", bytes(5000), "a.log is binary"),
        ("a.log", gzip.compress(b"x"), "a.log is compressed"),
        ("a.log.gz", gzip.compress(STEPS.encode())[:-9], "ended before the end-of-stream"),
        ("a.log.gz", b"text", "Not a gzipped file"),
        ("model.pt", b"x", "holds no *.log"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.slow
def test_what_is_no_log_is_refused(tmp_path, name, data, message):
    result = cli("diagnose", write(tmp_path, {name: data}))
    assert (result.returncode, result.stdout) == (1, "")
    assert message in result.stderr and result.stderr.count("\n") == 1


def test_a_missing_file_is_refused():
    assert (
        "can't read nothing.log: No such file" in cli("diagnose", "nothing.log", os.devnull).stderr
    )


def test_with_a_file_unread_silence_convicts_nobody(tmp_path):
    write(tmp_path, {"a.log": lost(), "b.log": STEPS, "c.log": bytes(9)})
    result = cli("diagnose", tmp_path)
    assert "c.log is binary" in result.stderr and result.stdout.startswith("Can't tell")


@pytest.mark.parametrize("name", ["a.log", "a.log.gz"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_long_log_keeps_its_encoding_and_no_part_of_a_line(tmp_path, name, encoding):
    line = f"token={'s' * 5000} ü"
    data = ("\ufeff" + f"{line}\n" * 2000).encode(encoding)
    write(tmp_path, {name: gzip.compress(data, 1) if name.endswith(".gz") else data})
    lines = read_log(tmp_path / name).splitlines()
    assert set(lines) == {line} and len(lines) < 1000
