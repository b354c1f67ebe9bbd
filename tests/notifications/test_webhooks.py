"""Whole processes, from a real API server through PostgreSQL to a receiver."""

import base64
import hmac
import json
import threading

from reconciler.outputs.notifications.webhook_sender import MOST_AT_ONCE
from reconciler.sandbox.kubelet import Kubelet
from reconciler.util.times import utcnow
from tests.support.logs import complaint, log, own_error
from tests.support.manual import examples
from tests.support.objects import (
    READY,
    READY_POD,
    T0,
    condition,
    copied,
    crashed,
    exited,
    jobset,
    replicated,
    worker,
)
from tests.support.process import cli
from tests.support.sql import Sql
from tests.support.waiting import eventually

CRASHED = copied(exited(1))
KEYS = (b"an old key of enough bytes", b"the new key, which is as long")
ENDED = {"conditions": [condition("Failed", "True", "FailedJobs")]}


def told(receiver):
    return [(e["type"].removeprefix("reconciler."), e["data"]["name"]) for e in receiver.taken]


def save_keys(file, *keys):
    file.with_suffix(".new").write_bytes(b"\n".join(b"whsec_" + base64.b64encode(k) for k in keys))
    file.with_suffix(".new").replace(file)


def signers(request):
    headers = request.headers
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + request.body
    given = [base64.b64decode(each[3:]) for each in headers["webhook-signature"].split()]
    return [key for key in KEYS if hmac.digest(key, signed, "sha256") in given]


def without_instants(event):
    data = event["data"] | dict.fromkeys(("id", "uid", "at"))
    data["failure"] = data["failure"] | {"failed_at": None}
    return event | {"id": None, "time": None, "data": data}


def test_the_manuals_example_and_a_receiver_that_misbehaves(start, scene, api, receiver, tmp_path):
    save_keys(tmp_path / "key", KEYS[0])
    running = start(
        *("--webhook-secret-file", tmp_path / "key", "--team-label", "team", "--log-level=debug"),
        env={"RECONCILER_WEBHOOK_URL": f"{receiver.url}/hunter2\n"},
    )
    run = scene.create(jobset(labels={"team": "vision"}))
    killed = crashed(137, (utcnow() - T0).total_seconds(), "OOMKilled")
    scene.create(worker(2, killed, of=run, name="train-workers-0-2"))
    [request] = eventually(lambda: receiver.requests[:])
    api.set_status(run, ENDED)
    scene.expect(run, final=True)
    event = json.loads(request.body.decode().replace(scene.namespace, "research"))
    shown = json.loads(examples("notifications", "json")[1])
    assert without_instants(event) == without_instants(shown), json.dumps(event, indent=2)
    assert examples("notifications", "text") == [event["text"] + "\n"]
    assert request.headers["Content-Type"].startswith("application/cloudevents+json")
    assert (request.headers["webhook-id"], signers(request)) == (event["id"], [KEYS[0]])

    save_keys(tmp_path / "key", *KEYS)
    answers = [(429, {"Retry-After": "1"}), 400]
    receiver.answer = lambda _: answers.pop(0) if answers else 200
    lab = scene.notebook("lab", CRASHED)
    eventually(lambda: running.metric("reconciler_notifications_up"), 0)
    for status, phase in ((READY, "running"), (CRASHED, "failed")):
        api.set_status(lab, status)
        scene.expect(lab, phase=phase)
    eventually(lambda: told(receiver), [("failed", "train"), ("failed", "lab")])
    _, limited, refused, last = receiver.requests
    assert limited.body == refused.body != last.body and refused.at - limited.at >= 1
    assert signers(last) == list(KEYS)
    eventually(lambda: running.metric("reconciler_webhooks_pending"), 0)
    results = ("delivered", "retried", "refused")
    assert [running.metric("reconciler_notifications_total", result=r) for r in results] == [
        2,
        1,
        1,
    ]
    assert running.metric("reconciler_notifications_up") == 1
    assert "rate limit" in running.logs("can't deliver")[0]["remedy"]
    assert running.logs("skipping it")[0]["id"] == refused.json["id"]
    everything = running.output + running.http("/metrics")[1] + running.http("/readyz")[1]
    for secret in ("hunter2", receiver.url, base64.b64encode(KEYS[0]).decode()):
        assert secret not in everything


def test_kill_9_between_a_commit_and_its_delivery_loses_nothing(start, scene, api, db, receiver):
    """One webhook is in flight at the kill, one is queued, and one is not even queued."""
    released = threading.Event()
    receiver.answer = lambda _: released.wait(60) and 500
    flags = ("--webhook-url", receiver.url, "--controllers", "notebook")
    first, lab = start(*flags), scene.notebook("lab", CRASHED)
    [in_flight] = eventually(lambda: receiver.requests[:])

    def fail_again():
        for status, phase in ((READY, "running"), (CRASHED, "failed")):
            api.set_status(lab, status)
            scene.expect(lab, phase=phase)  # the receiver that hangs holds up no row

    fail_again()
    eventually(lambda: db.value("SELECT count(*) FROM reconciler.webhook_queue"), 2)
    blocker = Sql(db.url)
    blocker.execute("BEGIN; LOCK reconciler.webhook_cursors")
    fail_again()
    first.kill()
    blocker.close()
    receiver.stop()
    released.set()
    assert db.value("SELECT count(*) FROM reconciler.webhook_queue") == 2

    second = start(*flags)
    eventually(lambda: second.metric("reconciler_webhooks_pending"), 3)
    assert second.metric("reconciler_webhooks_oldest_pending_seconds") > 0
    assert eventually(lambda: second.logs("can't deliver"))[0]["error"] == "Connection refused"
    receiver.answer = lambda _: 200
    receiver.start()
    failures = db.tuples("SELECT id FROM reconciler.transitions WHERE phase = 'failed' ORDER BY 1")
    eventually(lambda: [(event["data"]["id"],) for event in receiver.taken], failures)
    assert receiver.taken[0] == in_flight.json and len({e["id"] for e in receiver.taken}) == 3


def test_a_slow_answer_holds_up_only_its_own_object(start, scene, api, db, receiver):
    released = threading.Event()
    receiver.answer = lambda r: (r.json["data"]["name"] != "slow" or released.wait(60)) and 200
    running = start("--webhook-url", receiver.url, "--controllers", "notebook")
    slow = scene.notebook("slow", CRASHED)
    eventually(lambda: receiver.requests)
    for status, phase in ((READY, "running"), (CRASHED, "failed")):
        api.set_status(slow, status)
        scene.expect(slow, phase=phase)
    names = [f"lab-{number}" for number in range(MOST_AT_ONCE + 1)]
    for name in names:
        scene.notebook(name, CRASHED)
    eventually(lambda: sorted(name for _, name in told(receiver)), names)
    eventually(lambda: db.value("SELECT count(*) FROM reconciler.webhook_queue"), 2)
    assert len(receiver.requests) == 1 + len(names)
    released.set()
    eventually(lambda: db.rows("TABLE reconciler.webhook_queue"), [])
    assert running.metric("reconciler_notifications_total", result="retried") == 0
    assert len(receiver.requests) == len({event["id"] for event in receiver.taken}) == 11


def test_a_new_database_connection_resends_nothing(start, scene, db, receiver):
    released = threading.Event()
    receiver.answer = lambda _: released.wait(60) and 200
    start("--webhook-url", receiver.url, "--controllers", "notebook")
    scene.notebook("lab", CRASHED)
    eventually(lambda: receiver.requests)
    claim = "SELECT write_token FROM reconciler.scopes"
    before = db.value(claim)
    db.execute("""SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                  WHERE datname = current_database() AND pid <> pg_backend_pid()""")
    eventually(lambda: db.value(claim) != before)
    released.set()
    eventually(lambda: db.rows("TABLE reconciler.webhook_queue"), [])
    assert len(receiver.requests) == 1


def test_a_webhook_that_keeps_failing_is_logged_once_and_never_ends_us(start, scene, db, receiver):
    receiver.answer = lambda request: 500 if request.json["data"]["name"] == "bad" else 200
    running = start("--webhook-url", receiver.url, "--controllers", "notebook")
    scene.notebook("bad", CRASHED)
    eventually(lambda: db.value("SELECT max(tries) FROM reconciler.webhook_queue"))
    scene.notebook("good", CRASHED)
    eventually(lambda: receiver.taken)
    count = len(receiver.requests)
    eventually(lambda: running.metric("reconciler_notifications_total", result="retried") > count)
    assert len(running.logs("can't deliver")) == 1 and running.logs("no longer held up") == []

    db.execute("UPDATE reconciler.webhook_queue SET data = data - 'cause'")
    assert "can't be read" in eventually(lambda: running.logs("skipping it"))[0]["error"]
    eventually(lambda: running.metric("reconciler_notifications_up"), 1)


def test_a_leader_is_not_ready_before_it_has_a_cursor(start, db, receiver):
    """The lock stops it between reading its rows and beginning to write."""
    assert cli("migrate", "--database-url", db.url).returncode == 0
    blocker = Sql(db.url)
    blocker.execute("BEGIN; LOCK reconciler.intervals")
    running = start("--webhook-url", receiver.url, "--controllers", "notebook", wait=False)
    eventually(lambda: "[+]notebook/rows ok" in running.http("/readyz")[1])
    assert "no cursor yet" in running.http("/readyz")[1]
    blocker.close()
    running.wait_ready()
    assert db.value("SELECT count(*) FROM reconciler.webhook_cursors") == 1


def test_a_standby_delivers_what_the_leader_could_not(start, scene, namespace, receiver):
    flags = ("--leader-elect", "--leader-election-namespace", namespace, "--controllers=notebook")
    receiver.answer = lambda request: 503 if request.path == "/leader" else 200
    leader = start(*flags, "--webhook-url", f"{receiver.url}/leader")
    eventually(lambda: leader.leads)
    start(*flags, "--webhook-url", f"{receiver.url}/standby")
    scene.notebook("lab", CRASHED)
    eventually(lambda: len(receiver.requests) > 1)
    assert receiver.taken == [] and leader.stop() == 0
    eventually(lambda: receiver.taken, [receiver.requests[0].json])


def test_turning_them_on_replays_nothing(start, scene, api, db, receiver):
    off = ("--controllers", "notebook")
    on = (*off, "--webhook-url", receiver.url)
    scene.notebook("old", CRASHED)
    first = scene.notebook("first")
    running = start(*on)
    scene.expect(first, phase="running")
    db.execute("DELETE FROM reconciler.history WHERE name = 'first'")  # as retention may
    api.set_status(first, CRASHED)
    eventually(lambda: told(receiver), [("failed", "first")])
    assert running.stop() == 0

    running = start(*off)
    scene.expect(scene.notebook("while-off", CRASHED), phase="failed")
    eventually(lambda: db.rows("TABLE reconciler.webhook_cursors"), [])
    assert running.stop() == 0

    running = start(*on)
    scene.notebook("second", CRASHED)
    eventually(lambda: len(receiver.taken) > 1)
    eventually(lambda: running.metric("reconciler_webhooks_pending"), 0)
    assert told(receiver) == [("failed", "first"), ("failed", "second")]


def test_a_leader_that_is_fenced_out_for_a_moment_skips_no_new_object(start, scene, db, receiver):
    flags = ("--controllers", "notebook", "--webhook-url", receiver.url)
    assert start(*flags).stop() == 0
    meanwhile, blocker = scene.notebook("meanwhile", CRASHED), Sql(db.url)
    blocker.execute("BEGIN; LOCK reconciler.webhook_cursors")
    start(*flags, wait=False)
    scene.expect(meanwhile, phase="failed")
    waiting = "SELECT FROM pg_locks WHERE relation = 'reconciler.webhook_cursors'::regclass"
    eventually(lambda: db.tuples(f"{waiting} AND NOT granted"))
    db.execute("UPDATE reconciler.scopes SET write_token = gen_random_uuid()")
    blocker.close()
    scene.notebook("later", CRASHED)
    eventually(lambda: sorted(told(receiver)), [("failed", "later"), ("failed", "meanwhile")])


def test_a_failure_waits_for_its_logs_and_is_one_message(start, scene, api, receiver):
    may_print = threading.Event()

    def slow(query):
        yield log()
        if query.get("follow") and may_print.wait(60):
            yield own_error("ValueError: <!channel> look")

    with Kubelet(api, f"node-of-{scene.namespace}") as kubelet:
        start("--logs", "--silent-after", "0", "--webhook-url", receiver.url)
        run, pods = scene.create(jobset(jobs=[replicated(pods=2)])), []
        for rank, text in enumerate((complaint(), slow)):
            item = worker(rank, READY_POD, of=run, name=f"rank-{rank}")
            item["spec"]["nodeName"], kubelet.logs[f"rank-{rank}"] = kubelet.node, text
            pods.append(scene.create(item))
        scene.expect(run, pods_running=2)
        api.set_status(pods[0], crashed())
        scene.expect(run, cause="PeerLost")
        may_print.set()
        scene.expect(run, cause="Exception")
        api.set_status(run, ENDED)
        scene.expect(run, final=True)
        [event] = eventually(lambda: receiver.taken)
    eventually(lambda: scene.db.rows("TABLE reconciler.webhook_queue"), [])
    assert receiver.taken == [event]
    assert (event["data"]["cause"], event["data"]["failure"]["pod"]) == ("Exception", "rank-1")
    assert "<!channel>" in event["data"]["message"] and "&lt;!channel&gt;" in event["text"]


def test_a_wrong_flag_is_named_and_its_url_is_not():
    done = cli("run", env={"RECONCILER_WEBHOOK_URL": "htps://example.invalid/hunter2"})
    assert (done.returncode, "--webhook-url" in done.stderr) == (2, True)
    assert "hunter2" not in done.stderr
