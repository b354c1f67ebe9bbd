"""Damages saved files, and takes each through `explain` to its text and its JSON.

The tests run a few seeded cases. For a longer search, guided by coverage, install atheris and run
`python -m tests.cli.saved_file_search -max_total_time=600 -timeout=10`.
"""

import io
import json
import random
from contextlib import suppress
from datetime import timedelta
from functools import cache

import yaml

from reconciler.cli.output import as_json
from reconciler.cli.story import story
from reconciler.explain.children import each_run_once
from reconciler.explain.files import judge as files
from reconciler.sandbox.replay import load_recording
from reconciler.settings import Settings
from reconciler.util.documents import read_documents
from reconciler.util.errors import ReconcilerError
from tests.support.objects import T0

RECORDINGS = (
    "jobset/v0.12/oom-on-rank-2",
    "jobset/kueue/preempted-priority",
    "jobset/stuck/missing-volume",
    "notebook/crash-loop",
    "pytorchjob/exitcode-retry",
    "trainjob/fails",
    "job/retries",
    "extension/upgrade-pull-fails",
)
ODD_VALUES = (
    *(None, True, 0, -1, 2**31 - 1, 10**30, 1e308, float("nan"), [], {}, [None], [[]], {"a": {}}),
    *("", "-1", "²", "9" * 5000, "1e999", "\0", "\ud800", "a/" * 5000, "Pod", "List", "True"),
    *("0001-01-01T00:00:00Z", "8999-12-31T23:59:59Z", "9999-12-31T23:59:59-23:59"),
)
ODD_SYNTAX = (
    *(b"[", b"{", b'"', b": ", b"\n- ", b"\n---\n", b"&a ", b"*a ", b"<<: ", b"? ", b"\0", b"\xff"),
    *(b"!!binary ", b"!!timestamp ", b"!!float ", b"!!set ", b"!!map ", b"\nitems: ", b"\nkind: "),
)


@cache
def _recording(name):
    return [json.dumps(event) for event in load_recording(name)]


def _places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], (dict, list)) and key != "managedFields":
            yield from _places(value[key])


def damaged_file(seed):
    """Return a part of a recording, as events or as a snapshot, with some fields or bytes wrong."""
    chance = random.Random(seed)
    lines = _recording(chance.choice(RECORDINGS))
    events = map(json.loads, lines[: chance.randint(1, len(lines))])
    latest = {event["object"]["metadata"].get("uid"): event for event in events}
    values = [event for event in latest.values() if event["object"].get("kind") != "Event"][:12]
    values += [event for event in latest.values() if event["object"].get("type") == "Warning"][:3]
    if chance.random() < 0.7:
        values = [event["object"] for event in values]
    places = list(_places(values))
    for holder, key in chance.sample(places, min(len(places), chance.randint(1, 4))):
        holder[key] = chance.choice(ODD_VALUES)
    document = {"items": values, "kind": "List"}
    if chance.random() < 0.3:
        data = yaml.dump(document, Dumper=yaml.SafeDumper).encode()
    else:
        data = json.dumps(chance.choice([document, values])).encode()
    if chance.random() < 0.2:
        at = chance.randrange(len(data))
        data = data[:at] + chance.choice(ODD_SYNTAX) + data[at + chance.randrange(9) :]
    return data


def judge(data):
    """Return the verdicts' text, or None for a refusal. Any other exception is a bug."""
    with suppress(ReconcilerError):
        documents = read_documents(io.BytesIO(data), "file", split=True)
        items, coverage = files.explain(documents, Settings(), T0 + timedelta(days=900))
        stories = [story(item, coverage.judged_at) for item in each_run_once(items)]
        return "\n".join([*stories, as_json(items)]).encode()
    return None
