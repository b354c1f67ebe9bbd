"""The few parts of kubernetes-asyncio that we use, without the rest.

Importing any part of it runs its `__init__` files, which import all of its generated APIs and
models. That takes 30 MiB and 0.4 s, and we use none of them. So those files are run only if someone
asks for a name that they define.
"""

# ruff: noqa: E402
import importlib.util
import sys
from typing import Any


def _defer(name: str) -> None:
    spec = importlib.util.find_spec(name)
    if name in sys.modules or spec is None or spec.loader is None:
        return
    loader = spec.loader
    package = importlib.util.module_from_spec(spec)

    def finish_import(attribute: str) -> Any:
        if attribute.startswith("__") and attribute not in ("__all__", "__version__"):
            raise AttributeError(attribute)
        del package.__dict__["__getattr__"]
        loader.exec_module(package)
        return getattr(package, attribute)

    package.__dict__["__getattr__"] = finish_import
    sys.modules[name] = package
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, package)


for _name in ("", ".client", ".client.models"):
    _defer(f"kubernetes_asyncio{_name}")

# In the order in which each needs the last.
import kubernetes_asyncio.client.rest
from kubernetes_asyncio.client.api_client import ApiClient
from kubernetes_asyncio.client.configuration import Configuration

vars(kubernetes_asyncio.client).update(ApiClient=ApiClient, Configuration=Configuration)

from kubernetes_asyncio.config.incluster_config import load_incluster_config
from kubernetes_asyncio.config.kube_config import KubeConfigLoader

__all__ = ["ApiClient", "Configuration", "KubeConfigLoader", "load_incluster_config"]
