"""Who is asking: the holder of a token, the user that a proxy names, or anyone on loopback."""

import ipaddress
import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from aiohttp import web

from reconciler.kube import reviews
from reconciler.kube.client import Client
from reconciler.kube.reviews import User
from reconciler.web.problems import RefusalError

COOKIE = "reconciler-token"
# The API server puts every user whom it has authenticated into this group.
_EVERYONE = "system:authenticated"


@dataclass(frozen=True)
class Auth:
    # One of `none`, `kubernetes` and `header`.
    mode: str = "none"
    user_header: str = ""
    groups_header: str = ""


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def check_host(request: web.Request) -> None:
    """Another site could point its own name at loopback, and then read us from a browser."""
    try:
        host = urlsplit(f"//{request.headers.get('Host', '')}").hostname or ""
    except ValueError:
        host = ""
    if not is_loopback(host):
        raise RefusalError(403, "With --auth none, this server answers only as localhost.")


async def identify(request: web.Request, auth: Auth, client: Client) -> User:
    if auth.mode == "header":
        return _named_by_proxy(request, auth)
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    token = token.strip() if scheme.lower() == "bearer" else request.cookies.get(COOKIE, "")
    if not token:
        raise RefusalError(401, "Send a Kubernetes token, as `Authorization: Bearer TOKEN`.")
    return await holder_of(client, token)


async def holder_of(client: Client, token: str) -> User:
    """Every request is reviewed anew, so a token stops working when the cluster says so."""
    user = await reviews.holder_of(client, token) if re.fullmatch(r"[!-~]+", token) else None
    if user is None:
        raise RefusalError(401, "The cluster doesn't accept that token. It may have expired.")
    return user


def _named_by_proxy(request: web.Request, auth: Auth) -> User:
    # If a proxy added its header beside the client's own, we couldn't tell which is which.
    names = request.headers.getall(auth.user_header, [])
    if len(names) != 1 or not names[0] or not names[0].isprintable():
        raise RefusalError(401, f"The proxy must name one user, in the header {auth.user_header}.")
    listed = ",".join(request.headers.getall(auth.groups_header, [])) if auth.groups_header else ""
    groups = [group.strip() for group in listed.split(",") if group.strip() and group.isprintable()]
    return User(names[0], (*groups, _EVERYONE))
