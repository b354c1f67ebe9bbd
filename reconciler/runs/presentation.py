"""How a run's row is shown, whatever its kind."""

from collections.abc import Iterator

from reconciler.model.kinds import Column, Presentation, ViewRow
from reconciler.model.rows import Row
from reconciler.runs.details import Details
from reconciler.util.text import plural

_DETAILS_IN_VIEW = (
    *("parent_kind", "parent_name", "pods", "restarts_charged", "max_restarts", "error_kind"),
    *("primary_pod", "primary_container", "started_at", "finished_at"),
)


def _view_columns(row: Row[Details]) -> ViewRow:
    return {"attempt": row.attempt} | {key: getattr(row.details, key) for key in _DETAILS_IN_VIEW}


def _facts(item: ViewRow) -> Iterator[tuple[str, object]]:
    yield "Parent", item["parent_kind"] and f"{item['parent_kind']} {item['parent_name']}"
    yield "Pods", item["pods"]
    used, limit = item["restarts_charged"] or 0, item["max_restarts"] or 0
    left = f"{max(0, limit - used)} of {plural(limit, 'restart')} left"
    yield "Attempt", str(item["attempt"])
    yield "Budget", left if limit else "no restarts allowed"


def _next_command(item: ViewRow) -> list[str] | None:
    if not item["primary_pod"]:
        return ["describe", item["kind"].lower(), item["name"]]
    if item["reason"].startswith(("Image", "InvalidImage", "CreateContainer")):  # it has no logs
        return ["describe", "pod", item["primary_pod"]]
    container = ["-c", item["primary_container"]] if item["primary_container"] else []
    return ["logs", item["primary_pod"], *container]


PRESENTATION = Presentation(
    phases=(
        *("Queued", "Initializing", "Running", "Success"),
        *("RetryableFailure", "PermanentFailure", "Aborted"),
    ),
    columns=(
        Column("attempt"),
        Column("restarts", read=lambda row: f"{row['restarts_charged']}/{row['max_restarts']}"),
        Column("pods", wide=True),
        Column("primary_pod", wide=True),
    ),
    view_columns=_view_columns,
    facts=_facts,
    next_command=_next_command,
)
