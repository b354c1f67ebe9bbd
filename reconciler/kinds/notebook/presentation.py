"""How a Notebook's row is shown."""

from collections.abc import Iterator

from reconciler.kinds.notebook.model import ID_LABEL, Details
from reconciler.model.kinds import Column, Presentation, ViewRow
from reconciler.model.rows import Row


def _view_columns(row: Row[Details]) -> ViewRow:
    return {
        "notebook_id": row.labels.get(ID_LABEL),
        "owner_id": row.labels.get("notebook-owner-id"),
        "node": row.details.node,
    }


def _facts(item: ViewRow) -> Iterator[tuple[str, object]]:
    yield "Node", item["node"]


def _next_command(item: ViewRow) -> list[str] | None:
    if item["phase"] == "stopped":
        return None
    pod = f"{item['name']}-0"
    if item["reason"] in ("OOMKilled", "ContainerFailed"):
        return ["logs", pod, "--all-containers", "--previous", "--ignore-errors"]
    if item["reason"] in ("Ready", "NotReady"):
        return ["logs", pod]
    return ["describe", "notebook", item["name"]]


PRESENTATION = Presentation(
    phases=(
        *("creating", "pulling", "waiting", "running"),
        *("failed", "terminating", "stopped", "deleted"),
    ),
    columns=(Column("node", wide=True),),
    view_columns=_view_columns,
    facts=_facts,
    next_command=_next_command,
)
