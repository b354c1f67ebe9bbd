"""A real Prometheus, which finds its targets by their annotations and has the chart's alerts."""

import http.client
import json
from urllib.parse import urlencode

from reconciler.sandbox.processes import free_port
from reconciler.sandbox.programs import fetch_program
from tests.chart.helm import only

_ANNOTATION = "__meta_kubernetes_service_annotation_prometheus_io_"
# What the job kubernetes-service-endpoints of Prometheus's own chart does.
_RELABELLING = [
    {"action": "keep", "source_labels": [f"{_ANNOTATION}scrape"], "regex": "true"},
    {"source_labels": [f"{_ANNOTATION}path"], "target_label": "__metrics_path__"},
    {
        "source_labels": ["__address__", f"{_ANNOTATION}port"],
        "regex": r"(.+?)(?::\d+)?;(\d+)",
        "replacement": "$1:$2",
        "target_label": "__address__",
    },
    {"source_labels": ["__meta_kubernetes_namespace"], "target_label": "namespace"},
    {"source_labels": ["__meta_kubernetes_service_name"], "target_label": "service"},
    {"source_labels": ["__meta_kubernetes_pod_name"], "target_label": "pod"},
]


class Prometheus:
    def __init__(self, node, helm):
        self._port = free_port()
        rules, config = node.folder / "rules.yaml", node.folder / "prometheus.yaml"
        rendered = helm.render({"metrics": {"prometheusRule": {"enabled": True}}})
        rules.write_text(json.dumps(only(rendered, "PrometheusRule")["spec"]))
        discovery = {"role": "endpoints", "kubeconfig_file": str(node.cluster.kubeconfig)}
        job = {
            "job_name": "services",
            "honor_labels": True,
            "kubernetes_sd_configs": [discovery],
            "relabel_configs": _RELABELLING,
        }
        often = {"scrape_interval": "2s", "evaluation_interval": "2s"}
        config.write_text(
            json.dumps({"global": often, "rule_files": [str(rules)], "scrape_configs": [job]})
        )
        # Debian's build leaves out discovery through Kubernetes.
        server = node.start(
            *("prometheus", fetch_program("prometheus"), f"--config.file={config}"),
            f"--storage.tsdb.path={node.folder}/prometheus",
            f"--web.listen-address=127.0.0.1:{self._port}",
        )
        server.wait_until(lambda: "ready to receive web requests" in server.log.read_text())

    def query(self, expression):
        """Return each series' labels and value. NaN, which draws nothing, is left out."""
        results = self._get("query", query=expression)["result"]
        return [(r["metric"], float(r["value"][1])) for r in results if r["value"][1] != "NaN"]

    def values(self, expression):
        return sorted(value for _, value in self.query(expression))

    def alerts(self, *states):
        alerts = self._get("alerts")["alerts"]
        return {alert["labels"]["alertname"] for alert in alerts if alert["state"] in states}

    def _get(self, endpoint, **parameters):
        connection = http.client.HTTPConnection("127.0.0.1", self._port, timeout=30)
        connection.request("GET", f"/api/v1/{endpoint}?{urlencode(parameters)}")
        answer = json.load(connection.getresponse())
        connection.close()
        assert answer["status"] == "success", (parameters, answer)
        return answer["data"]
