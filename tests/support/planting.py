"""Puts secrets into the fields that the structs declare, so that a new field is covered too."""

import re

from msgspec import inspect

from reconciler.kinds import KINDS
from reconciler.settings import Settings

SECRET = "Zq7Kx9Lm2Vb4Nc6Rt8Wy1Pd3Hs5Jf0Ga"
FORMS = (
    f"hf_{SECRET}",
    f"Authorization: Bearer {SECRET}",
    f"https://store.example.com/layer?X-Amz-Signature={SECRET}",
    f"robot:{SECRET}@registry.example.com/image",
    f"\x1b[33mWANDB_API_KEY \x1b[0m={SECRET}",
    f"{{'name': 'WANDB_API_KEY', 'value': '{SECRET}'}}",
    f"\u202epassword={SECRET}\x07",
)
RESOURCES = {
    watch.resource for kind in KINDS for watch in kind.watches_for(Settings(team_label="team"))
}
# The API server checks or sets these itself.
_IDENTITY = ("name", "namespace", "uid", "resourceVersion")
_LEAK = re.compile(rf"(?i){SECRET[:10]}|{SECRET[-10:]}|[\x1b\x07\u202e]|\\(?:x1b|u001b|u202e)")


def leaks(written):
    text = str(written)
    return [text[max(0, found.start() - 80) : found.end()] for found in _LEAK.finditer(text)]


def planted(value, shape, rng, share=1.0):
    """Return an object with a secret added to this share of its texts, and to every message.

    With a share of 1, every field that is absent is made up, and gets one too.
    """

    def plant(value, declared, name):
        if isinstance(declared, inspect.UnionType):
            declared = declared.types[0]
        if isinstance(declared, inspect.StrType | inspect.AnyType):
            is_chosen = name in ("message", "image") or rng.random() < share
            return f"{value or ''} {rng.choice(FORMS)}".lstrip(" ") if is_chosen else value
        if value is None and share < 1:
            return None
        if isinstance(declared, inspect.StructType):
            return plant_fields(dict(value or {}), declared, name)
        if isinstance(declared, inspect.VarTupleType):
            items = value or [None] * (share == 1)
            return [plant(item, declared.item_type, "") for item in items]
        if isinstance(declared, inspect.DictType):
            entries = (value or {}) | {rng.choice(FORMS): None}
            return {key: plant(item, declared.value_type, "") for key, item in entries.items()}
        return value

    def plant_fields(value, declared, name):
        for field in declared.fields:
            key = field.encode_name
            if not key.startswith("/") and not (name == "metadata" and key in _IDENTITY):
                value[key] = plant(value.get(key), field.type, key)
        return {key: item for key, item in value.items() if item is not None}

    return plant(value, inspect.type_info(shape), "")
