"""Batch Jobs under Kubernetes' own Job controller."""

import json

from tests.e2e import workloads
from tests.e2e.workloads import CRASHING, FINISHING, GREEDY, HEALTHY, RANK_1_CRASHES, UNPULLABLE
from tests.support.waiting import eventually

_FAILED = "RetryableFailure"
_FAIL_ON_3 = {"rules": [{"action": "FailJob", "onExitCodes": {"operator": "In", "values": [3]}}]}
_GANG = {"completionMode": "Indexed", "completions": 2, "parallelism": 2, "backoffLimit": 0}
# For each Job: its container and spec, and then its phase, reason and restarts at the end.
_JOBS = {
    "job-succeeds": (FINISHING, {}, ("Success", "Completed", 0)),
    "job-resumed": (FINISHING, {"suspend": True}, ("Success", "Completed", 0)),
    "job-retries": (CRASHING, {"backoffLimit": 1}, (_FAILED, "ContainerFailed", 1)),
    "job-in-place": (
        CRASHING,
        {"backoffLimit": 1, "restart_policy": "OnFailure"},
        (_FAILED, "ContainerFailed", 1),
    ),
    "job-oom": (GREEDY, {"backoffLimit": 0}, (_FAILED, "OOMKilled", 0)),
    "job-gang": (RANK_1_CRASHES, _GANG, (_FAILED, "ContainerFailed", 0)),
    "job-policy": (
        CRASHING,
        {"podFailurePolicy": _FAIL_ON_3},
        ("PermanentFailure", "ContainerFailed", 0),
    ),
    "job-deadline": (HEALTHY, {"activeDeadlineSeconds": 5}, (_FAILED, "DeadlineExceeded", 0)),
    "job-no-image": (UNPULLABLE, {}, (_FAILED, "ImagePullBackOff", 0)),
}


def batch_jobs(release):
    """Batch Jobs get the right rows and culprits, and a JobSet's Jobs get none."""
    api, db = release.api, release.db
    jobs = {
        name: workloads.batch_job(api, name, container, **spec)
        for name, (container, spec, _) in _JOBS.items()
    }
    query = "SELECT name, phase, reason, restarts_charged FROM reconciler.runs WHERE kind = 'Job'"
    eventually(lambda: ("job-resumed", "Queued", "Suspended", 0) in db.tuples(query))
    api.patch(jobs["job-resumed"], {"spec": {"suspend": False}})
    expected = {(name, *ending) for name, (*_, ending) in _JOBS.items()}
    eventually(lambda: set(db.tuples(query)), expected, seconds=180)

    query = """SELECT name, rank, exit_code FROM reconciler.run_failures AS f
               JOIN reconciler.runs USING (cluster, uid) WHERE f.kind = 'Job'"""
    crashed = {(name, "main", 3) for name in ("job-retries", "job-in-place", "job-policy")}
    others = {("job-oom", "main", 137), ("job-gang", "main/1", 3), ("job-deadline", None, None)}
    eventually(lambda: set(db.tuples(query)), crashed | others)
    query = "SELECT DISTINCT name FROM reconciler.transitions WHERE kind = 'Job' AND "
    assert ("job-retries",) in db.tuples(query + "reason = 'Restarting'")
    failed = {name for (name,) in db.tuples(query + "phase LIKE '%Failure'")}
    assert failed == set(_JOBS) - {"job-succeeds", "job-resumed"}, failed
    listed = json.loads(release.execute("reconciler", "get", "runs", "-o", "json"))
    assert {row["name"] for row in listed if row["kind"] == "Job"} == set(_JOBS), listed
