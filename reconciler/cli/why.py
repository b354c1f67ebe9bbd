"""`reconciler why`, which is also `kubectl why`."""

import asyncio
import shlex
import sys
from typing import Any

import click

from reconciler.cli import kubectl_flags, options, subjects
from reconciler.cli.output import Table, as_json, warn
from reconciler.cli.story import answer, story
from reconciler.explain.live import ask
from reconciler.explain.other_pods import OtherPod, summary_of
from reconciler.kinds import KINDS
from reconciler.kinds.extension import OPERATOR
from reconciler.model.kinds import Kind
from reconciler.settings import Settings
from reconciler.telemetry.logs import configure_logs
from reconciler.util.text import plural, printable
from reconciler.util.times import utcnow

_OPERATOR_WORDS = (OPERATOR.name, OPERATOR.resource.plural, OPERATOR.resource.name)
_MOST_PODS = 10


@click.command(cls=kubectl_flags.Command)
@click.argument("words", metavar="[[KIND/]NAME | KIND [NAME]]", nargs=-1)
@click.option("-n", "--namespace", type=options.NAMESPACE, help="Else that of your context.")
@options.all_namespaces
@click.option("-l", "--selector", type=options.SELECTOR, help="Only objects with these labels.")
@click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text")
@options.whole_history
@options.user_key
@options.pull_grace
@options.create_grace
@options.stuck_after
@options.silent_after
@click.option("--logs/--no-logs", default=True, help="Read the pods' logs, if you may.")
@kubectl_flags.connection
def why(
    words: tuple[str, ...],
    namespace: str | None,
    all_namespaces: bool,
    selector: str | None,
    output: str,
    whole: bool,
    **given: Any,
) -> None:
    """Ask the live cluster why something waits, is stuck or has failed.

    It needs only your own kubeconfig. With no name, it tells of all that isn't well.

    \b
    kubectl why train
    kubectl why jobset/train -n research
    kubectl why extensions
    kubectl why operator/model-registry
    """
    kinds, name = _parse(words)
    configure_logs("error", "console", sys.stderr)
    overrides = kubectl_flags.take_overrides(given)
    question = ask.Question(
        kinds=kinds,
        name=name,
        namespace=ask.ALL_NAMESPACES if all_namespaces else namespace,
        selector=selector or "",
        includes_other_pods=not words,
    )
    found = asyncio.run(ask.ask(Settings(**given), overrides, question))
    items = found.items
    if output == "json":
        click.echo(as_json(found.items))
    elif name:
        click.echo("\n\n\n".join(story(item, utcnow(), whole=whole) for item in items))
    elif items:
        click.echo("\n\n".join(answer(item, utcnow()) for item in items))
    else:
        counts = ", ".join(plural(count, kind) for kind, count in found.counts.items())
        where = f"in {printable(found.place)}"
        sought = f"{kinds[0].title}s" if len(kinds) == 1 else "runs"
        sought = sought if words else "notebooks or runs"
        click.echo(f"No trouble seen in {counts} {where}." if counts else f"No {sought} {where}.")
    if found.other_pods and output == "json":
        warn(summary_of(found.other_pods))
    elif found.other_pods:
        click.echo(f"\n{_table_of(found.other_pods)}")
    for gap in found.gaps:
        warn(gap)


def _table_of(pods: list[OtherPod]) -> str:
    rows = [(pod.namespace, pod.name, pod.owner, pod.state) for pod in pods[:_MOST_PODS]]
    lines = [f"{summary_of(pods)}:"]
    lines += Table(("NAMESPACE", "POD", "OWNER", "STATE"), "  ").lines(rows)
    if len(pods) > _MOST_PODS:
        lines.append(f"  and {len(pods) - _MOST_PODS} more")
    command = shlex.join(["kubectl", "describe", "-n", pods[0].namespace, "pod", pods[0].name])
    return "\n".join([*lines, "", "Next:", f"  {printable(command)}"])


def _parse(words: tuple[str, ...]) -> tuple[tuple[Kind[Any], ...], str | None]:
    if not words:
        return KINDS, None
    subject, _, name = words[0].partition("/")
    names_a_kind = name or len(words) > 1 or subject.startswith(OPERATOR.resource.plural)
    if names_a_kind and subject.lower() in _OPERATOR_WORDS:
        if len(given := list(filter(None, (name, *words[1:])))) > 1:
            raise click.UsageError("give at most one name")
        return (OPERATOR,), next(iter(given), None)
    if len(words) == 1 and "/" not in words[0] and not _is_plural_kind(words[0]):
        return (*KINDS, OPERATOR), words[0]
    kinds, names = subjects.parse_subject(words[0], words[1:])
    if len(names) > 1:
        raise click.UsageError("give at most one name")
    return kinds, next(iter(names), None)


def _is_plural_kind(word: str) -> bool:
    """`why jobsets` asks about a kind. A singular may well be an object's name."""
    return word in subjects.PLURALS or any(word == kind.view for kind in KINDS)
