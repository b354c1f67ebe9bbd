"""The usual way to do the job: kopf, with one upsert an event.

To be fair to it, it runs on uvloop, logs only warnings, posts no Events, keeps no state in the
objects and has no peering. It watches no Pods or Events, and keeps no history.
"""

import json
import logging
import os
import time
from pathlib import Path

import asyncpg
import kopf
import uvloop

TABLE = """
CREATE TABLE notebooks (uid text PRIMARY KEY, namespace text, name text, labels jsonb, phase text,
                        updated_at timestamptz)
"""
UPSERT = """
INSERT INTO notebooks VALUES ($1, $2, $3, $4, $5, now())
ON CONFLICT (uid) DO UPDATE SET labels = $4, phase = $5, updated_at = now()
"""


@kopf.on.login()
def login(**_):
    config = json.loads(Path(os.environ["KUBECONFIG"]).read_text())
    cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
    return kopf.ConnectionInfo(
        server=cluster["server"], ca_path=cluster["certificate-authority"], token=user["token"]
    )


@kopf.on.startup()
async def start(settings, memo, **_):
    settings.posting.enabled = False
    settings.scanning.disabled = True
    memo.pool = await asyncpg.create_pool(os.environ["DATABASE_URL"], min_size=4, max_size=4)
    await memo.pool.execute(TABLE)
    print(time.time(), flush=True)


@kopf.on.event("kubeflow.org", "v1", "notebooks")
async def store(uid, namespace, name, labels, status, memo, **_):
    ready = any(
        c["type"] == "Ready" and c["status"] == "True" for c in status.get("conditions", ())
    )
    phase = (
        "running"
        if ready
        else "failed"
        if "terminated" in status.get("containerState", {})
        else "creating"
    )
    await memo.pool.execute(UPSERT, uid, namespace, name, json.dumps(dict(labels)), phase)


if __name__ == "__main__":
    logging.basicConfig(level=logging.WARNING)
    uvloop.run(kopf.operator(standalone=True, clusterwide=True))
