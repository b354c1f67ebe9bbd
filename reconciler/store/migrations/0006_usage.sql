-- Adds teams, and the accounting of GPU time.

-- Like `cause`, `gpus_held` counts only while `cause_revision` equals `revision`.
ALTER TABLE reconciler.objects
    ADD COLUMN team      text,
    ADD COLUMN gpus_held double precision NOT NULL DEFAULT 0;

-- A pod's intervals for one resource follow each other without a gap. An interval whose state is
-- `queued` has no pod, and says what the object was waiting for.
CREATE TABLE IF NOT EXISTS reconciler.intervals (
    started_at timestamptz NOT NULL,
    ended_at   timestamptz,
    gpus       double precision NOT NULL,
    attempt    integer NOT NULL,
    cluster    text NOT NULL,
    uid        text NOT NULL,
    state      text NOT NULL,
    cause      text,
    pod_uid    text NOT NULL,
    pod        text,
    node       text,
    resource   text NOT NULL,
    product    text,
    PRIMARY KEY (uid, cluster, pod_uid, resource, started_at)
);
CREATE INDEX IF NOT EXISTS intervals_ended ON reconciler.intervals (ended_at);
CREATE INDEX IF NOT EXISTS intervals_open ON reconciler.intervals (uid, cluster)
    WHERE ended_at IS NULL;

-- An object's latest periods, from which the next leader goes on.
CREATE TABLE IF NOT EXISTS reconciler.accounts (
    cluster  text NOT NULL,
    uid      text NOT NULL,
    periods  jsonb NOT NULL,
    scope_id integer NOT NULL,
    PRIMARY KEY (uid, cluster)
);

-- The nodes that each attempt had pods on, whether or not they held GPUs.
CREATE TABLE IF NOT EXISTS reconciler.placements (
    first_at   timestamptz NOT NULL,
    last_at    timestamptz NOT NULL,
    attempt    integer NOT NULL,
    has_claims boolean NOT NULL,
    cluster    text NOT NULL,
    uid        text NOT NULL,
    node       text NOT NULL,
    PRIMARY KEY (uid, cluster, attempt, node)
);
CREATE INDEX IF NOT EXISTS placements_last ON reconciler.placements (last_at);
CREATE INDEX IF NOT EXISTS placements_claims ON reconciler.placements (last_at) WHERE has_claims;

-- The times in which no controller watched a kind. The first begins at -infinity, has no scope, and
-- ends where the kind's data begins, so retention moves its end.
CREATE TABLE IF NOT EXISTS reconciler.gaps (
    cluster    text NOT NULL,
    kind       text NOT NULL,
    started_at timestamptz NOT NULL,
    ended_at   timestamptz NOT NULL,
    scope      text,
    PRIMARY KEY (cluster, kind, started_at)
);
CREATE INDEX IF NOT EXISTS failures_at ON reconciler.failures (failed_at);

-- This view is no interface. It leaves out a JobSet whose TrainJob is recorded, so that each run
-- counts once. Names are reused, so the times must fit too.
CREATE OR REPLACE VIEW reconciler.counted_objects AS
SELECT * FROM reconciler.objects AS o
WHERE NOT EXISTS (
    SELECT FROM reconciler.objects AS parent
    WHERE o.kind = 'JobSet' AND o.details ->> 'parent_kind' = 'TrainJob'
        AND (parent.cluster, parent.namespace, parent.kind) = (o.cluster, o.namespace, 'TrainJob')
        AND parent.name = o.details ->> 'parent_name'
        AND o.created_at BETWEEN parent.created_at AND coalesce(parent.deleted_at, 'infinity'));

CREATE OR REPLACE VIEW reconciler.notebooks AS
SELECT cluster, uid, namespace, name, labels, created_by, image, gpus, phase, reason, message,
       since, final, last_failure_reason, last_failure_at, created_at, updated_at, deleted_at,
       labels ->> 'notebook-id' AS notebook_id,
       labels ->> 'notebook-owner-id' AS owner_id,
       details ->> 'node' AS node,
       CASE WHEN cause_revision = revision THEN cause END AS cause,
       stuck AND cause_revision = revision AS stuck,
       (details ->> 'cause_since')::timestamptz AS cause_since,
       details ->> 'troubled_pod' AS troubled_pod,
       team, CASE WHEN cause_revision = revision THEN gpus_held ELSE 0 END AS gpus_held
FROM reconciler.objects
WHERE kind = 'Notebook';

CREATE OR REPLACE VIEW reconciler.jobsets AS
SELECT cluster, uid, namespace, name, labels, created_by, image, gpus, phase, reason, message,
       since, final, last_failure_reason, last_failure_at, created_at, updated_at, deleted_at,
       details ->> 'parent_kind' AS parent_kind,
       details ->> 'parent_name' AS parent_name,
       (details ->> 'pods')::integer AS pods,
       attempt,
       (details ->> 'restarts_charged')::integer AS restarts_charged,
       (details ->> 'max_restarts')::integer AS max_restarts,
       details ->> 'error_kind' AS error_kind,
       details ->> 'primary_pod' AS primary_pod,
       details ->> 'primary_container' AS primary_container,
       (details ->> 'started_at')::timestamptz AS started_at,
       (details ->> 'finished_at')::timestamptz AS finished_at,
       CASE WHEN cause_revision = revision THEN cause
            WHEN phase IN ('RetryableFailure', 'PermanentFailure') THEN reason END AS cause,
       stuck AND cause_revision = revision AS stuck,
       (details ->> 'cause_since')::timestamptz AS cause_since,
       details ->> 'troubled_pod' AS troubled_pod,
       details ->> 'troubled_node' AS troubled_node,
       details ->> 'queue' AS queue,
       coalesce((details ->> 'preemptions')::integer, 0) AS preemptions,
       details ->> 'preempted_by' AS preempted_by,
       (details ->> 'pods_running')::integer AS pods_running,
       team, CASE WHEN cause_revision = revision THEN gpus_held ELSE 0 END AS gpus_held
FROM reconciler.objects
WHERE kind = 'JobSet';

CREATE OR REPLACE VIEW reconciler.runs AS
SELECT cluster, kind, uid, namespace, name, labels, created_by, image, gpus, phase, reason, message,
       since, final, last_failure_reason, last_failure_at, created_at, updated_at, deleted_at,
       details ->> 'parent_kind' AS parent_kind,
       details ->> 'parent_name' AS parent_name,
       (details ->> 'pods')::integer AS pods,
       attempt,
       (details ->> 'restarts_charged')::integer AS restarts_charged,
       (details ->> 'max_restarts')::integer AS max_restarts,
       details ->> 'error_kind' AS error_kind,
       details ->> 'primary_pod' AS primary_pod,
       details ->> 'primary_container' AS primary_container,
       (details ->> 'started_at')::timestamptz AS started_at,
       (details ->> 'finished_at')::timestamptz AS finished_at,
       CASE WHEN cause_revision = revision THEN cause
            WHEN phase IN ('RetryableFailure', 'PermanentFailure') THEN reason END AS cause,
       stuck AND cause_revision = revision AS stuck,
       (details ->> 'cause_since')::timestamptz AS cause_since,
       details ->> 'troubled_pod' AS troubled_pod,
       details ->> 'troubled_node' AS troubled_node,
       details ->> 'queue' AS queue,
       coalesce((details ->> 'preemptions')::integer, 0) AS preemptions,
       details ->> 'preempted_by' AS preempted_by,
       (details ->> 'pods_running')::integer AS pods_running,
       team, CASE WHEN cause_revision = revision THEN gpus_held ELSE 0 END AS gpus_held
FROM reconciler.counted_objects
WHERE attempt IS NOT NULL;

CREATE OR REPLACE VIEW reconciler.extensions AS
SELECT cluster, uid, namespace, name, labels, created_by, image, gpus, phase, reason, message,
       since, final, last_failure_reason, last_failure_at, created_at, updated_at, deleted_at,
       details ->> 'package' AS package,
       details ->> 'requested_version' AS requested_version,
       details ->> 'installed_version' AS installed_version,
       details ->> 'install_namespace' AS install_namespace,
       cause, stuck,
       (details ->> 'cause_since')::timestamptz AS cause_since,
       team
FROM reconciler.objects
WHERE kind = 'ClusterExtension';

CREATE OR REPLACE VIEW reconciler.gpu_usage AS
SELECT cluster, kind, uid, namespace, name, team, i.attempt, pod, node, resource, product,
       i.gpus, state, i.cause, started_at, ended_at
FROM reconciler.intervals AS i JOIN reconciler.counted_objects USING (cluster, uid)
WHERE state <> 'queued';

CREATE OR REPLACE VIEW reconciler.gpu_waits AS
SELECT cluster, kind, uid, namespace, name, team, i.gpus, i.cause, started_at, ended_at
FROM reconciler.intervals AS i JOIN reconciler.counted_objects USING (cluster, uid)
WHERE state = 'queued';

-- These two views join nothing, so that a query can sum them up before it looks the objects up.
CREATE OR REPLACE VIEW reconciler.gpu_intervals AS
SELECT cluster, uid, attempt, gpus, state, cause, started_at, ended_at FROM reconciler.intervals;

CREATE OR REPLACE VIEW reconciler.node_attempts AS
SELECT cluster, uid, attempt, node, first_at, last_at, has_claims FROM reconciler.placements;

CREATE OR REPLACE VIEW reconciler.unwatched_times AS
SELECT cluster, kind, started_at, ended_at, scope FROM reconciler.gaps;

-- Whoever may read the transitions, or write the objects, needs no new grant.
DO $$
DECLARE granted record;
BEGIN
    FOR granted IN
        SELECT rights, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS role
        FROM (VALUES
                ('transitions', 'SELECT', 'SELECT ON reconciler.gpu_usage, reconciler.gpu_waits,
                    reconciler.gpu_intervals, reconciler.node_attempts, reconciler.unwatched_times'),
                ('objects', 'INSERT', 'SELECT, INSERT, UPDATE, DELETE ON reconciler.intervals,
                    reconciler.accounts, reconciler.placements, reconciler.gaps')
            ) AS rules (relation, privilege, rights)
            JOIN pg_class ON oid = ('reconciler.' || relation)::regclass,
            aclexplode(coalesce(relacl, acldefault('r', relowner)))
        WHERE privilege_type = privilege
    LOOP
        EXECUTE format('GRANT %s TO %s', granted.rights, granted.role);
    END LOOP;
END $$;
