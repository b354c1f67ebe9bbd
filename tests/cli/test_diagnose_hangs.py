"""`diagnose` on dumps of real runs that hang."""

import json
import os
import pickle

import pytest
from click.testing import CliRunner

from reconciler.cli.diagnose import diagnose
from reconciler.logs.parse.flight_recorder import read_flight_record
from tests.logs.samples import HUNG
from tests.support.process import cli

FORMS = ("py-spy", "faulthandler", "flight-recorder", "flight-recorder-json")


def answer(*arguments, stdin=None):
    result = CliRunner().invoke(diagnose, [*map(str, arguments), "-o", "json"], input=stdin)
    assert result.exit_code == 0, result.exception
    return json.loads(result.stdout)


def write(folder, name, form, without=None):
    for file, text in HUNG[name]["forms"][form].items():
        if file != without:
            (folder / file).write_bytes(text.encode("latin-1"))
    return folder


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", HUNG)
def test_the_rank_that_hangs(tmp_path, name, form):
    expected = HUNG[name]["expected"]
    found = answer(write(tmp_path, name, form))
    for field in ("scope", "cause", "error_kind"):
        assert found[field] in expected[field]
    assert found["global_rank"] == expected["rank"]
    assert (found["culprit"] and found["culprit"].partition(".")[0]) == expected["culprit"]
    assert form.startswith("flight") or expected["quote"] in found["summary"]


@pytest.mark.parametrize(
    ("form", "file"), [("py-spy", "rank2.txt"), ("flight-recorder-json", "rank2.json")]
)
def test_without_the_culprits_dump_nobody_is_named(tmp_path, form, file):
    assert answer(write(tmp_path, "data-loading", form, without=file))["scope"] == "unknown"


def test_the_dumps_of_all_pods_in_one_pipe():
    dumps = list(HUNG["data-loading"]["forms"]["py-spy"].values())
    launcher = "Process 1: torchrun\nPython v3.11\nThread 1 (idle)\n"
    launcher += "    _invoke_run (torch/distributed/elastic/agent/server/api.py:870)\n"
    text = f"==> w-0 RANK=0 <==\n{launcher}" + "".join(
        f"==> w-{rank // 2} RANK={rank} <==\n{dump}" for rank, dump in enumerate(dumps)
    )
    found = json.loads(cli("diagnose", "-", "-o", "json", stdin=text).stdout)
    assert (found["culprit"], found["global_rank"]) == ("w-1", 2)
    assert found["summary"] == (
        "3 ranks wait in backward, called from `fit` (recipe.py:204); "
        "rank 2 is in `read_shard` (recipe.py:72)"
    )


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_a_pickle_runs_no_code(tmp_path, protocol):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / "rank0").write_bytes(pickle.dumps({"entries": [MakesAFolder()]}, protocol))
    result = cli("diagnose", tmp_path)
    assert result.returncode == 1 and "more than plain data" in result.stderr
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    "data",
    [
        b"\x80\x02Nr\xff\xff\xff\x7f.",
        b"\x80\x02X\xff\xff\xff\x7f",
        b"\x80\x02})" + b"\x85" * 100_000 + b"Ns.",
        b"\x80\x02h\x01.",
        b"\x80\x02",
    ],
    ids=["a huge memo", "a huge text", "a deep key", "no such memo", "cut short"],
)
def test_a_damaged_pickle_is_refused(data):
    with pytest.raises(ValueError):
        read_flight_record(data)
