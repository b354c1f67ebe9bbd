"""`reconciler report`."""

import asyncio
from datetime import datetime

import click
import msgspec

from reconciler.cli import options, report_text
from reconciler.cli.output import as_json
from reconciler.reading.pool import connect
from reconciler.reading.report import usage
from reconciler.reading.report.periods import Coverage
from reconciler.reading.report.usage import UsageReport
from reconciler.util.errors import ReconcilerError
from reconciler.util.times import utcnow


@click.command()
@click.option(
    "--since",
    type=options.PAST,
    default="7d",
    show_default=True,
    help="The period's start: how long ago, a day in UTC, or a time.",
)
@click.option("--until", type=options.PAST, help="The period's end, in the same forms. Else now.")
@click.option(
    "--by",
    type=options.Parsed("grouping", usage.check_grouping),
    default="namespace",
    show_default=True,
    help="namespace, team, user, kind, queue or label:KEY.",
)
@click.option(
    "-o", "--output", type=click.Choice(["table", "json", "csv", "html"]), default="table"
)
@options.cluster_name
@options.database_url
def report(
    since: datetime,
    until: datetime | None,
    by: str,
    output: str,
    cluster: str | None,
    database_url: str | None,
) -> None:
    """Tell where the GPU time of a period went, from PostgreSQL."""
    try:
        coverage = Coverage(since, until or utcnow(), cluster)
    except ReconcilerError as error:
        raise click.UsageError(f"{error}; --since must come before --until") from None
    found = asyncio.run(_read(database_url, coverage, by))
    if output == "table":
        click.echo("\n".join(report_text.as_tables(found)))
    elif output == "html":
        from reconciler.web.report_file import as_html

        click.echo(as_html(found).encode(), nl=False)  # the page declares UTF-8
    elif output == "json":
        click.echo(as_json(msgspec.to_builtins(found)))
    else:
        click.echo(report_text.as_csv(found), nl=False)
        for note in report_text.notes(found):
            click.echo(note, err=True)


async def _read(database_url: str | None, coverage: Coverage, by: str) -> UsageReport:
    async with connect(database_url) as connection:
        return await usage.report(connection, coverage, by)
