"""Lets a browser keep a token in a cookie. The server stores nothing, so any replica will do."""

from urllib.parse import parse_qsl, quote

from aiohttp import web

from reconciler.kube.client import Client
from reconciler.web import identity
from reconciler.web.pages import html
from reconciler.web.refusal import RefusalError

# A browser drops a cookie of over 4096 bytes without a word.
_LONGEST_TOKEN = 4000


def form(request: web.Request, problem: str = "", destination: str | None = None) -> web.Response:
    destination = request.raw_path[1:] if destination is None else destination
    return html(request, "sign_in.html", 401, problem=problem, destination=destination)


def routes(client: Client) -> list[web.RouteDef]:
    async def sign_in(request: web.Request) -> web.Response:
        _check_origin(request)
        fields = dict(parse_qsl((await request.read()).decode(errors="replace")))
        token = "".join(fields.get("token", "").strip().removeprefix("Bearer ").split())
        destination = fields.get("destination", "")
        if len(token) > _LONGEST_TOKEN:
            return form(request, "That token is too long for a browser to keep.", destination)
        try:
            await identity.holder_of(client, token)
        except RefusalError as refusal:
            return form(request, refusal.message, destination)
        response = _redirect(destination)
        is_secure = request.headers.get("Origin", "").startswith("https:")
        # With no path, the cookie holds for the prefix that the pages are served under.
        response.set_cookie(
            identity.COOKIE, token, httponly=True, samesite="Lax", secure=is_secure, path=""
        )
        return response

    async def sign_out(request: web.Request) -> web.Response:
        _check_origin(request)
        response = _redirect("")
        response.del_cookie(identity.COOKIE, path="")
        return response

    async def go_home(_: web.Request) -> web.Response:
        return _redirect("")

    return [
        web.get("/sign-in", go_home),
        web.post("/sign-in", sign_in),
        web.post("/sign-out", sign_out),
    ]


def _redirect(destination: str) -> web.Response:
    """An address that begins with `./` can't name another site."""
    location = "./" + quote(destination, safe="/?&=%+")
    return web.Response(status=303, headers={"Location": location})


def _check_origin(request: web.Request) -> None:
    """Another site's form could otherwise sign a visitor in as someone else."""
    site = request.headers.get("Sec-Fetch-Site")
    origin = request.headers.get("Origin")
    is_ours = site == "same-origin" if site else not origin or origin.endswith(f"//{request.host}")
    if not is_ours:
        raise RefusalError(403, "That form came from another site.")
