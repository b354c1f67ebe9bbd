"""Helm, on this project's chart and with none of the user's own configuration."""

import json
import subprocess
from pathlib import Path

import yaml

from reconciler.sandbox.programs import find_program

ROOT = Path(__file__).parents[2]
CHART = ROOT / "charts/reconciler"

RESTRICTED = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
EXISTING_DATABASE = {"clusterName": "west", "database": {"existingSecret": "db-app"}}
EVERYTHING = yaml.safe_load(Path(__file__).with_name("everything.yaml").read_text())


class HelmError(Exception):
    pass


class Helm:
    def __init__(self, home, kubeconfig=None, release="reconciler", namespace="reconciler"):
        self.release, self.namespace = release, namespace
        self._program = find_program("helm")
        self._env = {"HOME": str(home), "KUBECONFIG": str(kubeconfig or home / "no-kubeconfig")}

    def run(self, *arguments, values=None):
        command = [self._program, *arguments, f"--namespace={self.namespace}"]
        if values is not None:
            command.append("--values=-")
        done = subprocess.run(
            command, input=json.dumps(values), env=self._env, capture_output=True, text=True
        )
        if done.returncode:
            raise HelmError(done.stdout + done.stderr)
        return done

    def render(self, values=None):
        text = self.run("template", self.release, CHART, values=values or {}).stdout
        return [item for item in yaml.load_all(text, yaml.CSafeLoader) if item]

    def install(self, values=None):
        """Install or upgrade, and return the notes. The API server must have no warnings."""
        done = self.run(
            "upgrade", "--install", "--reset-values", self.release, CHART, values=values or {}
        )
        assert "warning" not in done.stderr.lower(), done.stderr
        return done.stdout.partition("NOTES:")[2]

    def uninstall(self):
        self.run("uninstall", self.release)


def every(items, kind):
    return [item for item in items if item["kind"] == kind]


def only(items, kind):
    (item,) = every(items, kind)
    return item


def pod_of(items, kind="Deployment"):
    return only(items, kind)["spec"]["template"]["spec"]


def grants(items):
    """Return each (namespace, resource, verb) of the roles. No namespace means all."""
    return {
        (role["metadata"].get("namespace"), resource, verb)
        for role in every(items, "Role") + every(items, "ClusterRole")
        for rule in role["rules"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }
