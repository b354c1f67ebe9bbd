"""`report` on rows whose sums can be worked out by eye."""

import csv
import io
import json

import pytest
from click.testing import CliRunner

from reconciler.cli import cli as commands
from reconciler.model.usage import FIGURES, STATES
from tests.support.process import cli
from tests.support.usage_rows import fill
from tests.test_docs import page

PERIOD = ("--since", "2026-03-02", "--until", "2026-03-05")


@pytest.fixture
def report(db):
    fill(db)

    def report(*flags):
        result = CliRunner().invoke(commands, ["report", *flags, "--database-url", db.url])
        assert result.exit_code == 0, result.exception
        return result.stdout

    return report


def not_zero(hours):
    return {name: round(hours[name], 6) for name in FIGURES if hours[name]}


def test_the_figures_of_a_period(report):
    found = json.loads(report(*PERIOD, "--by", "team", "-o", "json"))
    assert {group["name"]: not_zero(group) for group in found["groups"]} == {
        "nlp": {"held": 576, "running": 560, "recovering": 16, "in_failed_attempts": 96},
        "=cmd()": {"held": 60, "idle": 48, "stuck": 12},
        "(none)": {"queued": 8},
    }
    assert [not_zero(day) for day in found["days"]] == [
        {"held": 204, "running": 176, "recovering": 16, "stuck": 12},
        {"held": 216, "running": 192, "idle": 24, "queued": 8},
        {"held": 216, "running": 192, "idle": 24},
    ]
    assert found["total"]["held"] == sum(found["total"][state] for state in STATES) == 636
    assert [tuple(cost.values()) for cost in found["causes"]] == [
        ("GpuHardware", "SYSTEM", 1, 16, 0),
        ("FailedMount", None, 0, 0, 12),
    ]
    assert [(run["name"], run["wasted"]) for run in found["runs"]] == [("train", 112), ("lab", 60)]
    assert [(node["node"], node["suspect"]) for node in found["nodes"]] == [("node-1", True)]
    assert (found["data_since"], found["objects_with_claims"]) == ("2026-03-01T00:00:00Z", 1)
    assert [(gap["since"], gap["until"]) for gap in found["unwatched"]] == [
        ("2026-03-04T23:00:00Z", "2026-03-05T00:00:00Z")
    ]


def test_each_grouping(report):
    for by, names in {
        "namespace": ["research", "sandbox"],
        "user": ["user@example.com", "(none)"],
        "kind": ["TrainJob", "Notebook", "JobSet"],
        "queue": ["gpu", "(none)"],
        "label:it's": ["quoted", "(none)"],
    }.items():
        groups = json.loads(report(*PERIOD, "--by", by, "-o", "json"))["groups"]
        assert [group["name"] for group in groups] == names, by


def test_the_table_and_the_csv(report):
    assert report(*PERIOD) in page("usage")
    rows = list(csv.DictReader(io.StringIO(report(*PERIOD, "--by", "team", "-o", "csv"))))
    assert [(row["name"], float(row["held"])) for row in rows[:2]] == [
        ("nlp", 576),
        ("'=cmd()", 60),
    ]


def test_an_empty_period_says_so(report):
    assert report("--since", "2020-01-01", "--until", "2020-01-02").splitlines() == [
        "No GPU was held or waited for from 2020-01-01T00:00:00Z to 2020-01-02T00:00:00Z.",
        "Data exists from 2026-03-01T00:00:00Z.",
    ]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--since last-week", "'last-week' is not like 90m, 7d"),
        ("--since 1d --until 2d", "the period is empty"),
        ("--by color", "choose from namespace, team"),
        ("--by label:", "or label:KEY"),
    ],
)
def test_what_cannot_be_read_is_refused(flags, words):
    answer = cli("report", *flags.split())
    assert answer.returncode == 2 and words in answer.stderr and not answer.stdout
