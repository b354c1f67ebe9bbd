"""Those who follow transitions miss none, through a new right or a restore into a new server."""

import base64
import json
from contextlib import ExitStack

import pytest

from reconciler.sandbox.processes import Server
from reconciler.store import schema
from tests.support.process import COMMAND, cli, environment
from tests.support.serving import Follower, Rows, Site
from tests.support.sql import Sql
from tests.support.waiting import eventually


def test_a_new_right_counts_at_once(serve, rows, tenant, cluster):
    ours = tenant()
    site = serve("--auth", "kubernetes", "--kubeconfig", cluster.kubeconfig)
    row = rows.object("train", ours.namespace, message="1")
    follower = Follower(site, ours.token)
    assert (follower.catch_up(), follower.seen) == (200, [])
    ours.allow(["list"], ["jobsets"])
    for seq in (2, 3):
        rows.transition(row, seq, message=str(seq))
        follower.catch_up()
    late = Follower(site, ours.token)
    late.catch_up()
    assert (follower.seen, late.seen) == (["2", "3"], ["1", "2", "3"])


def test_a_cursor_from_before_the_upgrade_goes_on(db, tmp_path):
    for migration in schema.known_migrations()[:8]:
        db.execute(schema._script(migration))
    rows = Rows(db)
    row = rows.object("train", message="1")
    then = db.value("SELECT pg_current_xact_id()::text::int8")
    cursor = base64.urlsafe_b64encode(json.dumps([[then, then, []], None, 0, 0]).encode())
    rows.transition(row, 2, message="2")
    assert cli("migrate", "--database-url", db.url).returncode == 0
    rows.transition(row, 3, message="3")
    site = Site(tmp_path, "--database-url", db.url)
    try:
        follower = Follower(site, cursor=cursor.decode().rstrip("="))
        assert (follower.catch_up(), follower.seen) == (200, ["2", "3"])
    finally:
        site.stop()


class Moving:
    """A database that is dumped and restored into new servers, all at one address."""

    def __init__(self, new_postgres, stack, folder):
        self._new_server = lambda: stack.enter_context(new_postgres())
        self._dump = folder / "dump"
        self.server = self._new_server()
        self.url = self.server.url()
        self._password = self.server.password
        self.db = Sql(self.url)
        stack.callback(self.db.close)

    def use_up_xids(self, count):
        self.db.execute(f"""DO $$ BEGIN FOR n IN 1..{count} LOOP
                            PERFORM pg_current_xact_id(); COMMIT; END LOOP; END $$""")

    def dump(self):
        self.server.tool("pg_dump", "-Fc", "--schema=reconciler", f"--file={self._dump}", self.url)

    def restore(self):
        old, new = self.server, self._new_server()
        new.tool("pg_restore", f"--dbname={new.url()}", self._dump)
        new.tool("psql", "-c", f"ALTER ROLE reconciler PASSWORD '{self._password}'", new.url())
        self.db.close()
        old.stop()
        new.stop()
        new.port = old.port
        new.start()
        self.server = new


@pytest.fixture
def moving(new_postgres, tmp_path):
    with ExitStack() as stack:
        moving = Moving(new_postgres, stack, tmp_path)
        assert cli("migrate", "--database-url", moving.url).returncode == 0
        yield moving


def test_the_feed_and_a_watch_go_on_in_a_new_server(moving, tmp_path, request):
    def write(*numbers):
        for number in numbers:
            rows.transition(row, number, message=str(number))

    def counted(first, last):
        return [str(number) for number in range(first, last + 1)]

    def watched():
        lines = watch.log.read_text().rpartition("\n")[0].splitlines()
        return [json.loads(line)["message"] for line in lines if line.startswith("{")]

    def from_the_oldest():
        follower = Follower(site)
        assert eventually(follower.catch_up, 200)
        return follower.seen

    rows = Rows(moving.db)
    row = rows.object("train", message="1")
    site = Site(tmp_path, "--database-url", moving.url)
    request.addfinalizer(site.stop)
    command = [*COMMAND, "get", "jobsets", "--watch", "-o", "json", "--database-url", moving.url]
    watch = Server(command, tmp_path / "watch", env=environment())
    request.addfinalizer(watch.stop)
    eventually(watched, ["1"])

    # The old server's xids lie both below and above those that the new one will begin with.
    write(2, 3)
    moving.use_up_xids(2000)
    write(4, 5)
    halfway, behind, asleep, ahead = (Follower(site) for _ in range(4))
    halfway.step()
    asleep.step()
    behind.catch_up()
    write(6)
    moving.dump()
    rows.transition(row, 7, message="undone")
    ahead.catch_up()
    eventually(watched, [*counted(1, 6), "undone"])

    moving.restore()
    write(7, 8)
    assert from_the_oldest() == counted(1, 8)
    from_now = Follower(site, cursor="now")
    for follower in (halfway, behind, from_now):
        assert follower.catch_up() == 200
    assert ahead.catch_up() == 410
    asleep.step()
    moving.use_up_xids(3000)
    write(9)
    for follower in (halfway, behind, from_now):
        follower.catch_up()
    assert (halfway.seen, behind.seen, from_now.seen) == (counted(1, 9), counted(1, 9), ["9"])
    eventually(watched, [*counted(1, 6), "undone", *counted(7, 9)])

    # A second move, with nothing lost, leaves the transitions of three servers in one table.
    write(10)
    moving.dump()
    moving.restore()
    write(11)
    assert from_the_oldest() == counted(1, 11)
    for follower in (behind, asleep):
        assert (follower.catch_up(), follower.seen) == (200, counted(1, 11))
    eventually(watched, [*counted(1, 6), "undone", *counted(7, 11)])


def test_webhooks_go_on_in_a_new_server(moving, start, scene, receiver):
    def controller():
        hook = ("--webhook-url", receiver.url, "--webhook-on", "all")
        return start("--database-url", moving.url, *hook)

    def told():
        return [e["data"]["name"] for e in receiver.taken if e["data"]["phase"] == "running"]

    moving.use_up_xids(2000)
    running = controller()
    scene.notebook("before")
    eventually(told, ["before"])
    running.stop()
    [row] = moving.db.rows("TABLE reconciler.objects")
    Rows(moving.db).transition(row, row["seq"] + 1, name="unread", reason="Other")
    moving.db.execute("UPDATE reconciler.objects SET seq = seq + 1")
    moving.dump()
    moving.restore()
    controller()
    eventually(told, ["before", "unread"])
    for name in ("after", "overtaken"):
        scene.notebook(name)
        eventually(lambda name=name: name in told())
        moving.use_up_xids(3000)
    assert told() == ["before", "unread", "after", "overtaken"]
