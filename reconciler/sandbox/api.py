"""Plain, blocking calls to the sandbox's API server, for setting the scene."""

import http.client
import json
import ssl
import threading
import time
from pathlib import Path
from typing import Any

from reconciler.kube.client import JSON, MERGE_PATCH
from reconciler.kube.errors import ApiError, Status
from reconciler.model.objects import Object, Resource

Json = dict[str, Any]

_PATIENCE_SECONDS = 30


def path_of(item: Json, *, named: bool = True) -> str:
    kind = item["kind"].lower()
    meta = item["metadata"]
    plural = kind[:-1] + "ies" if kind.endswith("y") else kind + "s"
    resource = Resource(item["apiVersion"], item["kind"], plural, Object)
    return resource.path(meta.get("namespace", ""), meta["name"] if named else "")


class ApiClient:
    def __init__(self, host: str, port: int, ca: Path, token: str) -> None:
        self._address = (host, port)
        self._tls = ssl.create_default_context(cafile=ca)
        self._token = token
        self._threads = threading.local()

    def call(self, method: str, path: str, body: Any = None, content_type: str = JSON) -> Json:
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": content_type}
        payload = None if body is None else json.dumps(body).encode()
        kept = getattr(self._threads, "connection", None)
        connection = kept or http.client.HTTPSConnection(
            *self._address, context=self._tls, timeout=60
        )
        self._threads.connection = None
        try:
            connection.request(method, path, payload, headers)
            response = connection.getresponse()
            data = response.read()
        except (OSError, http.client.HTTPException) as error:
            connection.close()
            if kept is None:
                raise ConnectionError(error) from None
            return self.call(method, path, body, content_type)  # the server had closed it
        self._threads.connection = connection
        if response.status >= 300:
            raise ApiError(Status(response.status, data.decode(errors="replace")))
        answer: Json = json.loads(data) if data.startswith(b"{") else {}
        return answer

    def get(self, path: str) -> Json:
        return self.call("GET", path)

    def create(self, item: Json) -> Json:
        """Create an object. A status that comes with it is written too, as its controller would."""
        created = self.call("POST", path_of(item, named=False), item)
        if item.get("status") and item["kind"] != "CustomResourceDefinition":
            return self.set_status(created, item["status"])
        return created

    def patch(self, item: Json, changes: Json) -> Json:
        return self.call("PATCH", path_of(item), changes, MERGE_PATCH)

    def set_status(self, item: Json, status: Json) -> Json:
        steps = [{"op": "add", "path": "/status", "value": status}]
        return self.call("PATCH", f"{path_of(item)}/status", steps, "application/json-patch+json")

    def delete(self, item: Json) -> None:
        """No kubelet would ever end a grace period, and no collector would remove a finalizer."""
        options = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}
        self.call("DELETE", path_of(item), options)

    def ensure_namespace(self, name: str) -> None:
        try:
            self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        except ApiError as error:
            if error.code != 409:
                raise

    def install(self, *crds: Json) -> None:
        """Create CRDs, and wait until their resources are served."""
        for crd in crds:
            self.create(crd)
        deadline = time.monotonic() + _PATIENCE_SECONDS
        for spec in (crd["spec"] for crd in crds):
            version = next(v["name"] for v in spec["versions"] if v["served"])
            while True:
                try:
                    self.get(f"/apis/{spec['group']}/{version}/{spec['names']['plural']}")
                    break
                except ApiError:
                    if time.monotonic() > deadline:
                        raise
                    time.sleep(0.05)
