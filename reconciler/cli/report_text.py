"""A report as tables for a terminal, and as CSV."""

import csv
import io
from collections.abc import Iterator, Sequence

from reconciler.cli.nodes import advice, node_table
from reconciler.cli.output import Table
from reconciler.model.usage import FIGURES
from reconciler.reading.report.usage import Hours, UsageReport
from reconciler.reading.report.usage_words import format_hours, omissions
from reconciler.util.text import printable
from reconciler.util.times import format_time

_INDENT = "  "
_MOST_NODES = 10
# A spreadsheet runs a cell that begins with one of these as a formula.
_FORMULA_STARTS = tuple("=+-@\t\r\n＝＋－＠")  # noqa: RUF001


def as_tables(report: UsageReport) -> Iterator[str]:
    if not report.is_empty:
        yield f"GPU-hours from {format_time(report.since)} to {format_time(report.until)}"
        yield from _groups(report)
        yield from _causes(report)
        yield from _runs(report)
        yield from _nodes(report)
        yield ""
    yield from notes(report)


def as_csv(report: UsageReport) -> str:
    """Return the groups. Their figures are GPU-hours."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["name", *FIGURES])
    for group in report.groups:
        is_formula = group.name.lstrip(" ").startswith(_FORMULA_STARTS)
        name = printable(f"'{group.name}" if is_formula else group.name)
        writer.writerow([name, *(f"{getattr(group, figure):.6f}" for figure in FIGURES)])
    return text.getvalue()


def notes(report: UsageReport) -> Iterator[str]:
    """Yield what a reader must know in order to trust the figures."""
    if report.is_empty:
        period = f"from {format_time(report.since)} to {format_time(report.until)}"
        yield f"No GPU was held or waited for {period}."
    else:
        yield report.note
    yield from omissions(report, format_time)


def _figures(source: object, names: Sequence[str], report: UsageReport) -> list[str]:
    return [format_hours(getattr(source, name), report) for name in names]


def _groups(report: UsageReport) -> Iterator[str]:
    def cells(name: str, hours: Hours) -> list[str]:
        goodput = f"{hours.running / hours.held:.0%}" if hours.held else "-"
        return [name, *_figures(hours, FIGURES, report), goodput]

    headers = [name.upper().replace("_", "-") for name in (*FIGURES, "running/held")]
    rows = [cells(group.name, group) for group in report.groups]
    if len(rows) > 1:
        rows.append(cells("(all)", report.total))
    if rows:
        yield ""
        yield from Table([printable(report.by.upper()), *headers]).lines(rows)


def _causes(report: UsageReport) -> Iterator[str]:
    figures = ("recovering", "stuck")
    if report.causes:
        yield from ("", "What failures and troubles cost:")
        yield from Table(["CAUSE", "WHOSE", "FAILURES", "RECOVERING", "STUCK"], _INDENT).lines(
            [cost.cause, cost.error_kind or "-", cost.failures, *_figures(cost, figures, report)]
            for cost in report.causes
        )


def _runs(report: UsageReport) -> Iterator[str]:
    figures = ("wasted", "held", "recovering", "stuck", "idle", "leftover", "in_failed_attempts")
    headers = ["NAMESPACE", "KIND", "NAME", *(name.upper().replace("_", "-") for name in figures)]
    if report.runs:
        yield from ("", "What wasted most:")
        yield from Table(headers, _INDENT).lines(
            [run.namespace, run.kind, run.name, *_figures(run, figures, report)]
            for run in report.runs
        )


def _nodes(report: UsageReport) -> Iterator[str]:
    blamed = [record for record in report.nodes if record.culprit]
    if blamed:
        yield from ("", "The nodes that were blamed most:")
        yield from node_table(blamed[:_MOST_NODES], _INDENT)
        yield from advice(blamed)
