"""One object's story in plain words, for `describe` and `explain`."""

import shlex
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from reconciler.cli.output import Table, cell, paint
from reconciler.kinds import KINDS
from reconciler.model.kinds import Presentation
from reconciler.util.text import printable
from reconciler.util.times import format_duration, format_time

Item = dict[str, Any]


def story(item: Item, now: datetime) -> str:
    """`item` is a view row with its `kind`, its `transitions` and, for a run, its `failures`."""
    kind = item["kind"]
    presentation = next(known.presentation for known in KINDS if known.title == kind)
    name = "/".join(filter(None, (item["namespace"], item["name"])))
    verdict = paint(item["phase"], cell(f"{item['phase']} ({item['reason']})"))
    lines = [f"{kind} {cell(name)}: {verdict}", f"  {cell(item['message'])}", ""]
    facts = [(label, value) for label, value in _facts(presentation, item, now) if value]
    lines += [f"{label + ':':<14}{cell(value)}" for label, value in facts]
    lines += ["", "Timeline:", *_timeline(item, now)]
    if item.get("failures"):
        lines += ["", "Failed attempts:", *_failures(item)]
    if not item["deleted_at"] and (arguments := presentation.next_command(item)):
        verb, *rest = arguments
        command = [
            "kubectl",
            verb,
            *(["-n", item["namespace"]] if item["namespace"] else []),
            *rest,
        ]
        lines += ["", "Next:", f"  {printable(shlex.join(command))}"]
    return "\n".join(lines)


def _facts(
    presentation: Presentation[Any], item: Item, now: datetime
) -> Iterator[tuple[str, object]]:
    def when(instant: datetime | None) -> str | None:
        return f"{format_time(instant)} ({format_duration(now - instant)} ago)" if instant else None

    yield "Since", when(item["since"])
    yield "Cluster", item["cluster"] != "default" and item["cluster"]
    yield "UID", item["uid"]
    yield "Created", when(item["created_at"])
    yield "Created by", item["created_by"]
    yield "Deleted", when(item["deleted_at"])
    yield "Image", item["image"]
    yield "GPUs", item["gpus"]
    yield from presentation.facts(item)
    failed_at = item["last_failure_at"]
    yield "Last failure", failed_at and f"{item['last_failure_reason']} at {when(failed_at)}"


def _timeline(item: Item, now: datetime) -> list[str]:
    steps = item["transitions"]
    last_end = None if item["final"] or item["deleted_at"] else now
    ends = [*(step["at"] for step in steps[1:]), last_end]
    return Table(("TIME", "FOR", "PHASE", "REASON", "MESSAGE"), "  ").lines(
        (
            format_time(step["at"]),
            format_duration(end - step["at"]) if end else "-",
            *(step["phase"], step["reason"], step["message"]),
        )
        for step, end in zip(steps, ends, strict=False)
    )


def _failures(item: Item) -> list[str]:
    def rank(failure: Item) -> str:
        parts = (failure["replicated_job"], failure["job_index"], failure["completion_index"])
        return "/".join(str(part) for part in parts if part not in (None, ""))

    headers = ("ATTEMPT", "RANK", "POD", "NODE", "EXIT", "REASON", "WHOSE", "OTHERS", "MESSAGE")
    return Table(headers, "  ").lines(
        (
            *(f["attempt"], rank(f), f["pod"], f["node"], f["exit_code"]),
            *(f["reason"], f["error_kind"], len(f["others"]), f["message"]),
        )
        for f in item["failures"]
    )
