"""The program with short timeouts, or with a safeguard taken out: `build quick,no-relist run`."""

import asyncio
import dataclasses
import signal
import sys

from reconciler.cli import main
from reconciler.kube import client, continuity, pod_logs, recovery, stream, watch
from reconciler.outputs import log_fetcher
from reconciler.recording import controller, restores
from reconciler.recording.writer import sync
from reconciler.runtime import leadership
from reconciler.store import connection, database, scope
from reconciler.util.backoff import Backoff


def replace(owner, **values):
    for name, value in values.items():
        assert hasattr(owner, name), name
        setattr(owner, name, value)


def quick():
    replace(watch, WATCH_SECONDS=(4, 6), OVERDUE_SECONDS=2, LIST_SECONDS=6)
    replace(recovery, BACKOFF=Backoff(0.2, 2), ABSENT_POLL_SECONDS=0.5)
    replace(stream, _IDLE_CUT_SECONDS=2)
    replace(continuity, CATCH_UP_SECONDS=2)
    replace(database, PING_SECONDS=1, RETRY=Backoff(0.1, 1))
    replace(leadership, LEASE_SECONDS=4, RENEW_DEADLINE_SECONDS=3, RETRY_SECONDS=0.5)
    replace(leadership, _REQUEST_SECONDS=1.5)
    replace(connection, STATEMENT_SECONDS=4)
    replace(sync, HEARTBEAT_SECONDS=3)
    replace(restores, LONGEST_PAUSE_SECONDS=8)
    replace(log_fetcher, _FORBIDDEN_SECONDS=8)
    replace(pod_logs, _ANSWER_SECONDS=4)
    replace(controller, _TIDY_SECONDS=2)
    client.Client.request.__kwdefaults__["seconds"] = 5


def no_fencing():
    """PostgreSQL takes a write with any token. The leader still minds its own clock."""
    original, fenced = scope.ScopeStore.write, scope.WRITE
    assert "WHERE write_token = $1" in fenced

    async def write(self, batch):
        unfenced = f"WHERE kind = '{self._kind}' AND $1::uuid IS NOT NULL"
        scope.WRITE = fenced.replace("WHERE write_token = $1", unfenced)
        return await original(self, batch)

    replace(scope.ScopeStore, write=write)


def no_lease():
    """The Operator controller writes whether or not it leads."""
    from reconciler.operators import controller as operators

    original = operators.OperatorController.__init__

    def always_leading(self, context):
        original(self, dataclasses.replace(context, leadership=leadership.Leadership()))

    replace(operators.OperatorController, __init__=always_leading)


def no_relist():
    """After a 410 it watches on from the present."""
    first_list = stream.Stream._list

    async def skip_ahead(self):
        if not self.synced:
            return await first_list(self)
        _, self._version = await self._source.list_all(lambda _: ())
        return None

    async def trust(self, _version):
        self._continuity.note_verified()

    replace(stream.Stream, _list=skip_ahead, _compare=trust)


def print_tasks(*_):
    """Show where each task waits, for a trial that has found something left undone."""
    for task in asyncio.all_tasks():
        places, step = [], task.get_coro()
        while frame := getattr(step, "cr_frame", None):
            owner = type(frame.f_locals.get("self")).__name__
            places.append(f"{owner}.{frame.f_code.co_name}:{frame.f_lineno}")
            step = step.cr_await
        print("task", *places, file=sys.stderr)


if __name__ == "__main__":
    signal.signal(signal.SIGUSR1, print_tasks)
    for change in filter(None, sys.argv.pop(1).split(",")):
        globals()[change.replace("-", "_")]()
    main()
