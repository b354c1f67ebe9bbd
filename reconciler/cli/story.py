"""One object's story in plain words, for `describe` and `explain`."""

import shlex
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from reconciler.cli.output import Table, cell, paint
from reconciler.util.text import plural, printable
from reconciler.util.times import format_duration, format_time

Item = dict[str, Any]


def story(kind: str, item: Item, now: datetime) -> str:
    """`item` is a view row with its `transitions` and, for a JobSet, its `failures`."""
    name = "/".join(filter(None, (item["namespace"], item["name"])))
    verdict = paint(item["phase"], cell(f"{item['phase']} ({item['reason']})"))
    lines = [f"{kind} {cell(name)}: {verdict}", f"  {cell(item['message'])}", ""]
    facts = [(label, value) for label, value in _facts(kind, item, now) if value]
    lines += [f"{label + ':':<14}{cell(value)}" for label, value in facts]
    lines += ["", "Timeline:", *_timeline(item, now)]
    if item.get("failures"):
        lines += ["", "Failed attempts:", *_failures(item)]
    if command := _next_command(kind, item):
        lines += ["", "Next:", f"  {printable(shlex.join(command))}"]
    return "\n".join(lines)


def _facts(kind: str, item: Item, now: datetime) -> Iterator[tuple[str, object]]:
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
    if kind == "Notebook":
        yield "Node", item["node"]
    else:
        yield "Parent", item["parent_kind"] and f"{item['parent_kind']} {item['parent_name']}"
        yield "Pods", item["pods"]
        used, limit = item["restarts_charged"] or 0, item["max_restarts"] or 0
        left = f"{max(0, limit - used)} of {plural(limit, 'restart')} left"
        yield "Attempt", str(item["attempt"])
        yield "Budget", left if limit else "no restarts allowed"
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


def _next_command(kind: str, item: Item) -> list[str] | None:
    if item["deleted_at"] or item["phase"] == "stopped":
        return None
    where = ["-n", item["namespace"]] if item["namespace"] else []
    if kind == "Notebook":
        pod = f"{item['name']}-0"
        if item["reason"] in ("OOMKilled", "ContainerFailed"):
            return [
                "kubectl",
                "logs",
                *where,
                pod,
                "--all-containers",
                "--previous",
                "--ignore-errors",
            ]
        if item["reason"] in ("Ready", "NotReady"):
            return ["kubectl", "logs", *where, pod]
        return ["kubectl", "describe", *where, "notebook", item["name"]]
    if not item["primary_pod"]:
        return ["kubectl", "describe", *where, "jobset", item["name"]]
    if item["reason"].startswith(("Image", "InvalidImage", "CreateContainer")):  # it has no logs
        return ["kubectl", "describe", *where, "pod", item["primary_pod"]]
    container = ["-c", item["primary_container"]] if item["primary_container"] else []
    return ["kubectl", "logs", *where, item["primary_pod"], *container]
