"""Asks the API server who holds a token, and what they may do."""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import msgspec

from reconciler.kube.client import Client
from reconciler.kube.errors import KubeError, explain
from reconciler.model.objects import Identity, Slim
from reconciler.util.decoding import Decoder, UndecodableError
from reconciler.util.errors import ReconcilerError

# A person is waiting for the page.
_SECONDS = 5
# The checks that are left out can fail while the server still knows every role.
_READY = "/readyz?exclude=etcd&exclude=etcd-readiness&exclude=kms-providers&exclude=shutdown"

# A TokenReview has one field, `error`, both for a bad token and for an authenticator that failed.
# These words are in it whenever some authenticator didn't know the token, so alone they refuse it.
_UNKNOWN_TOKEN = "invalid bearer token"
# These tell of a request that failed, whose own error may hold any of the words below.
_FAILED_REQUEST = re.compile(r'\b(Get|Post) "|fetching keys')
# With these, the authenticators of service accounts and of OIDC say what is wrong with a token.
_BAD_TOKEN = re.compile(
    r"expired|not valid yet|invalidated|has been deleted|\" not found|does not match|audience"
    r"|signature|go-jose|malformed|claim|oidc: verify token|not verified|invalid token",
    re.IGNORECASE,
)


class ReviewError(ReconcilerError):
    """The API server gave no verdict."""


@dataclass(frozen=True)
class User:
    name: str
    groups: tuple[str, ...] = ()
    uid: str = ""
    # An authorizer may narrow a user's rights by these, such as the scopes of a token.
    extra: tuple[tuple[str, tuple[str, ...]], ...] = ()


@dataclass(frozen=True)
class Right:
    verb: str
    group: str
    resource: str
    # Empty means in all namespaces.
    namespace: str = ""
    subresource: str = ""


class _UserInfo(Slim):
    username: str = ""
    uid: str = ""
    groups: tuple[str, ...] = ()
    extra: dict[str, tuple[str, ...]] = msgspec.field(default_factory=dict)


class _Verdict(Slim):
    authenticated: bool = False
    user: _UserInfo | None = None
    error: str = ""
    allowed: bool = False
    evaluation_error: str = ""


class _Review(Slim):
    status: _Verdict


class _Namespace(Slim):
    metadata: Identity


_REVIEW = Decoder(_Review)
_NAMESPACE = Decoder(_Namespace)


async def holder_of(client: Client, token: str) -> User | None:
    """Return None if the token is refused."""
    verdict = await _review(client, "authentication.k8s.io", "TokenReview", {"token": token})
    if verdict.authenticated and (user := verdict.user) and user.username:
        return User(user.username, user.groups, user.uid, tuple(sorted(user.extra.items())))
    if refuses_token(verdict.error):
        return None
    raise ReviewError(f"a token couldn't be checked: {verdict.error.replace(token, '[token]')}")


def refuses_token(error: str) -> bool:
    """Say whether a TokenReview's error blames the token, and not whatever had to check it."""
    if error in ("", _UNKNOWN_TOKEN):
        return True
    return bool(_BAD_TOKEN.search(error)) and not _FAILED_REQUEST.search(error)


async def may(client: Client, user: User, right: Right) -> bool:
    who = {"user": user.name, "groups": user.groups, "uid": user.uid, "extra": dict(user.extra)}
    spec = who | {"resourceAttributes": vars(right)}
    verdict = await _review(client, "authorization.k8s.io", "SubjectAccessReview", spec)
    if verdict.evaluation_error and not verdict.allowed:
        raise ReviewError(f"an authorizer couldn't decide: {verdict.evaluation_error}")
    return verdict.allowed


async def check_ready(client: Client) -> None:
    try:
        await client.request("GET", _READY, seconds=_SECONDS)
    except KubeError as error:
        raise ReviewError(
            f"the API server isn't ready: {explain(error, 'get on /readyz')}"
        ) from None


async def creation_of_namespace(client: Client, name: str) -> datetime | None:
    """Return None if there is no such namespace."""
    try:
        answer = await client.request("GET", f"/api/v1/namespaces/{name}", seconds=_SECONDS)
        return _NAMESPACE.decode(answer).metadata.creation_timestamp
    except KubeError as error:
        if error.code == 404:
            return None
        cause = explain(error, "get on namespaces")
        raise ReviewError(f"a namespace can't be read: {cause}") from None
    except UndecodableError:
        raise ReviewError("the answer about a namespace can't be read") from None


async def check_own_right(client: Client, right: Right) -> None:
    """Using the right would tell this too, but a made-up token would log a failed sign-in."""
    spec = {"resourceAttributes": vars(right)}
    if not (await _review(client, "authorization.k8s.io", "SelfSubjectAccessReview", spec)).allowed:
        raise ReviewError(f"callers can't be checked: grant {right.verb} on {right.resource}")


async def _review(client: Client, group: str, kind: str, spec: dict[str, Any]) -> _Verdict:
    plural = f"{kind.lower()}s"
    body = {"apiVersion": f"{group}/v1", "kind": kind, "spec": spec}
    try:
        answer = await client.request("POST", f"/apis/{group}/v1/{plural}", body, seconds=_SECONDS)
        return _REVIEW.decode(answer).status
    except KubeError as error:
        raise ReviewError(f"a {kind} failed: {explain(error, f'create on {plural}')}") from None
    except UndecodableError:
        raise ReviewError(f"the answer to a {kind} can't be read") from None
