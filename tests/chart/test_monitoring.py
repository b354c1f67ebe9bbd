"""The alerts and the dashboard, against promtool and against what the program exports."""

import json
import re
import secrets
import shutil
from pathlib import Path

import pytest
import yaml

from tests.chart import dashboard
from tests.chart.helm import CHART, EVERYTHING, ROOT, only
from tests.support.process import cli
from tests.support.usage_rows import fill

CASES = Path(__file__).with_name("alerts.yaml")
DASHBOARD = (CHART / "files/dashboard.json").read_text()


def rules_of(spec):
    return [rule for group in spec["groups"] for rule in group["rules"]]


RULES = rules_of(yaml.safe_load((CHART / "files/alerts.yaml").read_text()))
ALERTS = {rule["alert"] for rule in RULES}


@pytest.mark.slow
def test_the_alerts_fire_when_they_should(helm, promtool, tmp_path):
    helm.release, helm.namespace = "prod", "platform"
    items = helm.render({"metrics": {"prometheusRule": {"enabled": True}}})
    (tmp_path / "rules.yaml").write_text(json.dumps(only(items, "PrometheusRule")["spec"]))
    promtool("test", "rules", shutil.copy(CASES, tmp_path))


def test_every_alert_has_a_case_and_a_runbook_entry():
    assert set(re.findall(r'alertname="(\w+)"', CASES.read_text())) == ALERTS
    assert set(re.findall(r"^### (\w+)$", (ROOT / "docs/alerts.md").read_text(), re.M)) == ALERTS


def test_alerts_can_be_left_out_and_linked(helm):
    rules = rules_of(only(helm.render(EVERYTHING), "PrometheusRule")["spec"])
    links = {rule["alert"]: rule["annotations"]["runbook_url"] for rule in rules}
    assert links.keys() == ALERTS - {"NotebooksFailing"}
    assert links["ReconcilerNoLeader"] == "https://example.com/alerts#reconcilernoleader"


def test_the_dashboard_arrives_whole_and_its_queries_parse(helm, promtool, tmp_path):
    text = only(helm.render(EVERYTHING), "ConfigMap")["data"]["reconciler.json"]
    assert text == DASHBOARD
    queries = enumerate(dashboard.queries(text, "reconciler"))
    rules = [{"record": f"query_{number}", "expr": query} for number, query in queries]
    (tmp_path / "rules.yaml").write_text(json.dumps({"groups": [{"name": "all", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "rules.yaml")


def test_each_panel_of_the_platform_s_dashboard_answers_the_read_role(helm, db):
    text = only(helm.render(EVERYTHING), "ConfigMap")["data"]["reconciler-platform.json"]
    fill(db)
    db.execute("""INSERT INTO reconciler.scopes (cluster, kind, scope, write_token, version,
        claimed_at,
                  last_seen_at)
                  VALUES ('default', 'JobSet', '', gen_random_uuid(), '', now(), now())""")
    role = f"reader_{secrets.token_hex(4)}"
    db.execute(f"CREATE ROLE {role}")
    assert cli("migrate", "--grant-read", role, "--database-url", db.url).returncode == 0
    db.execute(f"SET ROLE {role}")
    found = {
        title: db.tuples(query)
        for title, query in dashboard.sql_queries(text, "2026-03-02Z", "2026-03-05Z").items()
    }
    [(heartbeat,)], [broken] = found.pop("Oldest heartbeat"), found.pop("What is broken now")
    assert 0 < heartbeat < 90 and broken[1:6] == ("research", "JobSet", "next", "ExceedsQuota", 4)
    assert found == {
        "cluster": [("default",)],
        "GPUs held": [(8,)],
        "GPUs held, but not at work": [(0,)],
        "GPUs waited for": [(0,)],
        "GPU-hours by team and state": [
            ("nlp", 560, 0, 16, 0, 0, 0),
            ("=cmd()", 0, 0, 0, 12, 48, 0),
        ],
        "GPU-hours by state": [(560, 0, 16, 12, 48, 0)],
        "Top causes": [("GpuHardware", 1, 16), ("FailedMount", 0, 12)],
        "Worst nodes": [("node-1", 1, 1, 1, "GpuHardware")],
    }


@pytest.fixture
def exported(start):
    return start("--controllers=notebook,jobset,operator").http("/metrics")[1]


def test_promtool_accepts_the_metrics(promtool, exported):
    assert "reconciler_build_info" in exported
    promtool("check", "metrics", stdin=exported)


def test_every_metric_that_is_queried_is_exported(exported):
    queries = dashboard.queries(DASHBOARD, "reconciler") + [rule["expr"] for rule in RULES]
    queried = {name for query in queries for name in re.findall(r"(\w+?)(?:_bucket)?\{", query)}
    assert "reconciler_database_up" in queried
    assert queried - set(re.findall(r"^# TYPE (\w+)", exported, re.M)) == set()
