"""`report`, from launch to exit, on a year of five million intervals."""

import json
import time

from tests.benchmarks.measuring import fresh_database
from tests.support.process import cli

RUNS = 125_000
# A run begins every four minutes, and has eight pods on as many of 500 nodes. Every fourth run
# fails once and starts again. Each pod goes through four states, in up to two days.
_OBJECTS = f"""
INSERT INTO reconciler.objects
    (cluster, uid, kind, namespace, name, labels, gpus, phase, reason, message, attempt, final,
     created_at, deleted_at, details, since, changed_at, version, seq, revision, scope_id,
     updated_at, team, created_by)
SELECT 'default', md5(n::text)::uuid::text, 'JobSet', 'team-' || n % 100, 'run-' || n,
       jsonb_build_object('project', 'project-' || n % 300, 'pad', repeat('x', 150)), 8, 'Success',
       'Completed', 'completed', (n % 4 = 0)::int, true, at, at + interval '4 d',
       jsonb_build_object('queue', 'queue-' || n % 10, 'n', n, 'pad', repeat('x', 350)), at, at,
       '[]', 5, 5, 1, at, 'team-' || n % 20, 'user-' || n % 997
FROM generate_series(1, {RUNS}) AS n,
    LATERAL (SELECT now() - interval '365 d' * (1 - n / {RUNS}.0) AS at) AS start
"""
_PODS = """
FROM (SELECT *, (details ->> 'n')::int AS n FROM reconciler.objects
      WHERE ((details ->> 'n')::int - 1) / 12500 = $1 ORDER BY created_at) AS o,
    generate_series(0, o.attempt) AS try,
    LATERAL (SELECT make_interval(mins => 10 + (n % 54) * (n % 54)) AS lasts) AS length,
    LATERAL (SELECT created_at + try * (lasts + interval '5 min') AS began) AS start,
    generate_series(0, 7) AS rank,
    LATERAL (SELECT 'node-' || (n * 7 + rank * 61 + try) % 500 AS node) AS place
"""
_INTERVALS = f"""
INSERT INTO reconciler.intervals
    (cluster, uid, pod_uid, pod, node, resource, product, gpus, attempt, state, cause,
     started_at, ended_at)
SELECT cluster, uid, md5(uid || try || rank)::uuid::text, name || '-workers-0-' || rank || '-abcde',
       node, 'nvidia.com/gpu', 'NVIDIA-H100-80GB-HBM3', 1, try, step.state, step.cause,
       began + step.since, CASE WHEN began + step.until < now() THEN began + step.until END
{_PODS},
    LATERAL (VALUES
        ('starting', NULL, interval '1 s' * rank, interval '30 s'),
        ('stuck', 'FailedMount', interval '30 s', interval '90 s'),
        ('running', NULL, interval '90 s', lasts),
        (CASE WHEN try < o.attempt THEN 'recovering' ELSE 'leftover' END,
         CASE WHEN try < o.attempt THEN 'Network' END, lasts, lasts + interval '1 s' * (9 + rank))
    ) AS step (state, cause, since, until)
"""
_PLACEMENTS = f"""
INSERT INTO reconciler.placements (cluster, uid, attempt, node, first_at, last_at, has_claims)
SELECT cluster, uid, try, node, began, began + lasts, false {_PODS}
"""
_FAILURES = f"""
INSERT INTO reconciler.failures
    (cluster, uid, attempt, pod, node, reason, cause, message, error_kind, scope, failed_at, others)
SELECT cluster, uid, 0, name, node, 'ContainerFailed', 'Network', 'a message', 'SYSTEM', 'one',
       began + lasts, '[]'
{_PODS} WHERE try < o.attempt AND rank = n / 4 % 8
"""
PERIODS = {"a week's report": "7d", "a year's report": "365d"}


def fill(db):
    assert cli("migrate", "--database-url", db.url).returncode == 0
    db.execute(_OBJECTS)
    for tenth in range(10):
        for statement in (_INTERVALS, _PLACEMENTS, _FAILURES):
            db.execute(statement, tenth)
    db.execute("VACUUM ANALYZE")
    assert db.value("SELECT count(*) FROM reconciler.intervals") == 5_000_000


def run(_, postgres, figures, runs):
    print("five million intervals")
    with fresh_database(postgres) as db:
        fill(db)
        for name, since in list(PERIODS.items()) * runs:
            began = time.monotonic()
            flags = ("--since", since, "--by", "team", "-o", "json", "--database-url", db.url)
            report = json.loads(cli("report", *flags).stdout)
            figures.add(f"{name}, s", time.monotonic() - began)
            assert (len(report["groups"]), len(report["runs"])) == (20, 10)


def targets(m):
    yield "a week's report, s", m("a week's report, s"), 1
    yield "a year's report, s", m("a year's report, s"), 10
