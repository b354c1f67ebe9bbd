"""Bad input ends the program with one line. A server that is only away is waited for."""

import socket

import pytest

from reconciler.sandbox.processes import free_port
from tests.support.process import cli
from tests.support.scene import Scene
from tests.support.sql import Sql
from tests.support.waiting import eventually

QUIET = ("--metrics-bind-address", "0", "--health-probe-bind-address", "0", "--log-level", "error")


def refused(result, code, words):
    assert result.returncode == code, result.stderr
    [line] = result.stderr.splitlines()
    assert words in line
    return line


@pytest.mark.parametrize(
    ("flags", "code", "words"),
    [
        ((), 1, "no kubeconfig at /nonexistent/kubeconfig"),
        (("--notebook-selector", "a in b"), 2, "'a in b' is not a label selector"),
        (("--controllers", "notebook,pod"), 2, "no controller 'pod'"),
        (("--pull-grace", "3"), 2, "'3' is not a duration"),
        (("--namespace", "../x"), 2, "not a namespace's name"),
        (("--metrics-bind-address", "8080x"), 2, "is not an address"),
    ],
)
@pytest.mark.slow
def test_bad_flags(flags, code, words):
    refused(cli("run", *QUIET, *flags), code, words)


def test_bad_databases_and_ports(cluster, postgres):
    def run(*flags, **env):
        return cli("run", "--kubeconfig", cluster.kubeconfig, *QUIET, *flags, env=env)

    refused(run(), 1, "no database; pass --database-url")
    refused(run("--context", "nowhere"), 1, "nowhere")
    refused(run(RECONCILER_DATABASE_URL=postgres.url("absent")), 1, '"absent" does not exist')
    wrong = postgres.url().replace(postgres.password, "hunter2")
    assert "hunter2" not in refused(run(DATABASE_URL=wrong), 1, "check the user and password")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        result = run("--metrics-bind-address", address, DATABASE_URL=postgres.url())
        refused(result, 1, "already in use; choose another with --metrics-bind-address")


def test_servers_that_are_away_are_waited_for(cluster, new_postgres, start, tmp_path):
    nowhere = cluster.write_kubeconfig(
        tmp_path / "config", server=f"https://127.0.0.1:{free_port()}"
    )
    deaf = start("--kubeconfig", nowhere, wait=False)
    eventually(
        lambda: "[-]notebook/notebooks.v1 failed: not synced: 127.0" in deaf.http("/readyz")[1]
    )
    assert (deaf.http("/readyz")[0], deaf.http("/healthz")[0], deaf.stop()) == (503, 200, 0)
    with new_postgres() as postgres:
        postgres.stop()
        waiting = start("--database-url", postgres.url(), wait=False)
        eventually(lambda: "[-]database failed: PostgreSQL at" in waiting.http("/readyz")[1])
        postgres.start()
        waiting.wait_ready()
        assert postgres.password not in waiting.output


def test_an_embedded_database_keeps_its_rows(launch, cluster, namespace, tmp_path):
    flags = ("--kubeconfig", cluster.kubeconfig, "--namespace", namespace)
    item = Scene(cluster.api, None, namespace).notebook()
    for ending in ("kill", "stop"):
        running = launch(*flags, "--embedded-database", tmp_path / "db").wait_ready()
        scene = Scene(cluster.api, Sql((tmp_path / "db/url").read_text().strip()), namespace)
        scene.expect(item, phase="running" if ending == "kill" else "deleted")
        getattr(running, ending)()
        eventually(lambda: not (tmp_path / "db/data/postmaster.pid").exists())
        if ending == "kill":
            cluster.api.delete(item)
    assert (tmp_path / "db/url").stat().st_mode & 0o077 == 0
