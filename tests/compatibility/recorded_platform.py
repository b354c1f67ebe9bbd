"""A small platform that a release records, and the checks that an upgrade has kept all of it."""

from collections import Counter
from datetime import timedelta
from itertools import pairwise

from reconciler.sandbox.replay import load_recording
from reconciler.store.grants import LOG_VIEWS, VIEWS
from reconciler.util.times import parse_time, utcnow
from tests.support import objects as make
from tests.support.objects import READY, T0, condition, copied, crashed, exited, jobset, worker
from tests.support.waiting import eventually

CRASHED = copied(exited(1))
# These columns say how things stand now, so a newer program may put them better or add to them.
_OF_THE_PRESENT = {"message", "updated_at", "troubled_pod", "last_at", "last_seen_at", "version"}
_OPEN = "SELECT pod FROM reconciler.gpu_usage WHERE ended_at IS NULL ORDER BY pod"
_NO_VOLUME = 'MountVolume.SetUp failed for volume "data" : secret "token" not found'


def ago(seconds):
    return int((utcnow() - timedelta(seconds=seconds) - T0).total_seconds())


def with_gpus(pod, since):
    pod["spec"]["containers"][0]["resources"] = {"limits": {"nvidia.com/gpu": "2"}}
    conditions = [condition("PodScheduled", seconds=since), condition("Ready", seconds=since)]
    return pod | {"status": make.pod_status(make.running(since), conditions=conditions)}


class RecordedPlatform:
    """Format 1 has notebooks and JobSets. Format 2 adds kinds, GPU time, webhooks and alerts."""

    def __init__(self, release, scene, receiver):
        self.scene = scene
        self.api = scene.api
        self.receiver = receiver
        self.has_format_2 = release.format >= 2
        self.flags = ()
        if self.has_format_2:
            self.flags = (
                "--controllers=notebook,jobset,job,extension",
                "--team-label=team",
                f"--webhook-url={receiver.url}/webhooks",
                f"--alertmanager-url={receiver.url}",
            )
        receiver.answer = lambda request: 503 if request.path == "/webhooks" else 200

    @property
    def db(self):
        return self.scene.db

    def build(self):
        """Make the objects, and wait until the release has stored what there is to say of them."""
        self._build_notebooks()
        self._build_runs()
        if self.has_format_2:
            eventually(lambda: self.db.tuples(_OPEN), [("holder-0",), ("holder-1",)])
        self.api.delete(self.holders[0])
        if self.has_format_2:
            self._build_other_kinds()
            eventually(lambda: self.db.tuples(_OPEN), [("holder-1",)])
            failed = {"broken", "failing", "blocked"}
            eventually(lambda: failed <= {name for name, _ in self._queued().values()})
            eventually(lambda: failed <= {labels["name"] for labels in self._stored_alerts()})

    def _build_notebooks(self):
        scene = self.scene
        self.lab = scene.notebook("lab", labels={"team": "vision"})
        self.broken = scene.notebook("broken", CRASHED)
        gone = scene.notebook("gone")
        self.mounting = scene.notebook("mounting", {})
        self.pulling = scene.notebook("pulling", {})
        self.events = []
        for item, reason, words in (
            (self.mounting, "FailedMount", _NO_VOLUME),
            (self.pulling, "Pulling", 'Pulling image "large"'),
        ):
            meta = item["metadata"]
            scene.create(make.pod(make.pod_status(), f"{meta['name']}-0"))
            event = make.event(reason, ago(-1), words, of=meta["uid"], namespace=scene.namespace)
            self.events.append(scene.create(event))
            scene.expect(item, reason=reason)
        scene.expect(self.broken, phase="failed")
        scene.expect(gone, phase="running")
        self.api.delete(gone)
        scene.expect(gone, phase="deleted")

    def _build_runs(self):
        scene = self.scene
        restarted = scene.create(jobset(max_restarts=1, name="restarted"))
        self.failing = scene.create(jobset(name="failing"))
        self.retrying = scene.create(
            jobset(name="retrying", jobs=[make.replicated(backoffLimit=1)])
        )
        blocked = scene.create(jobset(name="blocked"))
        killed = crashed(137, reason="OOMKilled")
        self.culprits = [
            scene.create(worker(2, killed, of=run, name=f"culprit-{number}"))
            for number, run in enumerate((restarted, self.failing, self.retrying))
        ]
        scene.create(worker(0, of=self.retrying, name="healthy"))
        scene.create(worker(1, make.pod_status(make.waiting("InvalidImageName")), of=blocked))
        holding = scene.create(jobset(name="holding", jobs=[make.replicated(pods=2, gpus=2)]))
        self.held_since = ago(3600)
        self.holders = [
            scene.create(with_gpus(worker(n, of=holding, name=f"holder-{n}"), self.held_since))
            for n in (0, 1)
        ]
        scene.create(jobset(name="next", jobs=[make.replicated(gpus=8)], spec={"suspend": True}))
        scene.expect(restarted, reason="Restarting")
        self.api.set_status(restarted, {"restarts": 1, "restartsCountTowardsMax": 1})
        scene.expect(restarted, attempt=1)
        scene.expect(self.failing, phase="RetryableFailure", final=False)
        eventually(lambda: "OOMKilled" in scene.row(self.retrying).get("message", ""))
        scene.expect(blocked, phase="PermanentFailure")
        scene.expect(holding, phase="Running")

    def _build_other_kinds(self):
        spec = {"suspend": True, "template": make.template(restartPolicy="Never")}
        job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "paused"}}
        self.scene.create(job | {"spec": spec})
        installed = load_recording("extension/direct")[-2]["object"]
        self.api.create(installed | {"metadata": {"name": self.scene.namespace}})
        kinds = "SELECT count(DISTINCT kind) FROM reconciler.transitions"
        eventually(lambda: self.db.value(kinds), 4)
        # The extension gets its status by a second request, and may be recorded before that.
        eventually(lambda: self.db.value("SELECT phase FROM reconciler.extensions"), "Installed")
        # The sandbox has no kubelet to read a log from.
        self.db.execute(
            """INSERT INTO reconciler.excerpts (cluster, uid, attempt, pod, excerpt)
               VALUES ('default', $1, 0, 'culprit-1', 'Killed')""",
            self.failing["metadata"]["uid"],
        )

    def remember(self):
        query = "SELECT viewname FROM pg_views WHERE schemaname = 'reconciler'"
        views = {view for (view,) in self.db.tuples(query)} & {*VIEWS, *LOG_VIEWS}
        self.views = {view: self.db.rows(f"TABLE reconciler.{view}") for view in views}
        assert len(views) == (14 if self.has_format_2 else 5)
        if self.has_format_2:
            self.webhooks = self._queued()

    def remember_alerts(self):
        """The release has stopped posting, so whatever comes later is the present program's."""
        self.alerts_posted = self._posted_alerts()

    def remove_evidence(self):
        """From here on, only the stored rows can tell what happened."""
        for item in (*self.culprits, *self.events):
            self.api.delete(item)

    def check_views(self, changed=None):
        changed_uid = changed and changed["metadata"]["uid"]
        for view, rows in self.views.items():
            assert rows, view
            left_out = set() if view == "transitions" else _OF_THE_PRESENT
            columns = [key for key in rows[0] if key not in left_out]
            present = self.db.rows(f"SELECT {', '.join(columns)} FROM reconciler.{view}")
            for row in rows:
                if view == "notebooks" and row["uid"] == changed_uid:
                    continue
                assert {key: row[key] for key in columns} in present, (view, row)
        assert "OOMKilled" in self.scene.row(self.retrying)["message"]
        assert _NO_VOLUME in self.scene.row(self.mounting)["message"]

    def check_that_it_goes_on(self):
        """The present program leads, and carries on from what the release left unfinished."""
        self.receiver.answer = lambda _: 200
        ended = {"conditions": [condition("Failed", "True", "FailedJobs")]}
        self.api.set_status(self.failing, ended)
        self.scene.expect(self.failing, final=True, reason="OOMKilled", primary_pod="culprit-1")
        self._check_gpu_time()
        if self.has_format_2:
            self._check_webhooks()
            self._check_alerts()
        self._check_no_transition_is_doubled()

    def _check_gpu_time(self):
        """Format 1 counted no GPU time, so its pods' time is worked out from the pods."""
        eventually(lambda: self.db.tuples(_OPEN), [("holder-1",)])
        deleted_at = utcnow().replace(microsecond=0)
        self.api.delete(self.holders[1])
        eventually(lambda: self.db.tuples(_OPEN), [])
        intervals = self.db.rows("""SELECT started_at, ended_at, gpus FROM reconciler.gpu_usage
                                    WHERE pod = 'holder-1' ORDER BY started_at""")
        assert intervals[0]["started_at"] == make.at(self.held_since)
        assert all(a["ended_at"] == b["started_at"] for a, b in pairwise(intervals))
        assert deleted_at <= intervals[-1]["ended_at"] <= utcnow()
        assert {interval["gpus"] for interval in intervals} == {2}
        if self.has_format_2:
            closed = [row for row in self.views["gpu_usage"] if row["pod"] == "holder-0"]
            query = "SELECT count(*) FROM reconciler.gpu_usage WHERE pod = 'holder-0'"
            assert self.db.value(query) == len(closed) > 0

    def _check_webhooks(self):
        eventually(self._queued, {})
        posts = [each for each in self.receiver.requests if each.path == "/webhooks"]
        taken = [each.json for each in posts if each.status == 200]
        times_taken = Counter(event["id"] for event in taken)
        assert [times_taken[key] for key in self.webhooks] == [1] * len(self.webhooks)
        told = Counter((event["data"]["name"], event["type"]) for event in taken)
        assert set(told.values()) == {1}, told

    def _check_alerts(self):
        """Each alert stays the same one, and the new leader can end what it didn't raise."""

        def posted_since(is_firing):
            posted = self._posted_alerts()[len(self.alerts_posted) :]
            return [a for a in posted if (parse_time(a["endsAt"]) > utcnow()) == is_firing]

        def identities(alerts):
            return {(str(sorted(each["labels"].items())), each["startsAt"]) for each in alerts}

        last_raised = {each["labels"]["name"]: each for each in self.alerts_posted}
        names = ("broken", "failing", "blocked")
        lasting = identities(last_raised[name] for name in names)
        eventually(lambda: lasting - identities(posted_since(is_firing=True)), set())

        def ended():
            """An alert that ends within seconds is dated back, so only its labels identify it."""
            resolved = [each["labels"] for each in posted_since(is_firing=False)]
            return {name for name in names if last_raised[name]["labels"] in resolved}

        assert ended() == set()
        self.api.set_status(self.broken, READY)
        eventually(ended, {"broken"})

    def _check_no_transition_is_doubled(self):
        steps = self.db.tuples("""
            SELECT name, phase, reason, attempt, final, cause, stuck
            FROM reconciler.transitions ORDER BY uid, id""")
        assert [step for step, following in pairwise(steps) if step == following] == []

    def _queued(self):
        query = "SELECT id::text, data ->> 'name', type FROM reconciler.webhook_queue"
        return {key: (name, sort) for key, name, sort in self.db.tuples(query)}

    def _stored_alerts(self):
        return [row[0] for row in self.db.tuples("SELECT alert -> 'labels' FROM reconciler.alerts")]

    def _posted_alerts(self):
        posts = [each for each in self.receiver.requests if each.path == "/api/v2/alerts"]
        return [alert for each in posts for alert in each.json]
