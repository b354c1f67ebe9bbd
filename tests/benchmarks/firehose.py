"""An API server that serves prepared bytes, far faster than a real one can.

Usage: firehose PORT notebooks|notebooks+pods|pods|nodes|failures-of-RANKS COUNT.
A POST to /play/NAME lets a script of events flow. /play/steady paces one, and answers with the
time at which each event was sent. /play/noise paces Node updates and unrelated Warning Events.
/play/log-requests answers with the number of logs that have been asked for.
"""

import asyncio
import sys
import time
from collections import defaultdict
from contextlib import suppress

import msgspec
import uvloop
from aiohttp import web

from tests.benchmarks import failing_runs, subjects
from tests.benchmarks.measuring import CHANGES, CHANGES_A_SECOND

CHURN_EVENTS = 100_000
CHANGE_ROUNDS = 5
NOISE_SECONDS = 60
WARNINGS_A_SECOND = 200
# A kubelet posts its status every five minutes if nothing changes. These do so once a minute.
NODE_UPDATE_SECONDS = 60

encode = msgspec.json.encode


def notebook(number, phase="running", version=1):
    return subjects.as_served(subjects.notebook(number, phase), number, version)


def prepare(kind, count):
    """Return each resource's objects, and each script's events."""
    if kind.startswith("failures-of-"):
        return failing_runs.prepare(count, int(kind.rpartition("-")[2]))
    if kind == "pods":
        workers = [subjects.worker(rank, 0, "running") for rank in range(count)]
        return {"jobsets": [subjects.jobset(count)], "pods": workers}, {
            "restart": subjects.restart(count)
        }
    if kind == "nodes":
        objects, _ = prepare("pods", 100)
        objects |= {"notebooks": [notebook(0)], "nodes": list(map(subjects.node, range(count)))}
        updates = count * NOISE_SECONDS // NODE_UPDATE_SECONDS
        warnings = range(NOISE_SECONDS * WARNINGS_A_SECOND * bool(count))
        noise = [("MODIFIED", subjects.node(number % count, 2)) for number in range(updates)]
        return objects, {"noise": noise + [("ADDED", subjects.warning(n)) for n in warnings]}
    if kind == "notebooks+pods":
        pods = [subjects.notebook_pod(number) for number in range(count)]
        return {"notebooks": [notebook(number) for number in range(count)], "pods": pods}, {}
    scripts = {}
    if count <= 10_000:
        churn = [("MODIFIED", notebook(n, version=2)) for n in range(1, count)]
        scripts["churn"] = (churn * (CHURN_EVENTS // count + 1))[: CHURN_EVENTS - 1]
        scripts["churn"].append(("MODIFIED", notebook(0, "failed", 3)))
        for turn in range(CHANGE_ROUNDS):
            phase = ("failed", "running")[turn % 2]
            scripts[f"change-{turn}"] = [
                ("MODIFIED", notebook(n, phase, 4 + turn)) for n in range(count)
            ]
    return {"notebooks": [notebook(number) for number in range(count)]}, scripts


async def main(port, kind, count):
    objects, scripts = prepare(kind, count)
    items = {resource: list(map(encode, found)) for resource, found in objects.items()}
    lines = defaultdict(lambda: defaultdict(list))
    for name, events in scripts.items():
        for change, item in events:
            lines[name][item["kind"].lower() + "s"].append(
                encode({"type": change, "object": item}) + b"\n"
            )
    del objects, scripts
    watchers, has_watcher, log_requests = {}, defaultdict(asyncio.Event), []

    async def serve(request):
        resource, query = request.match_info["resource"], request.query
        if resource not in ("notebooks", "jobsets", "jobs", "pods", "events", "nodes"):
            return web.Response(status=404)
        # Several streams share these resources, and only one of each is given objects.
        of_jobsets = "jobset" in query.get("labelSelector", "")
        is_empty = (resource == "pods" and of_jobsets != ("jobsets" in items)) or (
            resource == "events" and "type=Warning" not in query["fieldSelector"]
        )
        if "watch" not in query:
            start, found = (
                int(query.get("continue", 0)),
                [] if is_empty else items.get(resource, []),
            )
            meta = {
                "resourceVersion": "1",
                "continue": str(start + 500) * (start + 500 < len(found)),
            }
            page = b",".join(found[start : start + 500])
            return web.Response(body=b'{"metadata":%s,"items":[%s]}' % (encode(meta), page))
        response = web.StreamResponse()
        await response.prepare(request)
        if not is_empty:
            watchers[resource] = response
            has_watcher[resource].set()
        await asyncio.sleep(int(query["timeoutSeconds"]))
        return response

    async def play(request):
        for resource, events in lines[request.match_info["name"]].items():
            await has_watcher[resource].wait()
            for start in range(0, len(events), 100):
                await watchers[resource].write(b"".join(events[start : start + 100]))
        return web.Response()

    async def play_steadily(_):
        await has_watcher["notebooks"].wait()
        began, sent = time.time(), []
        for number, line in enumerate(lines["change-0"]["notebooks"][:CHANGES]):
            await asyncio.sleep(began + number / CHANGES_A_SECOND - time.time())
            sent.append(time.time())
            await watchers["notebooks"].write(line)
        return web.json_response(sent)

    async def play_noise(_):
        await asyncio.gather(*(has_watcher[resource].wait() for resource in lines["noise"]))
        began, ticks = time.time(), NOISE_SECONDS * WARNINGS_A_SECOND
        for tick in range(ticks):
            await asyncio.sleep(began + tick / WARNINGS_A_SECOND - time.time())
            for resource, events in lines["noise"].items():
                due = events[tick * len(events) // ticks : (tick + 1) * len(events) // ticks]
                with suppress(ConnectionError, RuntimeError):  # the watch is being renewed
                    await watchers[resource].write(b"".join(due))
        return web.Response()

    async def serve_log(request):
        log_requests.append(pod := request.match_info["pod"])
        response = web.StreamResponse()
        await response.prepare(request)
        with suppress(ConnectionError):  # the reader may have had enough
            await response.write(failing_runs.log_of(pod))
            # A pod that is followed ends at once, unless it is the culprit.
            await asyncio.sleep(45 * ("follow" in request.query and pod.endswith("-guilty")))
        return response

    async def count_log_requests(_):
        return web.json_response(len(log_requests))

    async def accept(_):
        return web.json_response({})

    application = web.Application()
    application.router.add_post("/play/steady", play_steadily)
    application.router.add_post("/play/noise", play_noise)
    application.router.add_post("/play/log-requests", count_log_requests)
    application.router.add_post("/play/{name}", play)
    application.router.add_post("/{path:.*}/events", accept)
    application.router.add_get("/{path:.*}/pods/{pod}/log", serve_log)
    application.router.add_get("/{path:.*}/{resource}", serve)
    runner = web.AppRunner(application, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    print("ready", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(main(int(sys.argv[1]), sys.argv[2], int(sys.argv[3])))
