"""What a cluster can be recognised by. We start even if we may see none of it."""

import hashlib
import re
from typing import TypeVar

from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.model.objects import Object, Slim
from reconciler.util.decoding import Decoder, UndecodableError

T = TypeVar("T")

# This sort of mark lasts as long as the cluster. Certificates and keys are rotated.
LASTING = "kube-system"


class _Key(Slim):
    kid: str = ""


class _KeySet(Slim):
    keys: tuple[_Key, ...] = ()


async def read_marks(client: Client) -> set[str]:
    """Return the marks that we are allowed to see, each as `SORT:VALUE`."""
    certificates = re.findall(rb"BEGIN CERTIFICATE-+([^-]+)", client.authorities)
    marks = {f"ca:{hashlib.sha256(b''.join(each.split())).hexdigest()}" for each in certificates}
    # The chart doesn't grant this, and a refusal at each start would alarm whoever audits them.
    path = "/api/v1/namespaces/kube-system"
    if not client.is_service_account and (namespace := await _read(client, path, Object)):
        marks.add(f"{LASTING}:{namespace.metadata.uid}")
    # Every service account may read the keys that sign its token.
    if key_set := await _read(client, "/openid/v1/jwks", _KeySet):
        marks.update(f"key:{key.kid}" for key in key_set.keys)
    return marks


async def _read(client: Client, path: str, shape: type[T]) -> T | None:
    try:
        return Decoder(shape).decode(await client.request("GET", path))
    except UndecodableError:
        return None
    except ApiError as error:
        if error.code in (403, 404):
            return None
        raise
