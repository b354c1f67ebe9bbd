"""Plays OLM's part on a real API server, from recordings of operator-controller and catalogd.

A recording holds the watch events of Operators, ClusterExtensions and ClusterCatalogs. The first
release of this controller handled its Operators, so they show that release's faults too.
"""

import hashlib
import json
import lzma
import re
from pathlib import Path

from reconciler.kube.client import APPLY_PATCH
from reconciler.sandbox.api import path_of
from tests.operators.catalogs import as_json
from tests.operators.scene import OLM, OPERATOR, Scene, condition, stub
from tests.support.waiting import eventually

REGISTRY = "127.0.0.1:19500"
CATALOG_LABEL = "olm.operatorframework.io/metadata.name"


def recording(name):
    with lzma.open(Path(__file__).parent / "recordings" / f"{name}.jsonl.xz") as lines:
        return [json.loads(line) for line in lines]


def recorded(name, line):
    return recording(name)[line]["object"]


def as_recorded(*packages, repository="bundles"):
    """Return a catalog whose bundles have the names and images that the recorded ones had."""
    text = as_json(*packages).replace("registry.example.com", f"{REGISTRY}/{repository}")
    return re.sub(r"([.:]v[\d.]+)\+", r"\1-", text)


class OlmScene(Scene):
    def __init__(self, stage, launch, folder, serve):
        super().__init__(stage, launch, folder)
        self.installer = OLM
        self.servers = {}
        self._serve = serve

    def start(self, *flags, account="installer"):
        self.running = self._launch(
            *("--kubeconfig", self.stage.kubeconfig, "--controllers", "operator"),
            *("--install-namespace", "operators", "--install-service-account", account, *flags),
        ).wait_ready()
        return self.running

    def add_catalog(self, name, priority=0):
        """Create a ClusterCatalog that is still unpacking."""
        source = {"type": "Image", "image": {"ref": f"registry.example.com/{name}:latest"}}
        spec = {"source": source, "priority": priority}
        self.api.create(stub(OLM, "ClusterCatalog", name) | {"spec": spec})
        self.servers[name] = self._serve()

    def unpack(self, name, *packages, priority=0):
        """Serve new content from a ClusterCatalog, which is created if need be."""
        if name not in self.servers:
            self.add_catalog(name, priority)
        server = self.servers[name]
        server.content = as_recorded(*packages, repository="bundles" if name == "main" else name)
        digest = hashlib.sha256(server.content.encode()).hexdigest()
        image = {"ref": f"registry.example.com/{name}@sha256:{digest}"}
        status = {
            "conditions": [condition("Serving", "True", "Available")],
            "urls": {"base": server.url},
            "resolvedSource": {"type": "Image", "image": image},
        }
        self.api.set_status(stub(OLM, "ClusterCatalog", name), status)

    def request(self, name):
        """Return the version, the catalog and the channels that OLM is asked for."""
        if not (owned := self.owned(name)):
            return None
        asked = owned["spec"]["source"]["catalog"]
        catalog = asked.get("selector", {}).get("matchLabels", {}).get(CATALOG_LABEL)
        return asked["version"], catalog, *asked.get("channels", ())

    def report(self, name, line, version=None):
        """Wait to be asked for the version of a recorded line, then give OLM's status there."""
        item = recorded(name, line)
        version = version or item["spec"]["source"]["catalog"]["version"]
        eventually(lambda: self.asked_for(item["metadata"]["name"]), version)
        self.set_recorded_status(item)

    def set_recorded_status(self, item):
        live, status = self.stage.find(item), item["status"]
        for each in status["conditions"]:
            each["observedGeneration"] = live["metadata"]["generation"]
        emptied = dict.fromkeys(live.get("status", ()))
        self.api.set_status(live, emptied | status)

    def restore(self, name, line):
        """Write the Operator and the ClusterExtension as the first release had them at a line."""
        latest = {event["object"]["kind"]: event["object"] for event in recording(name)[: line + 1]}
        operator, extension = latest["Operator"], latest["ClusterExtension"]
        live = self.api.create(stub(OPERATOR, "Operator", name) | {"spec": operator["spec"]})
        [owner] = extension["metadata"]["ownerReferences"]
        metadata = {
            "annotations": extension["metadata"]["annotations"],
            "ownerReferences": [owner | {"uid": live["metadata"]["uid"]}],
        }
        body = stub(OLM, "ClusterExtension", name, **metadata) | {"spec": extension["spec"]}
        self.api.call("PATCH", f"{path_of(body)}?fieldManager=reconciler", body, APPLY_PATCH)
        self.set_recorded_status(operator)
        self.set_recorded_status(extension)

    def create_directly(self, item):
        self.api.create(stub(OLM, item["kind"], item["metadata"]["name"]) | {"spec": item["spec"]})

    def transitions(self, name):
        """Return the statuses that the running controller has given to Ready, in order."""
        logged = self.running.logs("transition")
        return [e["status"] for e in logged if (e["name"], e["condition"]) == (name, "Ready")]
