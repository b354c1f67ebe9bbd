"""How the row of a ClusterExtension or an Operator is shown."""

from collections.abc import Iterator

from reconciler.kinds.extension import model
from reconciler.kinds.extension.model import ExtensionDetails
from reconciler.model import causes
from reconciler.model.kinds import Column, Presentation, ViewRow
from reconciler.model.rows import Row

_OWN_COLUMNS = (
    "package",
    "requested_version",
    "installed_version",
    "install_namespace",
    "cause_since",
)


def presentation(kubectl_name: str) -> Presentation[ExtensionDetails]:
    def next_command(item: ViewRow) -> list[str] | None:
        if not item["cause"]:
            return None
        return causes.command_for(item["cause"], kind=kubectl_name, name=item["name"])

    return Presentation(
        phases=(
            model.INSTALLING,
            model.INSTALLED,
            model.UPDATING,
            model.FAILED,
            model.DEGRADED,
            model.DELETING,
            model.GONE,
        ),
        failed_phases=(model.FAILED, model.DEGRADED),
        is_well=lambda item: item["phase"] == model.INSTALLED,
        on_node="{0}::text IS NULL",  # it is on no node
        columns=(
            Column("package"),
            Column("installed_version"),
            Column("requested_version", wide=True),
            Column("install_namespace", wide=True),
        ),
        view_columns=_view_columns,
        facts=_facts,
        next_command=next_command,
    )


def _view_columns(row: Row[ExtensionDetails]) -> ViewRow:
    return {name: getattr(row.details, name) for name in _OWN_COLUMNS}


def _facts(item: ViewRow) -> Iterator[tuple[str, object]]:
    yield "Package", item["package"]
    yield "Asked for", item["requested_version"]
    yield "Installed", item["installed_version"]
    yield "Installs in", item["install_namespace"]
