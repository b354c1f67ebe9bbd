"""Signatures as Standard Webhooks 1.0 defines them."""

import base64
import hmac
from collections.abc import Sequence
from pathlib import Path

from reconciler.util.errors import ReconcilerError

# A key has at most 88 characters, and a rotation needs two.
_MOST_CHARACTERS = 4096
_REMEDY = "make one with `echo whsec_$(openssl rand -base64 32)`"


def read_keys(file: Path) -> list[bytes]:
    """No message names the file, since a slip may have put the secret in place of its path."""
    try:
        with file.open(encoding="utf-8-sig") as opened:
            text = opened.read(_MOST_CHARACTERS + 1)
        if len(text) > _MOST_CHARACTERS:
            raise ReconcilerError("--webhook-secret-file is too long to be a key", _REMEDY)
        keys = [base64.b64decode(w.removeprefix("whsec_"), validate=True) for w in text.split()]
    except OSError as error:
        raise ReconcilerError(
            f"can't read --webhook-secret-file: {error.strerror}",
            "give the path of a readable file",
        ) from None
    except ValueError:
        raise ReconcilerError(
            "--webhook-secret-file must hold `whsec_` and a key in base64, as UTF-8", _REMEDY
        ) from None
    if not (keys and all(keys)):
        raise ReconcilerError("--webhook-secret-file holds no key", _REMEDY)
    return keys


def headers(event_id: str, timestamp: int, body: bytes, keys: Sequence[bytes]) -> dict[str, str]:
    found = {"webhook-id": event_id, "webhook-timestamp": str(timestamp)}
    signed = f"{event_id}.{timestamp}.".encode() + body
    if digests := [base64.b64encode(hmac.digest(key, signed, "sha256")) for key in keys]:
        found["webhook-signature"] = " ".join(f"v1,{digest.decode()}" for digest in digests)
    return found
