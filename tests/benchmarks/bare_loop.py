"""Decodes, and upserts whatever has come, with no cache, queue, rules, history, logs or metrics.

As it is, it shows the least delay that the machine allows. With --gather it reads the watch as the
product does, and shows the least CPU.
"""

import asyncio
import os
import sys
import time

import asyncpg
import msgspec
import uvloop

from reconciler.kube.client import JSON, Client
from reconciler.kube.watch import ListWatch
from reconciler.model.objects import Object, Resource
from reconciler.telemetry.metrics import Metrics

NOTEBOOKS = Resource("kubeflow.org/v1", "Notebook", "notebooks", Object)
PATH = NOTEBOOKS.path("")
TABLE = """
CREATE TABLE notebooks (uid text PRIMARY KEY, namespace text, name text, labels jsonb, phase text,
                        updated_at timestamptz)
"""
UPSERT = """
WITH written AS (
    INSERT INTO notebooks
    SELECT *, now() FROM unnest($1::text[], $2::text[], $3::text[], $4::jsonb[], $5::text[])
    ON CONFLICT (uid) DO UPDATE
        SET labels = excluded.labels, phase = excluded.phase, updated_at = now()
    RETURNING name)
SELECT count(pg_notify('reconciler', row_to_json(written)::text)) FROM written
"""


class Meta(msgspec.Struct, rename="camel"):
    resource_version: str
    uid: str = ""
    namespace: str = ""
    name: str = ""
    labels: dict[str, str] = {}
    next_page: str = msgspec.field(name="continue", default="")


class Status(msgspec.Struct, rename="camel"):
    ready_replicas: int = 0


class Notebook(msgspec.Struct):
    metadata: Meta
    status: Status


class Page(msgspec.Struct):
    metadata: Meta
    items: list[Notebook]


class Event(msgspec.Struct):
    object: Notebook


async def read(client, take):
    query = {"limit": "500"}
    while True:
        page = msgspec.json.decode(await client.request("GET", PATH, query=query), type=Page)
        for notebook in page.items:
            take(notebook)
        if not page.metadata.next_page:
            break
        query["continue"] = page.metadata.next_page
    watch = gathered_lines if "--gather" in sys.argv else prompt_lines
    events = msgspec.json.Decoder(Event)
    async for line in watch(client, page.metadata.resource_version):
        if not line.startswith(b'{"type":"BOOKMARK"'):
            take(events.decode(line).object)


async def prompt_lines(client, version):
    query = {"watch": "true", "resourceVersion": version}
    async with client.open("GET", PATH, None, query, JSON, 3600) as response:
        async for line in response.content:
            yield line


async def gathered_lines(client, version):
    async with ListWatch(client, NOTEBOOKS).watch(version) as batches:
        async for lines in batches:
            for line in lines:
                yield line


async def main():
    rows, wake = {}, asyncio.Event()

    def take(notebook):
        meta, phase = notebook.metadata, "running" if notebook.status.ready_replicas else "failed"
        labels = msgspec.json.encode(meta.labels).decode()
        rows[meta.uid] = meta.uid, meta.namespace, meta.name, labels, phase
        wake.set()

    connection = await asyncpg.connect(os.environ["DATABASE_URL"])
    await connection.execute(TABLE)
    upsert = await connection.prepare(UPSERT)
    async with Client(None, None, Metrics()) as client, asyncio.TaskGroup() as tasks:
        print(time.time(), flush=True)
        tasks.create_task(read(client, take))
        while await wake.wait():
            columns = list(zip(*rows.values(), strict=True))
            rows.clear()
            wake.clear()
            await upsert.fetch(*columns)


if __name__ == "__main__":
    uvloop.run(main())
