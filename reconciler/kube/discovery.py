"""Asks the API server what it serves. Every account may do that."""

import json

from reconciler.kube.client import Client
from reconciler.kube.errors import UnreachableError
from reconciler.model.objects import Object, Resource


async def versions_serving(client: Client, resource: Resource[Object]) -> list[str]:
    """Return the resource's API versions. A mere 404 may be a proxy's, or only our version's."""
    served = []
    try:
        for group in json.loads(await client.request("GET", "/apis"))["groups"]:
            if group["name"] == resource.group:
                for version in (each["groupVersion"] for each in group["versions"]):
                    listed = json.loads(await client.request("GET", f"/apis/{version}"))
                    if any(each["name"] == resource.plural for each in listed["resources"] or ()):
                        served.append(version)
    except (ValueError, KeyError, TypeError):
        raise UnreachableError("the answer to /apis is not a list of API groups") from None
    return served
