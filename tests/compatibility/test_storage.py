"""A release's data opens whole in the present code, and the release then refuses to run."""

import subprocess

from reconciler.store.schema import known_migrations
from tests.support.logs import traceback
from tests.support.objects import (
    condition,
    copied,
    crashed,
    exited,
    jobset,
    pod_status,
    replicated,
    waiting,
    worker,
)
from tests.support.process import cli, environment
from tests.support.waiting import eventually

VIEWS = ("notebooks", "jobsets", "jobset_failures", "transitions")
# These columns say how things stand now, so a newer program may put them better or add to them.
REWORDED = {"message", "updated_at", "troubled_pod"}


def contents(db):
    return {view: db.rows(f"TABLE reconciler.{view}") for view in VIEWS}


def assert_still_there(before, db):
    for view, rows in before.items():
        assert rows, view
        columns = [key for key in rows[0] if view == "transitions" or key not in REWORDED]
        present = db.rows(f"SELECT {', '.join(columns)} FROM reconciler.{view}")
        for row in rows:
            assert {key: row[key] for key in columns} in present


def test_an_upgrade(release, start, scene, api, db):
    old = start(command=release.command, env=release.env)
    lab, gone = scene.notebook("lab"), scene.notebook("gone")
    restarted = scene.create(jobset(max_restarts=1, name="restarted"))
    failing = scene.create(jobset(name="failing"))
    retrying = scene.create(jobset(name="retrying", jobs=[replicated(backoffLimit=1)]))
    blocked = scene.create(jobset(name="blocked"))
    culprits = [
        scene.create(worker(2, crashed(137, reason="OOMKilled"), of=run, name=f"culprit-{number}"))
        for number, run in enumerate((restarted, failing, retrying))
    ]
    scene.create(worker(0, of=retrying, name="healthy"))
    scene.create(worker(1, pod_status(waiting("InvalidImageName")), of=blocked))
    scene.expect(restarted, reason="Restarting")
    api.set_status(restarted, {"restarts": 1, "restartsCountTowardsMax": 1})
    scene.expect(restarted, attempt=1)
    scene.expect(failing, phase="RetryableFailure", final=False)
    eventually(lambda: "OOMKilled" in scene.row(retrying)["message"])
    scene.expect(blocked, phase="PermanentFailure")
    scene.expect(gone, phase="running")
    api.delete(gone)
    scene.expect(gone, phase="deleted")
    assert old.stop() == 0
    before = contents(db)

    # With the culprits gone, only the stored rows can tell what happened.
    for pod in culprits:
        api.delete(pod)
    new = start()
    scene.expect(scene.notebook("new"), phase="running")
    scene.settle(new, "jobset")
    assert db.value("SELECT count(*) FROM reconciler.migrations") == len(known_migrations())
    assert_still_there(before, db)
    assert "OOMKilled" in scene.row(retrying)["message"]
    api.set_status(failing, {"conditions": [condition("Failed", "True", "FailedJobs")]})
    scene.expect(failing, final=True, reason="OOMKilled", primary_pod="culprit-1")
    api.set_status(lab, copied(exited(1)))
    scene.expect(lab, phase="failed", cause="ContainerFailed")
    assert new.stop() == 0

    refused = start(command=release.command, env=release.env, wait=False)
    eventually(lambda: "is too new for reconciler 0.1.0; upgrade to" in refused.output)


def test_stored_lines_of_logs_reach_only_those_who_may_read_logs(release, start, scene, db):
    old = start(command=release.command, env=release.env)
    run = scene.create(jobset(jobs=[replicated(pods=1)]))
    tail = traceback("KeyError: 'patient record 4471923'")
    scene.create(worker(0, pod_status(exited(1, message=tail), "Failed"), of=run))
    eventually(lambda: "4471923" in scene.row(run).get("message", ""))
    assert old.stop() == 0
    before = {view: db.rows(f"TABLE reconciler.{view}") for view in VIEWS[1:]}
    reader = db.value("SELECT current_database()") + "_reader"
    db.execute(f"CREATE ROLE {reader}")
    assert cli("migrate", "--database-url", db.url, "--grant-read", reader).returncode == 0
    for view, rows in before.items():
        assert db.rows(f"SELECT {', '.join(rows[0])} FROM reconciler.{view} ORDER BY 1") == rows
    db.execute(f"SET ROLE {reader}")
    for view in (*before, "runs", "run_failures"):
        seen = repr(db.rows(f"TABLE reconciler.{view}"))
        assert "exited with code 1" in seen and "4471923" not in seen, view
    db.execute("RESET ROLE")


def test_a_reader_from_before_the_upgrade_may_read_the_views_of_runs(release, db):
    reader = db.value("SELECT current_database()") + "_reader"
    db.execute(f"CREATE ROLE {reader}")
    command = [*release.command, "migrate", "--database-url", db.url, "--grant-read", reader]
    subprocess.run(command, env=environment(**release.env), check=True)
    assert cli("migrate", "--database-url", db.url).returncode == 0
    for view in ("runs", "run_failures"):
        assert db.value(
            "SELECT has_table_privilege($1, $2, 'SELECT')", reader, f"reconciler.{view}"
        )


def test_released_migrations_are_never_edited(release):
    released = sorted((release.source / "reconciler/store/migrations").glob("*.sql"))
    ours = [migration.sql for migration in known_migrations()]
    assert released and [file.read_text() for file in released] == ours[: len(released)]
