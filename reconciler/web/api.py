"""The JSON API."""

import msgspec
from aiohttp import web

from reconciler.reading import feed, listing
from reconciler.web import parameters
from reconciler.web.caller import Caller, caller_of
from reconciler.web.parameters import PAGE_SIZE
from reconciler.web.problems import RefusalError

routes = web.RouteTableDef()


def json_response(value: object, status: int = 200) -> web.Response:
    body = msgspec.json.encode(value)
    return web.Response(body=body, status=status, content_type="application/json")


async def answer(caller: Caller, value: object) -> web.Response:
    """A silent controller is told of in a header, as the Kubernetes API tells its warnings."""
    response = json_response(value)
    for warning in await caller.warnings():
        response.headers.add("Warning", f"299 - {msgspec.json.encode(warning).decode()}")
    return response


@routes.get("/api/v1/objects")
async def objects(request: web.Request) -> web.Response:
    caller, given = caller_of(request), parameters.read(request, parameters.OBJECTS)
    search, limit = await caller.narrow(parameters.search_of(given)), given.get("limit", PAGE_SIZE)
    async with caller.pool.connection() as connection:
        rows, last = await listing.in_order(connection, search, given.get("continue"), limit)
    await caller.hide_preemptors(rows)
    return await answer(caller, {"items": rows, "continue": last and parameters.token_of(last)})


@routes.get("/api/v1/namespaces/{namespace}/{plural}/{name}")
@routes.get("/api/v1/{plural}/{name}")
async def one_object(request: web.Request) -> web.Response:
    caller = caller_of(request)
    item, _ = await caller.story(*parameters.object_of(request))
    return await answer(caller, item)


@routes.get("/api/v1/transitions")
async def transitions(request: web.Request) -> web.Response:
    caller, given = caller_of(request), parameters.read(request, parameters.TRANSITIONS)
    async with caller.pool.connection() as connection:
        now = await feed.present(connection)
    cursor = given.get("cursor", feed.Cursor())
    cursor = feed.Cursor(now) if cursor == "now" else cursor
    if (cursor.doing or cursor.done).xmax > now.xmax:
        raise RefusalError(410, "The database is older than this cursor. Begin again without it.")
    search, limit = await caller.narrow(parameters.search_of(given)), given.get("limit", PAGE_SIZE)
    async with caller.pool.connection() as connection:
        rows, after = await feed.page(connection, search.wanted, search.places, cursor, now, limit)
    await caller.hide_preemptors(rows)
    page = {"items": rows, "cursor": parameters.token_of(after), "more": after.done != now}
    return await answer(caller, page)
