"""A user with only the rights that a test grants, in one namespace."""

import secrets

from tests.support.waiting import eventually

_RBAC = "rbac.authorization.k8s.io"


class Account:
    def __init__(self, cluster, namespace, folder):
        self._api, self._namespace = cluster.api, namespace
        self.name = f"user-{secrets.token_hex(4)}"
        self._api.create(self._object("v1", "ServiceAccount", self.name))
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{self.name}/token"
        token = self._api.call("POST", path, {"spec": {}})["status"]["token"]
        self.kubeconfig = cluster.write_kubeconfig(folder / self.name, user={"token": token})

    def allow(self, verbs, resources):
        """Grant verbs on resources of any API group, and return the Role once it is in force."""
        name = f"role-{secrets.token_hex(4)}"
        rules = [{"apiGroups": ["*"], "resources": resources, "verbs": verbs}]
        role = self._api.create(self._object(f"{_RBAC}/v1", "Role", name, rules=rules))
        binding = {
            "roleRef": {"apiGroup": _RBAC, "kind": "Role", "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": self.name}],
        }
        self._api.create(self._object(f"{_RBAC}/v1", "RoleBinding", name, **binding))
        eventually(lambda: self._may(verbs[0], resources[0]))
        return role

    def _may(self, verb, resource):
        spec = {
            "user": f"system:serviceaccount:{self._namespace}:{self.name}",
            "resourceAttributes": {
                "namespace": self._namespace,
                "verb": verb,
                "resource": resource,
            },
        }
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return self._api.call("POST", path, {"spec": spec})["status"]["allowed"]

    def _object(self, api_version, kind, name, **body):
        meta = {"name": name, "namespace": self._namespace}
        return {"apiVersion": api_version, "kind": kind, "metadata": meta} | body
