"""Fetches the list's pages and discards them: what the API server alone costs."""

import re
import sys
import time

import uvloop

from reconciler.kube.client import Client
from reconciler.telemetry.metrics import Metrics


async def main():
    async with Client(sys.argv[1], None, Metrics()) as client:
        began, query, count = time.monotonic(), {"limit": "500"}, 0
        while True:
            body = await client.request("GET", "/apis/kubeflow.org/v1/notebooks", query=query)
            count += 1
            token = re.search(rb'"continue":"([^"]+)"', body[:1000] + body[-1000:])
            if not token:
                print(time.monotonic() - began, count)
                return
            query["continue"] = token[1].decode()


if __name__ == "__main__":
    uvloop.run(main())
