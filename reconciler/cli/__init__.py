"""The command line. Commands import what is heavy only when they run, so --help is quick."""

import importlib
import os
import sys

import click

from reconciler import __version__
from reconciler.util.errors import ReconcilerError
from reconciler.util.text import printable

COMMANDS = (
    *("run", "demo", "get", "describe", "report", "serve", "why", "explain", "diagnose"),
    *("resolve", "migrate", "rename-cluster", "retire-cluster"),
)


class _Commands(click.Group):
    """Each command is the function of its name, in the module of its name."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        name = cmd_name.replace("-", "_")
        command: click.Command = getattr(importlib.import_module(f"{__name__}.{name}"), name)
        return command

    def invoke(self, ctx: click.Context) -> None:
        try:
            super().invoke(ctx)
        except BrokenPipeError:  # click would make it exit 1
            _end_quietly()


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, message="reconciler %(version)s")
def cli() -> None:
    """Tell what state Notebooks, training jobs and Operators are in, and why."""


def main() -> None:
    _run(cli, "reconciler")


def kubectl_why() -> None:
    """kubectl runs this as its plugin `why`."""
    from reconciler.cli.why import why

    why.context_settings = cli.context_settings
    _run(why, "kubectl why")


def _run(command: click.Command, name: str) -> None:
    try:
        command.main(prog_name=name, standalone_mode=False)
        sys.stdout.flush()
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(2)
    except click.ClickException as error:
        _fail(" ".join(error.format_message().split()), error.exit_code)
    except ReconcilerError as error:
        _fail(str(error), 1)
    except click.Abort:
        sys.exit(130)
    except BrokenPipeError:
        _end_quietly()


def _end_quietly() -> None:
    """The reader, such as `head`, has what it wants. That is no failure."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(0)


def _fail(message: str, code: int) -> None:
    first, _, remedy = message.partition("\n")
    click.echo(f"reconciler: {printable(first)}", err=True)
    if remedy:
        click.echo(printable(remedy), err=True)
    sys.exit(code)
