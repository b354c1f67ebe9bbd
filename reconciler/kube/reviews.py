"""Asks the API server who holds a token, and what they may do."""

from dataclasses import dataclass
from typing import Any

import msgspec

from reconciler.kube.client import Client
from reconciler.kube.errors import KubeError, explain
from reconciler.model.objects import Slim
from reconciler.util.decoding import Decoder, UndecodableError
from reconciler.util.errors import ReconcilerError

# A person is waiting for the page.
_SECONDS = 5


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
    allowed: bool = False


class _Review(Slim):
    status: _Verdict


_REVIEW = Decoder(_Review)


async def holder_of(client: Client, token: str) -> User | None:
    verdict = await _review(client, "authentication.k8s.io", "TokenReview", {"token": token})
    if not (verdict.authenticated and (user := verdict.user) and user.username):
        return None
    return User(user.username, user.groups, user.uid, tuple(sorted(user.extra.items())))


async def may(client: Client, user: User, right: Right) -> bool:
    who = {"user": user.name, "groups": user.groups, "uid": user.uid, "extra": dict(user.extra)}
    spec = who | {"resourceAttributes": vars(right)}
    return (await _review(client, "authorization.k8s.io", "SubjectAccessReview", spec)).allowed


async def check_right_to_review_tokens(client: Client) -> None:
    """Reviewing a made-up token would tell this too, but would log a failed sign-in each time."""
    spec = {"resourceAttributes": vars(Right("create", "authentication.k8s.io", "tokenreviews"))}
    if not (await _review(client, "authorization.k8s.io", "SelfSubjectAccessReview", spec)).allowed:
        raise ReviewError("tokens can't be reviewed: forbidden; grant create on tokenreviews")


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
