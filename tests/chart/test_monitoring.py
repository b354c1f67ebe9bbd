"""The alerts and the dashboard, against promtool and against what the program exports."""

import json
import re
import shutil
from pathlib import Path

import pytest
import yaml

from tests.chart import dashboard
from tests.chart.helm import CHART, EVERYTHING, ROOT, only

CASES = Path(__file__).with_name("alerts.yaml")
DASHBOARD = (CHART / "files/dashboard.json").read_text()


def rules_of(spec):
    return [rule for group in spec["groups"] for rule in group["rules"]]


RULES = rules_of(yaml.safe_load((CHART / "files/alerts.yaml").read_text()))
ALERTS = {rule["alert"] for rule in RULES}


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
